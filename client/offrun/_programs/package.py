"""Packages: a program, its signature and its weights in one zip file. docs/programs.md has the format."""

import io
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from .._array_ops import checked_shape
from .._dtypes import Array, checked_dtype
from .._errors import InvalidArgument, Unsupported
from .._files import replacing
from .._signature import TensorSpec
from .source import Source
from .zips import open_zip

FORMAT_VERSION = 1
_MANIFEST = "offrun.json"


def is_package(data: bytes) -> bool:
    """The manifest is the first member, so that even a truncated package is known for one."""
    return data.startswith(b"PK\x03\x04") and data.startswith(_MANIFEST.encode(), 30)


def write_package(path: Path, source: Source, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> None:
    with replacing(path) as file:
        pack_into(file, source, inputs, outputs)


def pack_into(file: IO[bytes], source: Source, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> None:
    from google.protobuf import json_format

    # The runtime belongs to the server that was asked, and the next may not have it.
    source.settings.ClearField("runtime")
    manifest = {
        "format_version": FORMAT_VERSION,
        "inputs": [describe_spec(spec) for spec in inputs],
        "outputs": [describe_spec(spec) for spec in outputs],
        "files": list(source.files),
        "weights": [
            {"input": key, "dtype": array.dtype.name, "shape": array.shape} for key, array in source.params.items()
        ],
        "settings": json_format.MessageToDict(source.settings, preserving_proto_field_name=True),
    }
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest, indent=1))
        for folder, arrays in (("files", source.files), ("weights", source.params)):
            for number, array in enumerate(arrays.values()):
                archive.writestr(f"{folder}/{number}", np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def describe_spec(spec: TensorSpec) -> dict[str, Any]:
    return {"name": spec.name, "dtype": None if spec.dtype is None else spec.dtype.name, "shape": spec.shape}


def read_package(data: bytes, origin: str) -> Source:
    from google.protobuf import json_format

    try:
        with open_zip(io.BytesIO(data)) as archive:
            manifest = json.loads(_member(archive, _MANIFEST).tobytes())
            if manifest["format_version"] != FORMAT_VERSION:
                raise Unsupported(
                    f"{origin} is a package of format {manifest['format_version']}, "
                    f"but this offrun reads format {FORMAT_VERSION}; upgrade offrun"
                )
            names, weights = manifest["files"], manifest["weights"]
            _check_keys("files", names, (str,))
            _check_keys("weights' inputs", [weight["input"] for weight in weights], (str, int))
            source = Source({name: _member(archive, f"files/{number}") for number, name in enumerate(names)})
            source.package_inputs = [spec["name"] for spec in manifest.get("inputs", [])]
            _check_keys("inputs", source.package_inputs, (str,))
            for number, weight in enumerate(weights):
                # As text, since NumPy takes None for float64.
                flat = _member(archive, f"weights/{number}").view(checked_dtype(str(weight["dtype"])))
                source.params[weight["input"]] = flat.reshape(checked_shape(weight["shape"]))
            json_format.ParseDict(manifest["settings"], source.settings)
            source.to_request()  # Which finds a name or a position that the wire cannot carry.
    except Unsupported, MemoryError:
        raise
    except Exception as error:  # zipfile, json and protobuf each have many ways to report damage.
        raise InvalidArgument(f"{origin} is a damaged package: {error}") from None
    return source


def _check_keys(what: str, keys: object, kinds: tuple[type, ...]) -> None:
    if not isinstance(keys, list) or not all(type(key) in kinds for key in keys) or len(set(keys)) < len(keys):
        raise ValueError(f"its {what} are {keys!r:.200}, but each must be a name that no other has")


def _member(archive: zipfile.ZipFile, name: str) -> Array:
    # A compressed member could expand without bound.
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} is compressed")
    return np.frombuffer(archive.read(name), np.uint8)
