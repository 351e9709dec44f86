"""Walks a serialized protobuf message without parsing it, which would copy every large field."""

from collections.abc import Iterator
from typing import NamedTuple

from google.protobuf.message import DecodeError

# Wire types.
_VARINT, _SIZED, _FIXED_BYTES, _GROUP_DEPTHS = 0, 2, {1: 8, 5: 4}, {3: 1, 4: -1}


class Field(NamedTuple):
    """`value` is an integer, or the content of a field that has a length. `start` and `end` take in its tag."""

    number: int
    value: int | memoryview
    start: int
    end: int


def fields(message: memoryview) -> Iterator[Field]:
    """The fields inside a group are not the message's own, so they have the number 0."""
    at = depth = 0
    while (start := at) < len(message):
        tag, at = _varint(message, at)
        number, encoding = divmod(tag, 8)
        value: int | memoryview
        if encoding == _VARINT:
            value, at = _varint(message, at)
        elif encoding == _SIZED:
            size, at = _varint(message, at)
            value = message[at : (at := at + size)]
        elif encoding in _FIXED_BYTES:
            value = int.from_bytes(message[at : (at := at + _FIXED_BYTES[encoding])], "little")
        elif encoding in _GROUP_DEPTHS:
            value, depth = 0, depth + _GROUP_DEPTHS[encoding]
        else:
            raise DecodeError(f"a field has the wire type {encoding}")
        if at > len(message):
            raise DecodeError("a field runs past the end of its message")
        yield Field(0 if depth else number, value, start, at)
    if depth:
        raise DecodeError("a group has no start or no end")


def take_out(message: memoryview, number: int) -> tuple[bytes, list[memoryview]]:
    """The message without the bytes or submessages that have this number, and their contents, uncopied."""
    rest, taken, kept_from = [], [], 0
    for field in fields(message):
        if field.number == number and isinstance(field.value, memoryview):
            rest.append(message[kept_from : field.start])
            taken.append(field.value)
            kept_from = field.end
    return b"".join([*rest, message[kept_from:]]), taken


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise DecodeError("a number has no end")
