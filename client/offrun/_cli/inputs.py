"""Input files, as the command line names them."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from .._dtypes import Array
from .._errors import InvalidArgument
from .._programs.weights import read_tensors
from .._signature import Specs, TensorSpec

Given = list[tuple[str | int | None, Array]]


def read_inputs(texts: Iterable[str] | None) -> Given:
    return [argument for text in texts or () for argument in _read_input(text)]


def _read_input(text: str) -> Given:
    name, separator, file = text.partition("=")
    if not separator or Path(text).exists():
        name, file = "", text
    tensors = read_tensors(Path(os.path.expanduser(file)))
    if not isinstance(tensors, dict):
        return [(name or None, tensors)]
    if not name:
        return list(tensors.items())
    if len(tensors) != 1:
        raise InvalidArgument(f"{file} holds {len(tensors)} arrays, so it cannot be the one input {name!r}")
    return [(name, array) for array in tensors.values()]


def by_name(specs: Sequence[TensorSpec], arguments: Given) -> dict[str, Array]:
    """Unnamed arrays fill, in order, the inputs that no name has taken."""
    inputs = Specs("input", specs)
    named = inputs.indices(key for key, _ in arguments if key is not None)
    indices = inputs.bind([key for key, _ in arguments], named)
    return {inputs.names[index]: array for index, (_, array) in zip(indices, arguments, strict=True)}
