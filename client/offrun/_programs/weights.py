"""Files of tensors: `.npy`, `.npz`, `.safetensors` and TVM's params."""

import io
import math
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from .._array_ops import checked_shape
from .._dtypes import Array, checked_dtype, format_type, is_narrow_float
from .._errors import InvalidArgument, ResourceExhausted
from .._files import read_file, replacing
from .._trees import flatten_names
from .tvm_params import is_params, parse_params
from .zips import open_zip

type Params = Mapping[Any, Any] | str | os.PathLike[str]

SUFFIXES = (".npy", ".npz", ".safetensors")
_NPY_HEADER_BYTES = 1 << 14  # NumPy refuses a longer one.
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
    if path.suffix.lower() not in SUFFIXES:
        return _read_tvm_params(path)
    try:
        if path.suffix.lower() == ".safetensors":
            return _read_safetensors(path.read_bytes())
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                return _read_npy(file, file.seek(0, os.SEEK_END))
            with open_zip(file) as archive:
                return {
                    _npz_key(member.filename): _read_npy(archive.open(member), member.file_size)
                    for member in archive.infolist()
                }
    except OSError as error:
        raise InvalidArgument(f"cannot read {path}: {error.strerror or error}") from None
    except MemoryError:
        raise ResourceExhausted(f"{path} holds more than fits in memory") from None
    except Exception as error:  # zipfile, and NumPy's reading of a header as Python, report damage in many ways.
        raise InvalidArgument(f"{path} is not a valid {path.suffix} file: {error}") from None


def _read_safetensors(data: bytes) -> dict[str | int, Array]:
    """Its NumPy loader lacks the 8-bit floats."""
    import safetensors

    tensors: dict[str | int, Array] = {}
    for name, entry in sorted(safetensors.deserialize(data), key=lambda item: item[0]):
        if entry["dtype"] not in _SAFETENSORS_DTYPES:
            raise ValueError(f"{name!r} has dtype {entry['dtype']}, which offrun cannot carry")
        dtype = checked_dtype(_SAFETENSORS_DTYPES[entry["dtype"]])
        tensors[name] = np.frombuffer(entry["data"], dtype).reshape(entry["shape"])
    return tensors


def _read_npy(file: IO[bytes], size: int) -> Array:
    """NumPy allocates whatever a header asks for, so the header is checked first."""
    file.seek(0)
    head = io.BytesIO(file.read(_NPY_HEADER_BYTES))
    read_header = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(head)
    if dtype.hasobject:
        raise ValueError("it is not an array of numbers")
    if math.prod(checked_shape(shape)) * dtype.itemsize > size - head.tell():
        raise ValueError(f"it declares {format_type(dtype, shape)}, but has only {size - head.tell()} bytes of data")
    file.seek(0)
    return npy.read_array(file)


def _npz_key(filename: str) -> str | int:
    if not filename.endswith(".npy"):
        raise ValueError(f"its member {filename!r} is not a .npy file")
    unnamed = re.fullmatch(r"arr_(0|[1-9][0-9]{0,8})\.npy", filename)
    return int(unnamed[1]) if unnamed else filename.removesuffix(".npy")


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
