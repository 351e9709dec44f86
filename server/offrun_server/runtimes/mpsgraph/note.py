"""The file that offrun adds to a `.mpsgraphpackage`, with what MPSGraph does not keep.

That is the order of the inputs, the names of the outputs, and which tensors are scalars.
"""

import dataclasses

import pydantic

from offrun import CompileError

from .plan import DATA_TYPES, Port

NOTE = "offrun.json"


@dataclasses.dataclass
class Note:
    """`program` is a digest. `feeds` and `targets` are as in `Plan`."""

    program: str
    inputs: list[Port]
    outputs: list[Port]
    donated: list[str]
    feeds: list[str] | None
    targets: list[int]


_READER = pydantic.TypeAdapter(Note)


def read_note(text: bytes) -> Note:
    try:
        note = _READER.validate_json(text, strict=True)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise _damaged(f"{first['msg']} at {list(first['loc'])}") from None
    for port in (*note.inputs, *note.outputs):
        if port.dtype not in DATA_TYPES or not all(-1 <= size < 1 << 31 for size in port.shape):
            raise _damaged(f"{port.name!r} is {port.dtype}{port.shape}")
        if port.sizes != port.shape and (port.shape, port.sizes) != ([], [1]):
            raise _damaged(f"{port.name!r} has sizes that are not its shape")
    if sorted(note.targets) != list(range(len(note.outputs))):
        raise _damaged("its targets are not its outputs")
    return note


def _damaged(how: str) -> CompileError:
    return CompileError(f"the package's {NOTE} is damaged: {how}")
