"""One client stream, whichever way it came."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator

from offrun import Error, ResourceExhausted, _platform
from offrun._errors import error_to_proto
from offrun._wire.messages import CHUNK_BYTES, Attachment, Decoder, Lent, Message, Parcel, ProtocolError, encode
from offrun._wire.regions import Region, Segment
from offrun._wire.tensors import Payload
from offrun.v1 import execution_pb2 as pb

from ..engine.engine import Engine
from ..engine.leases import Lease
from .parsing import parse

# After this many requests, other streams get a turn.
_BURST = 256
# Past this, or a sixteenth of the server's memory, a client that is not reading gets no more work done.
_MAX_UNSENT_BYTES = 256 << 20
_BYTES_PER_ANSWER = 4096  # So that the smallest ones are bounded too.


class Stream:
    """`segments` are the descriptors that arrive, on a link that shares memory.

    `on_output` is called when `take_output` has something new, or the stream may have stopped being `backed_up`.
    While it is, the link must not be read. `hang_up` must close the link.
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
        self._unsent_bytes = self._burst = 0
        self._max_unsent = min(_MAX_UNSENT_BYTES, engine.context.limits.max_memory_bytes // 16)
        self._unread = self._turn_due = False
        self._waiting: deque[tuple[pb.Request, Attachment]] = deque()
        self._decoder: Decoder | None = Decoder(
            lambda message: _parse(message).requests, deque() if segments is None else segments, self._reserve
        )
        lease.hold()
        if hello.lane:
            if replaced := lease.lanes.get(hello.lane):
                replaced()
            lease.lanes[hello.lane] = self.close

    @property
    def backed_up(self) -> bool:
        return self._unread or len(self._waiting) > _BURST

    @property
    def owes_answers(self) -> bool:
        exchanges = self._lease.exchanges.values()
        return bool(self._waiting) or any(each.sink == self._answer and not each.answered for each in exchanges)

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
            self._burst += 1
            if self._burst <= _BURST:
                self._engine.accept(self._lease, request, attachment, self._answer)
            else:
                self._waiting.append((request, attachment))
                self._ask_for_turn()

    def take_output(self) -> Iterator[Message]:
        parcels, self._outbox = self._outbox, []
        size, self._unsent_bytes = self._unsent_bytes, 0
        if self._unread:
            self._note_unread(False)
            self._ask_for_turn()
        if len(parcels) == 1:
            self._engine.pacer.expect()
        return encode(parcels) if size <= CHUNK_BYTES else self._as_download(encode(parcels))

    def _as_download(self, messages: Iterator[Message]) -> Iterator[Message]:
        self._engine.downloads += 1
        try:
            yield from messages
        finally:
            self._engine.downloads -= 1

    def close(self) -> None:
        """Requests that the client will send again go on. The rest are cancelled."""
        if self._decoder is None:
            return
        self._decoder = None  # With any upload that was cut off.
        self._outbox = []
        self._waiting.clear()
        self._note_unread(False)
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

    def _ask_for_turn(self) -> None:
        if not self._turn_due:
            self._turn_due = True
            asyncio.get_running_loop().call_soon(self._engine.pacer.gather, self._take_turn, b"")

    def _take_turn(self, _: bytes) -> None:
        self._turn_due = False
        for _count in range(_BURST):
            if self._waiting and not self._unread:
                self._engine.accept(self._lease, *self._waiting.popleft(), self._answer)
        if self._unread or self._decoder is None:
            return
        if self._waiting:
            self._ask_for_turn()
        else:
            self._burst = 0
        if not self._outbox:
            self._on_output()

    def _note_unread(self, unread: bool) -> None:
        self._lease.unread_streams += unread - self._unread
        self._unread = unread

    def _reserve(self, request: pb.Request) -> Region | None:
        context = self._engine.context
        try:
            context.check_size(request.chunked, "the request")
            context.check_program(request.compile.program)
            return context.region(request.chunked, request.expected_bytes)
        except ResourceExhausted as error:
            if earlier := self._lease.exchanges.get(request.id):  # It has taken effect, and needs its bytes no more.
                earlier.repeat(b"", self._answer)
                return None
            self._lease.refuse(request.execute.execution.results, error)
            self._engine.on_refusal(request, error.reason)
            refusal = pb.Response(error=error_to_proto(error))
            self._answer(request.id, refusal.SerializeToString(), b"", b"")
            return None

    def _answer(self, request_id: int, response: bytes, attachment: Attachment, lent: Attachment) -> None:
        parcel: Attachment | Payload | Lent = attachment
        if isinstance(attachment, Region):
            if self._shares_memory and attachment.pool is None:
                parcel = Lent(attachment.size) if attachment is lent else attachment
            elif attachment.size <= CHUNK_BYTES:
                parcel = attachment.memory.tobytes()
            else:
                parcel = Payload.of_bytes(attachment.memory)
                if attachment.pool is None:  # A worker made it.
                    self._engine.supervisor.memory.count(attachment, attachment.size)
        self._outbox.append((request_id, response, parcel))
        self._unsent_bytes += _BYTES_PER_ANSWER + len(response) + len(attachment)
        if self._unsent_bytes > self._max_unsent:
            self._note_unread(True)
        if len(self._outbox) == 1:
            self._on_output()


def _parse(message: bytes) -> pb.ClientMessage:
    try:
        return parse(pb.ClientMessage, message)
    except Error as error:  # Its requests' ids are unknown, so only the stream can fail.
        raise ProtocolError(str(error)) from None


def read_hello(message: bytes) -> pb.Hello:
    parsed = _parse(message)
    if not parsed.HasField("hello"):
        raise ProtocolError("a stream's first message must be a hello")
    return parsed.hello
