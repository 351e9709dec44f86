"""One open connection, over gRPC or over the same-host socket."""

import asyncio
import contextlib
import itertools
import queue
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeAlias

import grpc
from google.protobuf.message import DecodeError

from .._errors import Error, PermissionDenied, Unavailable
from .._wire.messages import CHUNK_BYTES, Decoder, Message, ProtocolError
from .._wire.pipes import BlockingPipe, LoopPipe
from .._wire.regions import INLINE_BYTES
from .._wire.tensors import allocate
from ..v1 import execution_pb2 as pb

Replies: TypeAlias = list[tuple[pb.Response, Any]]


class Link(Protocol):
    """A link that breaks raises `OSError`. It is never repaired: the lane opens another."""

    shares_memory: bool
    inline_bytes: int

    def greet(self, hello: pb.Hello, timeout: float) -> pb.Welcome: ...

    def send(self, messages: Iterable[Message]) -> None: ...

    def receive(self, timeout: float | None) -> Replies:
        """Whatever arrives next, which may be nothing."""

    def listen(self, on_replies: Callable[[Replies], None], on_lost: Callable[[], None]) -> None:
        """From now on, deliver to the running event loop in place of `receive`, and never block in `send`."""

    def close(self) -> None:
        """Safe from any thread. Whoever is reading learns that the link is lost."""


def _decoder(segments: deque[Any]) -> Decoder:
    return Decoder(pb.ServerMessage.FromString, "responses", segments, lambda response: allocate(response.chunked))


def _welcome_in(message: bytes) -> pb.Welcome:
    with contextlib.suppress(DecodeError):
        parsed = pb.ServerMessage.FromString(message)
        if parsed.HasField("welcome"):
            return parsed.welcome
    raise ProtocolError("the peer is not an offrun server")


class SocketLink:
    inline_bytes = INLINE_BYTES

    def __init__(self, address: bytes, timeout: float) -> None:
        self.shares_memory = False
        self._pipe = BlockingPipe(socket.socket(socket.AF_UNIX))
        self._pipe.socket.settimeout(timeout)
        self._pipe.socket.connect(address)
        self._decoder = _decoder(self._pipe.reader.segments)
        self.send: Callable[[Iterable[Message]], None] = self._pipe.send

    def greet(self, hello: pb.Hello, timeout: float) -> pb.Welcome:
        self.send([(pb.ClientMessage(hello=hello).SerializeToString(), ())])
        while not (messages := self._pipe.reader.read()):
            pass
        self._pipe.socket.settimeout(None)
        welcome = _welcome_in(messages[0])
        self.shares_memory = welcome.shared_memory
        return welcome

    def receive(self, timeout: float | None) -> Replies:
        return [reply for message in self._pipe.receive(timeout) for reply in self._decoder.feed(message)]

    def listen(self, on_replies: Callable[[Replies], None], on_lost: Callable[[], None]) -> None:
        feed = self._decoder.feed
        self.send = LoopPipe(self._pipe.socket, self._pipe.reader, lambda data: on_replies(feed(data)), on_lost).send

    def close(self) -> None:
        self._pipe.shut_down()


class GrpcLink:
    """A stream on a channel of its own, so that one link's large tensor never queues ahead of another's call.

    Both clients use grpcio's threaded API. It is as quick as grpc.aio here, copies chunks off the event loop, and
    is not tied to one loop.
    """

    shares_memory = False
    inline_bytes = CHUNK_BYTES

    def __init__(self, channel: grpc.Channel, metadata: tuple[tuple[str, str], ...]) -> None:
        self._outbox: queue.SimpleQueue[Iterable[Message] | None] = queue.SimpleQueue()
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._deliver: Callable[[Any], object] = self._inbox.put
        self._lost = False
        messages = itertools.chain.from_iterable(iter(self._outbox.get, None))
        method: Any = channel.stream_stream("/offrun.v1.ExecutionService/Stream")
        self._stream = method(map(lambda message: message[0], messages), metadata=metadata)
        self.send: Callable[[Iterable[Message]], None] = self._outbox.put
        threading.Thread(target=self._read, args=(channel,), name="offrun-reader", daemon=True).start()

    def greet(self, hello: pb.Hello, timeout: float) -> pb.Welcome:
        self.send([(pb.ClientMessage(hello=hello).SerializeToString(), ())])
        welcome: Any = self.receive(timeout)
        if not isinstance(welcome, pb.Welcome):
            raise TimeoutError("it did not answer")
        return welcome

    def receive(self, timeout: float | None) -> Replies:
        try:
            item = self._inbox.get(timeout=None if timeout is None else min(max(timeout, 0), 3600))
        except queue.Empty:
            return []
        if isinstance(item, Exception):
            raise item
        return item  # type: ignore[no-any-return]

    def listen(self, on_replies: Callable[[Replies], None], on_lost: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()

        def deliver(item: Any) -> None:
            try:
                if isinstance(item, Exception):
                    loop.call_soon_threadsafe(on_lost)
                else:
                    loop.call_soon_threadsafe(on_replies, item)
            except RuntimeError:  # The loop has closed. The next one opens a new link.
                self.close()

        self._deliver = deliver
        if self._lost:
            loop.call_soon(on_lost)

    def close(self) -> None:
        self._stream.cancel()

    def _read(self, channel: grpc.Channel) -> None:
        failure: Exception = ConnectionResetError("the server closed the stream")
        try:
            self._deliver(_welcome_in(next(self._stream, b"")))
            feed = _decoder(deque()).feed
            for message in self._stream:
                if replies := feed(message):
                    self._deliver(replies)
                del replies  # Or an idle link would keep the last result alive.
        except grpc.RpcError as error:
            failure = _failure_for(error)
        except (OSError, MemoryError) as error:
            failure = ConnectionError(str(error))
        finally:
            self._lost = True
            self._outbox.put(None)
            self._deliver(failure)
            channel.close()


def _failure_for(error: grpc.RpcError) -> Error | OSError:
    """An `Error` is final. Anything else is worth another try."""
    if error.code() in (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.UNAUTHENTICATED):
        return PermissionDenied(error.details())
    if error.code() == grpc.StatusCode.UNIMPLEMENTED:
        return Unavailable("the address is a gRPC server, but not an offrun server")
    return ConnectionError(error.details())
