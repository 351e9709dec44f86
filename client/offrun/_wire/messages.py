"""How requests and responses, with their attachments, become messages and back. Every link uses this."""

import functools
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from .._dtypes import Array
from .regions import Region, Segment
from .tensors import Payload

CHUNK_BYTES = 1 << 20
MAX_MESSAGE_BYTES = 128 << 20
MAX_REGIONS_PER_MESSAGE = 32
# More than `encode` can fit. An empty item is 2 bytes on the wire, and hundreds once it is unpacked.
MAX_ITEMS_PER_MESSAGE = CHUNK_BYTES // 8
GRPC_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # A fixed window and whole-chunk frames move large tensors a fifth faster than gRPC's own estimates do.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 32 << 20),
    ("grpc.http2.max_frame_size", 4 << 20),
    ("grpc.http2.write_buffer_size", 8 << 20),
]


class ProtocolError(ConnectionError):
    """The peer sent something that cannot be read. The link is of no more use."""


class Lent(NamedTuple):
    """An attachment that starts the region which came with the request."""

    size: int


type Data = bytes | memoryview
type Attachment = bytes | Region
# An item's id, its other fields serialized, and its attachment.
type Parcel = tuple[int, bytes, Attachment | Payload | Lent]
type Message = tuple[bytes, Sequence[Region]]

# Field numbers, which are the same in every kind of message and item.
_ITEMS, _CHUNK, _INLINE = 1, 2, 7
_PLACEMENTS = {Payload: 8, Region: 9, Lent: 10}
_ID, _ID_TAG = struct.Struct("<BQ"), 1 << 3 | 1


def memory_of(attachment: Attachment) -> Array | bytes:
    return attachment if isinstance(attachment, bytes) else attachment.memory


def view_of(attachment: Attachment) -> memoryview:
    return memoryview(attachment) if isinstance(attachment, bytes) else attachment.memory.data


@functools.lru_cache(4096)
def field_header(number: int, value: int, sized: bool = True) -> bytes:
    """The tag of a protobuf field below 16, and then its length or, if it is not `sized`, its value."""
    header = bytearray([number << 3 | 2 * sized])
    while value > 0x7F:
        header.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*header, value])


def sized_field(number: int, *pieces: Data) -> list[Data]:
    """A field of bytes or a submessage, left in pieces so that a tensor is copied only when they are joined."""
    return [field_header(number, sum(map(len, pieces))), *pieces]


def encode(parcels: Iterable[Parcel]) -> Iterator[Message]:
    """Put as many items as fit in each message. Bytes go inline, and a `Payload` follows in chunks.

    Serialized fields can simply be joined. So a repeated item is serialized once, and no attachment is copied
    into a protobuf object and out again.
    """
    parts: list[bytes] = []
    regions: list[Region] = []
    size = 0
    for item_id, body, attachment in parcels:
        data = b""
        if isinstance(attachment, bytes):
            data, placement = attachment, field_header(_INLINE, len(attachment)) if attachment else b""
        else:
            placement = field_header(_PLACEMENTS[type(attachment)], attachment.size, False)
            if isinstance(attachment, Region):
                regions.append(attachment)
        length = _ID.size + len(body) + len(placement) + len(data)
        parts += field_header(_ITEMS, length), _ID.pack(_ID_TAG, item_id), body, placement, data
        size += length
        if size >= CHUNK_BYTES or len(regions) >= MAX_REGIONS_PER_MESSAGE or isinstance(attachment, Payload):
            yield b"".join(parts), regions
            parts, regions, size = [], [], 0
            if isinstance(attachment, Payload):
                yield from _chunks(attachment)
    if parts:
        yield b"".join(parts), regions


def _chunks(payload: Payload) -> Iterator[Message]:
    # Each message costs grpcio a dozen wake-ups, but with too few the sender and the receiver take turns.
    size = 2 * CHUNK_BYTES if payload.size >= 8 * CHUNK_BYTES else CHUNK_BYTES
    parts: list[memoryview] = []
    room, payload.sent = size, 0
    for piece in payload.pieces():
        while len(piece) >= room:
            yield b"".join(sized_field(_CHUNK, *parts, piece[:room])), ()
            piece, parts, room = piece[room:], [], size
            payload.sent += size
        parts.append(piece)
        room -= len(piece)
    if room < size:
        yield b"".join(sized_field(_CHUNK, *parts)), ()
    payload.sent = payload.size


def _chunk_content(message: bytes) -> memoryview:
    for header_size in range(2, min(7, len(message) + 1)):
        header = field_header(_CHUNK, len(message) - header_size)
        if len(header) == header_size and message.startswith(header):
            return memoryview(message)[header_size:]
    raise ProtocolError("an attachment is unfinished, so the next message must be a chunk and nothing else")


class Decoder:
    """Turns a link's messages back into items and their attachments.

    `items_in` parses a message. A region is as its sender described it, so the receiver must check it. `reserve`
    gives the memory that an item's chunks land in, or None to throw them away.
    """

    def __init__(
        self,
        items_in: Callable[[bytes], Sequence[Any]],
        segments: deque[Segment],
        reserve: Callable[[Any], Region | Array | None] = lambda item: None,
    ) -> None:
        self._items_in, self._segments, self._reserve = items_in, segments, reserve
        self._unfinished: tuple[Any, Region | Array | None] | None = None
        self._memory: memoryview | None = None
        self._missing = 0

    def feed(self, message: bytes) -> list[tuple[Any, Any]]:
        if self._unfinished is not None:
            return self._add_chunk(self._unfinished, _chunk_content(message))
        try:
            items = self._items_in(message)
        except DecodeError as error:
            raise ProtocolError(f"the message is not valid protobuf: {error}") from None
        if len(items) > MAX_ITEMS_PER_MESSAGE:
            raise ProtocolError(f"a message has {len(items)} items, but the most is {MAX_ITEMS_PER_MESSAGE}")
        parcels: list[tuple[Any, Any]] = []
        for item in items:
            if self._unfinished is not None:
                raise ProtocolError("an item with a chunked attachment must be the last in its message")
            if inline := item.attachment:
                parcels.append((item, inline))
                continue
            kind = item.WhichOneof("attached")
            if kind in (None, "attachment"):
                parcels.append((item, b""))
            elif kind == "lent_region":
                parcels.append((item, Lent(item.lent_region)))
            elif kind == "region":
                if not self._segments:
                    raise ProtocolError("an item names a region, but no descriptor came with it")
                parcels.append((item, Region(self._segments.popleft(), item.region)))
            elif item.chunked == 0:
                parcels.append((item, b""))
            else:
                target = self._reserve(item)
                self._unfinished, self._missing = (item, target), item.chunked
                if target is not None:
                    self._memory = (target.memory if isinstance(target, Region) else target).data
        return parcels

    def _add_chunk(self, parcel: tuple[Any, Any], chunk: memoryview) -> list[tuple[Any, Any]]:
        if len(chunk) > self._missing:
            raise ProtocolError(f"a chunk has {len(chunk)} bytes, but its attachment lacks only {self._missing}")
        self._missing -= len(chunk)
        if self._memory is not None:
            self._memory[: len(chunk)] = chunk
            self._memory = self._memory[len(chunk) :]
        if self._missing:
            return []
        self._unfinished = self._memory = None
        return [] if parcel[1] is None else [parcel]
