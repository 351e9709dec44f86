"""Links over gRPC. Each has a connection of its own, so one's large tensor never queues ahead of another's call."""

import asyncio
import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import grpc

from .._errors import Error, PermissionDenied, ResourceExhausted, Unavailable
from .._wire.messages import CHUNK_BYTES, Message
from ..v1 import execution_pb2 as pb
from .cookies import Metadata, cookies_in
from .endpoint import Endpoint
from .link import Replies, hello_message, reply_decoder, welcome_in

_STREAM = "/offrun.v1.ExecutionService/Stream"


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
    if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and "--max-" in error.details():
        return ResourceExhausted(error.details())
    if error.code() == grpc.StatusCode.UNIMPLEMENTED:
        return Unavailable("the address is a gRPC server, but not an offrun server")
    return ConnectionError(error.details())


class GrpcLink:
    """A thread of its own reads the stream: grpcio cannot time out one read, and Ctrl-C in one can wedge its locks."""

    shares_memory = False
    inline_bytes = CHUNK_BYTES

    def __init__(self, endpoint: Endpoint, metadata: Metadata) -> None:
        self.cookies: dict[str, str] = {}
        self._outbox: deque[Iterable[Message]] = deque()
        self._bell: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._closed = False
        channel = endpoint.channel()
        method: Any = channel.stream_stream(_STREAM)
        self._stream = method(self._outgoing(), metadata=metadata)
        threading.Thread(target=self._read, args=[channel], name="offrun-reader", daemon=True).start()

    def _outgoing(self) -> Iterator[bytes]:
        while self._bell.get():
            for data in _take_merged(self._outbox):
                if self._closed:  # The caller has its arrays back, and may change them.
                    return
                yield data

    def _read(self, channel: grpc.Channel) -> None:
        failure: Exception = ConnectionResetError("the server closed the stream")
        try:
            welcome = welcome_in(next(self._stream, None))
            self.cookies = cookies_in(self._stream.initial_metadata())
            self._inbox.put(welcome)
            feed = reply_decoder(deque()).feed
            for message in self._stream:
                if replies := feed(message):
                    self._inbox.put(replies)
                del replies  # Or an idle link would keep the last result alive.
        except grpc.RpcError as error:
            failure = _failure_for(error)
        except (OSError, MemoryError) as error:
            failure = error
        finally:
            self._inbox.put(failure)
            channel.close()
            self._bell.put(False)

    def greet(self, hello: pb.Hello, timeout: float) -> pb.Welcome:
        self.send(hello_message(hello))
        welcome: Any = self.receive(timeout)
        if not isinstance(welcome, pb.Welcome):
            raise TimeoutError("it did not answer")
        return welcome

    def send(self, messages: Iterable[Message]) -> None:
        self._outbox.append(messages)
        self._bell.put(True)

    def receive(self, timeout: float | None) -> Replies:
        try:
            item = self._inbox.get(timeout=None if timeout is None else min(max(timeout, 0), 3600))
        except queue.Empty:
            return []
        if isinstance(item, Exception):
            raise item
        return item  # type: ignore[no-any-return]

    def close(self) -> None:
        self._closed = True
        self._stream.cancel()


class AsyncGrpcLink:
    """The async client's main link. It has two thread hops fewer than `GrpcLink` would need to reach the loop."""

    shares_memory = False
    inline_bytes = CHUNK_BYTES

    def __init__(self, endpoint: Endpoint, metadata: Metadata) -> None:
        self._loop = asyncio.get_running_loop()
        self._outbox: deque[Iterable[Message]] = deque()
        self._bell = asyncio.Event()
        self._channel = endpoint.async_channel()
        method: Any = self._channel.stream_stream(_STREAM)
        self._stream = method(metadata=metadata)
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
