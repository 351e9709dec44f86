"""Links over gRPC. Each has a connection of its own, so one's large tensor never queues ahead of another's call."""

import asyncio
import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import grpc

from .._errors import Error, PermissionDenied, Unavailable
from .._sweeper import Sweeper
from .._wire.messages import CHUNK_BYTES, Message
from ..v1 import execution_pb2 as pb
from .endpoint import Endpoint
from .link import Replies, hello_message, reply_decoder, welcome_in

_STREAM = "/offrun.v1.ExecutionService/Stream"
# The server answers at a deadline by itself. Only if it is this much later is the link given up.
_GRACE_SECONDS = 0.1


def _take_merged(outbox: deque[Iterable[Message]]) -> Iterator[bytes]:
    """Requests that have queued up travel as one message: joining protobuf messages joins their lists."""
    merged = b""
    while outbox:
        messages = outbox.popleft()
        if isinstance(messages, list) and len(messages) == 1 and len(merged) < CHUNK_BYTES:
            merged += messages[0][0]
            continue
        if merged:
            yield merged
            merged = b""
        for data, _ in messages:
            yield data
    if merged:
        yield merged


def _failure_for(error: Any) -> Error | OSError:
    """An `Error` is final. Anything else is worth another try."""
    if error.code() in (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.UNAUTHENTICATED):
        return PermissionDenied(error.details())
    if error.code() == grpc.StatusCode.UNIMPLEMENTED:
        return Unavailable("the address is a gRPC server, but not an offrun server")
    return ConnectionError(error.details())


class GrpcLink:
    """The caller reads the stream itself, as a hop through another thread would cost a tenth of a small call."""

    shares_memory = False
    inline_bytes = CHUNK_BYTES

    def __init__(self, endpoint: Endpoint) -> None:
        self._outbox: deque[Iterable[Message]] = deque()
        self._bell: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._decoder = reply_decoder(deque())
        self._channel: grpc.Channel | None = endpoint.channel()
        method: Any = self._channel.stream_stream(_STREAM)
        self._stream = method(self._outgoing(), metadata=endpoint.metadata)
        self._overdue_at: float | None = None
        self._watchdog = Sweeper(self._check_deadline, _GRACE_SECONDS / 2)
        self._watchdog.start()

    def _outgoing(self) -> Iterator[bytes]:
        while self._bell.get():
            for data in _take_merged(self._outbox):
                if self._channel is not None:  # Otherwise the caller has its arrays back, and may change them.
                    yield data

    def greet(self, hello: pb.Hello, timeout: float) -> pb.Welcome:
        self.send(hello_message(hello))
        return welcome_in(self._next(timeout))

    def send(self, messages: Iterable[Message]) -> None:
        self._outbox.append(messages)
        self._bell.put(True)

    def receive(self, timeout: float | None) -> Replies:
        return self._decoder.feed(self._next(timeout))

    def _next(self, timeout: float | None) -> bytes:
        if timeout is not None:
            self._overdue_at = time.monotonic() + timeout + _GRACE_SECONDS
            self._watchdog.wake()
        try:
            return next(self._stream)  # type: ignore[no-any-return]
        except StopIteration:
            raise ConnectionResetError("the server closed the stream") from None
        except grpc.RpcError as error:
            overdue = self._overdue_at is not None and time.monotonic() > self._overdue_at
            raise TimeoutError("it did not answer") if overdue else _failure_for(error) from None
        except (RuntimeError, ValueError) as error:  # Ctrl-C broke one of grpcio's locks, or the channel has closed.
            raise error.__context__ or ConnectionError(str(error)) from None
        finally:
            self._overdue_at = None

    def _check_deadline(self) -> None:
        """grpcio cannot time out one read of a stream."""
        if (overdue_at := self._overdue_at) is not None:
            self.close() if time.monotonic() > overdue_at else self._watchdog.wake()

    def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            self._bell.put(False)
            self._watchdog.stop()
            # This cancels the stream. It waits on grpcio's locks, which Ctrl-C or a finalizer may have left held.
            with contextlib.suppress(RuntimeError):  # Python starts no thread as it exits.
                threading.Thread(target=channel.close, daemon=True).start()


class AsyncGrpcLink:
    """The async client's main link. It has two thread hops fewer than `GrpcLink` would need to reach the loop."""

    shares_memory = False
    inline_bytes = CHUNK_BYTES

    def __init__(self, endpoint: Endpoint) -> None:
        self._loop = asyncio.get_running_loop()
        self._outbox: deque[Iterable[Message]] = deque()
        self._bell = asyncio.Event()
        self._channel = endpoint.async_channel()
        method: Any = self._channel.stream_stream(_STREAM)
        self._stream = method(metadata=endpoint.metadata)
        self._tasks = [self._loop.create_task(self._write())]

    async def greet(self, hello: pb.Hello, timeout: float) -> pb.Welcome:
        self.send(hello_message(hello))
        async with asyncio.timeout(timeout):
            return welcome_in(await self._next())

    def listen(self, on_replies: Callable[[Replies], None], on_lost: Callable[[], None]) -> None:
        self._tasks.append(self._loop.create_task(self._read(on_replies, on_lost)))

    def send(self, messages: Iterable[Message]) -> None:
        self._outbox.append(messages)
        self._bell.set()

    async def _write(self) -> None:
        try:
            with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):  # The reader reports it.
                while True:
                    await self._bell.wait()
                    self._bell.clear()
                    for data in _take_merged(self._outbox):
                        await self._stream.write(data)
        finally:
            self._outbox.clear()

    async def _next(self) -> Any:
        try:
            return await self._stream.read()
        except grpc.RpcError as error:
            raise _failure_for(error) from None

    async def _read(self, on_replies: Callable[[Replies], None], on_lost: Callable[[], None]) -> None:
        feed = reply_decoder(deque()).feed
        try:
            with contextlib.suppress(OSError, Error):
                while (message := await self._next()) is not grpc.aio.EOF:
                    on_replies(feed(message))
            on_lost()
        finally:
            await self.finish()

    async def finish(self) -> None:
        """Close, and let grpcio's last events arrive while this loop still runs. Later they would be logged."""
        self._tasks[0].cancel()
        await self._channel.close()
        await asyncio.sleep(0.005)

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, and its end cancelled the reader.
            self._loop.call_soon_threadsafe(self._stream.cancel)
