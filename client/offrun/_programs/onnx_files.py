"""Finds and reads an ONNX model's external data. The client has no `onnx` package, so it scans the protobuf."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath

import numpy as np
from google.protobuf.message import DecodeError

from .._errors import CompileError, InvalidArgument
from .._files import read_file
from .._wire.fields import fields
from .source import Source

# The fields of onnx.proto that lead to a tensor: for each message, their numbers and types.
_FIELDS = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
_EXTERNAL_DATA, _DATA_LOCATION, _EXTERNAL = 13, 14, 1
_KEY, _VALUE = 1, 2
_LONGEST_PATH = 4096


def is_onnx(head: bytes) -> bool:
    """A model starts with its IR version, and then another of its fields."""
    return bool(re.match(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42\x72]", head))


def source_of_onnx(data: bytes, path: Path, watch: Callable[[Path], object] = lambda file: None) -> Source:
    """The model that was read from `path`, with the files that it names. `watch` is told each before it is sought."""
    source = Source.of_bytes(data, "")  # No location is empty, so none can take the model's place.
    try:
        locations = dict.fromkeys(_external_locations(memoryview(data), "model"))
    except DecodeError, ValueError, RecursionError:
        raise CompileError(f"the ONNX model {path} is truncated or damaged") from None
    for location in dict.fromkeys(map(checked_location, locations)):
        watch(path.parent / location)
        source.files[location] = np.frombuffer(read_file(_find(location, path)), np.uint8)
    return source


def checked_location(location: object) -> str:
    """In its plainest spelling, or a small model could have one large file read any number of times."""
    if isinstance(location, str) and 0 < len(location) <= _LONGEST_PATH and "\0" not in location:
        parsed = PureWindowsPath(location)  # Windows' rules know both kinds of separator.
        if not parsed.anchor and ".." not in parsed.parts:
            return posixpath.normpath(location)
    raise InvalidArgument(
        f"the model has external data at {location!r:.300}, but a location must be a relative path with no '..', "
        f"of at most {_LONGEST_PATH} characters"
    )


def _find(location: str, model: Path) -> Path:
    """A model may come from a stranger, and must not make the client send some other file of the user's."""
    found, folder, real_model = (Path(os.path.realpath(p)) for p in (model.parent / location, model.parent, model))
    # In a Hugging Face cache, the model and its data are both links into one folder of blobs.
    blobs = real_model.parent
    in_same_cache = found.parent == blobs and blobs.name == "blobs" and folder.is_relative_to(blobs.parent)
    if not found.is_relative_to(folder) and not in_same_cache:
        raise InvalidArgument(
            f"the external data {location!r} is a link to a file outside the model's folder; copy it into {folder}"
        )
    if not os.path.isfile(found):  # Path.is_file raises if the name is too long.
        raise InvalidArgument(f"{model} has external data in {location!r}, but there is no such file in {folder}")
    return found


def _external_locations(message: memoryview, kind: str) -> Iterator[str]:
    if kind != "tensor":
        for number, value, *_ in fields(message):
            if number in _FIELDS[kind] and isinstance(value, memoryview):
                yield from _external_locations(value, _FIELDS[kind][number])
        return
    found = [field[:2] for field in fields(message) if field.number in (_EXTERNAL_DATA, _DATA_LOCATION)]
    if dict(found).get(_DATA_LOCATION) == _EXTERNAL:
        for number, value in found:
            if number == _EXTERNAL_DATA and isinstance(value, memoryview):
                entry = {key: bytes(text) for key, text, *_ in fields(value) if isinstance(text, memoryview)}
                if entry.get(_KEY) == b"location":
                    yield entry.get(_VALUE, b"").decode()
