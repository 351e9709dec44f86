"""One client stream, whichever way it came."""

from collections import deque
from collections.abc import Callable, Iterator

from google.protobuf.message import DecodeError

from offrun import Error, _platform
from offrun._errors import error_to_proto
from offrun._wire.messages import CHUNK_BYTES, Attachment, Decoder, Lent, Message, Parcel, ProtocolError, encode
from offrun._wire.regions import Region, Segment
from offrun._wire.tensors import Payload
from offrun.v1 import execution_pb2 as pb

from ..engine.engine import Engine
from ..engine.leases import Lease

_MAX_UNSENT = 256


class Stream:
    """`segments` are the descriptors that arrive, on a link that shares memory.

    `on_output` is called when `take_output` has something new. `hang_up` must close the link.
    """

    def __init__(
        self,
        engine: Engine,
        lease: Lease,
        hello: pb.Hello,
        segments: deque[Segment] | None,
        on_output: Callable[[], object],
        hang_up: Callable[[], None],
    ) -> None:
        self._engine, self._lease, self._hello = engine, lease, hello
        self._shares_memory = segments is not None
        self._on_output, self._hang_up = on_output, hang_up
        self._outbox: list[Parcel] = []
        self._decoder: Decoder | None = Decoder(
            pb.ClientMessage.FromString, "requests", deque() if segments is None else segments, self._reserve
        )
        lease.hold()
        if hello.lane:
            if replaced := lease.lanes.get(hello.lane):
                replaced()
            lease.lanes[hello.lane] = self.close

    @property
    def backed_up(self) -> bool:
        return len(self._outbox) > _MAX_UNSENT

    @property
    def owes_answers(self) -> bool:
        return any(each.sink == self._answer and not each.answered for each in self._lease.exchanges.values())

    def welcome(self, offer: pb.SameHostOffer | None, lease_id: str = "") -> bytes:
        limit = self._engine.context.limits.max_request_bytes
        welcome = pb.Welcome(
            lease=lease_id, same_host=offer, shared_memory=self._shares_memory, max_request_bytes=limit
        )
        return pb.ServerMessage(welcome=welcome).SerializeToString()

    def receive(self, message: bytes) -> None:
        if self._decoder is None:
            return
        for request, attachment in self._decoder.feed(message):
            if isinstance(attachment, Region) and attachment.pool is None:
                if not _platform.cannot_shrink(attachment.fileno()):
                    raise ProtocolError("a region must be a memfd that is sealed against shrinking")
                if attachment.size > attachment.segment.capacity or not attachment.segment.capacity:
                    raise ProtocolError("a region is smaller than its request says")
            self._engine.accept(self._lease, request, attachment, self._answer)

    def take_output(self) -> Iterator[Message]:
        parcels, self._outbox = self._outbox, []
        if len(parcels) == 1:
            self._engine.pacer.expect()
        return encode(parcels)

    def close(self) -> None:
        """Requests that the client will send again go on. The rest are cancelled."""
        if self._decoder is None:
            return
        self._decoder = None  # With any upload that was cut off.
        self._outbox = []
        self._engine.heap.note_use()
        lease, sink = self._lease, self._answer
        for exchange in list(lease.exchanges.values()):
            if exchange.sink == sink:
                exchange.sink = None
                if not exchange.request.once:
                    exchange.abandon()
        lease.lanes.pop(self._hello.lane, None)
        lease.let_go(self._hello.keep_for)
        self._hang_up()

    def _reserve(self, request: pb.Request) -> Region | None:
        try:
            self._engine.context.check_size(request.chunked, "the request")
        except Error as error:
            refusal = pb.Response(error=error_to_proto(error))
            self._answer(request.id, refusal.SerializeToString(), b"", b"")
            return None
        return self._engine.context.region(request.chunked, request.expected_bytes)

    def _answer(self, request_id: int, response: bytes, attachment: Attachment, lent: Attachment) -> None:
        parcel: Attachment | Payload | Lent = attachment
        if isinstance(attachment, Region):
            if self._shares_memory and attachment.pool is None:
                parcel = Lent(attachment.size) if attachment is lent else attachment
            elif attachment.size <= CHUNK_BYTES:
                parcel = attachment.memory.tobytes()
            else:
                parcel = Payload.of_bytes(attachment.memory)
        self._outbox.append((request_id, response, parcel))
        if len(self._outbox) == 1:
            self._on_output()


def read_hello(message: bytes) -> pb.Hello:
    try:
        parsed = pb.ClientMessage.FromString(message)
    except DecodeError:
        parsed = pb.ClientMessage()
    if not parsed.HasField("hello"):
        raise ProtocolError("a stream's first message must be a hello")
    return parsed.hello
