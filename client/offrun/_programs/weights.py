"""Files of tensors: `.npy`, `.npz`, `.safetensors` and TVM's params."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from .._dtypes import Array, checked_dtype, is_narrow_float
from .._errors import InvalidArgument
from .._files import read_file, replacing
from .._trees import flatten_names
from .tvm_params import is_params, parse_params

Params: TypeAlias = Mapping[Any, Any] | str | os.PathLike[str]

SUFFIXES = (".npy", ".npz", ".safetensors")
_SAFETENSORS_DTYPES = {
    "BOOL": "bool",
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


def named_weights(params: Params) -> dict[str | int, Any]:
    if isinstance(params, Mapping):
        weights = flatten_names(params)
        for key in weights:
            if not (key if isinstance(key, str) else isinstance(key, int) and 0 <= key < 2**32):
                raise InvalidArgument(f"params has the key {key!r}, but each must be an input's name or position")
        return weights
    if not isinstance(params, str | os.PathLike):
        raise InvalidArgument(f"params is a {type(params).__name__}, but must be a mapping or a path")
    tensors = read_tensors(Path(params))
    if not isinstance(tensors, dict):
        raise InvalidArgument(f"{params} holds one unnamed array; params needs a .safetensors or .npz file")
    return tensors


def read_tensors(path: Path) -> Array | dict[str | int, Array]:
    """One array from a `.npy` file, or several. Those that `np.savez` was given without names are numbered."""
    import safetensors

    if path.suffix.lower() not in SUFFIXES:
        return _read_tvm_params(path)
    try:
        if path.suffix.lower() == ".safetensors":
            # Its NumPy loader lacks the 8-bit floats.
            return {
                name: np.frombuffer(entry["data"], checked_dtype(_SAFETENSORS_DTYPES[entry["dtype"]])).reshape(
                    entry["shape"]
                )
                for name, entry in sorted(safetensors.deserialize(read_file(path)), key=lambda item: item[0])
            }
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            return {
                int(name[4:]) if name[:4] == "arr_" and name[4:].isdigit() else name: loaded[name] for name in loaded
            }
    except KeyError as error:
        raise InvalidArgument(f"{path} holds dtype {error}, which offrun cannot carry") from None
    except OSError as error:
        raise InvalidArgument(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error, safetensors.SafetensorError) as error:
        cause = "it is not an array of numbers" if "pickle" in str(error) else error
        raise InvalidArgument(f"{path} is not a valid {path.suffix} file: {cause}") from None


def _read_tvm_params(path: Path) -> dict[str | int, Array]:
    """These have no fixed suffix, so their content tells them."""
    data = read_file(path)
    if path.suffix.lower() != ".params" and not is_params(data):
        raise InvalidArgument(f"{path} must be a {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]} file, or TVM's params")
    try:
        return dict(parse_params(data).items())
    except ValueError as error:
        raise InvalidArgument(f"{path} is not a valid TVM params file: {error}") from None


def write_tensors(path: Path, tensors: Mapping[str, Array]) -> None:
    suffix = path.suffix.lower()
    for name, array in tensors.items():
        fits = (
            array.dtype.name in _SAFETENSORS_DTYPES.values()
            if suffix == ".safetensors"
            else not is_narrow_float(array.dtype)
        )
        if not fits:
            other = ".npz" if suffix == ".safetensors" else ".safetensors"
            raise InvalidArgument(f"{name!r} is {array.dtype}, which a {suffix} file cannot hold; try {other}")
    with replacing(path) as file:
        if suffix == ".safetensors":
            import safetensors.numpy

            file.write(safetensors.numpy.save({name: np.require(array, None, "C") for name, array in tensors.items()}))
        elif suffix == ".npy":
            np.save(file, next(iter(tensors.values())))
        else:
            # np.savez would take an output named "file" or "allow_pickle" as its own argument.
            with zipfile.ZipFile(file, "w") as archive:
                for name, array in tensors.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)
