"""Parses callers' protobuf messages, once it knows that they will not swell.

An empty submessage is two bytes on the wire and a hundred in memory, so a message that gRPC allows could take
gigabytes before any check had seen it. protobuf has no limit of its own for this.
"""

from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from offrun import InvalidArgument, ResourceExhausted
from offrun._wire.fields import fields

MAX_STRUCTURE_BYTES = 8 << 20
# The least that a field counts for, which bounds the time that counting takes.
_FIELD_BYTES = 32
# A shorter submessage counts whole, and is not looked into.
_OPENED_BYTES = 256
# These take as much memory as they take on the wire.
_PLAIN = (
    FieldDescriptor.TYPE_BYTES,
    FieldDescriptor.TYPE_STRING,
    FieldDescriptor.TYPE_FLOAT,
    FieldDescriptor.TYPE_DOUBLE,
    FieldDescriptor.TYPE_BOOL,
)


def parse[M: Message](kind: type[M], message: bytes) -> M:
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
    for number, value, *_ in fields(message):
        cost, field = 0, descriptor.fields_by_number.get(number)
        if isinstance(value, int) or field is None or field.type in _PLAIN:
            pass
        elif field.message_type is None:
            cost = len(value) // 4  # Packed integers, which grow far less than submessages do.
        elif len(value) < _OPENED_BYTES:
            cost = len(value)
        else:
            room = _room_after(field.message_type, value, room)
        if (room := room - max(cost, _FIELD_BYTES)) < 0:
            break
    return room
