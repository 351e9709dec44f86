"""Parses callers' protobuf messages, once it knows that they will not swell.

An empty submessage is two bytes on the wire and a hundred in memory, so a message that gRPC allows could take
gigabytes before any check had seen it. protobuf has no limit of its own for this.
"""

from typing import Any, TypeVar

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from offrun import InvalidArgument, ResourceExhausted

M = TypeVar("M", bound=Message)

MAX_STRUCTURE_BYTES = 8 << 20
# The least that a field counts for, which bounds the time that counting takes.
_FIELD_BYTES = 32
# A shorter submessage counts whole, and is not looked into.
_OPENED_BYTES = 256
_SIZED, _FIXED_SIZES = 2, {1: 8, 5: 4}  # Wire types.
# These take as much memory as they take on the wire.
_PLAIN = (
    FieldDescriptor.TYPE_BYTES,
    FieldDescriptor.TYPE_STRING,
    FieldDescriptor.TYPE_FLOAT,
    FieldDescriptor.TYPE_DOUBLE,
    FieldDescriptor.TYPE_BOOL,
)


def parse(kind: type[M], message: bytes) -> M:
    try:
        if len(message) > MAX_STRUCTURE_BYTES and _room_after(kind.DESCRIPTOR, memoryview(message)) < 0:
            raise ResourceExhausted(
                f"besides its tensors' bytes, the {kind.__name__} holds more than {MAX_STRUCTURE_BYTES} bytes of "
                "fields, which is the most; send fewer tensors at a time, and their values as raw bytes"
            )
        return kind.FromString(message)
    except DecodeError:
        raise InvalidArgument(f"the message is not a valid {kind.__name__}") from None


def _room_after(descriptor: Any, message: memoryview, room: int = MAX_STRUCTURE_BYTES) -> int:
    """What is left of `room` once the message's fields are counted. It stops as soon as that is below 0."""
    at = 0
    while at < len(message) and room >= 0:
        tag, at = _varint(message, at)
        cost = 0
        if tag & 7 == _SIZED:
            size, start = _varint(message, at)
            at, field = start + size, descriptor.fields_by_number.get(tag >> 3)
            if field is None or field.type in _PLAIN:
                pass
            elif field.message_type is None:
                cost = size // 4  # Packed integers, which grow far less than submessages do.
            elif size < _OPENED_BYTES:
                cost = size
            else:
                room = _room_after(field.message_type, message[start:at], room)
        elif tag & 7 == 0:
            at = _varint(message, at)[1]
        else:
            at += _FIXED_SIZES.get(tag & 7, 0)
        room -= max(cost, _FIELD_BYTES)
    return room


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise DecodeError
