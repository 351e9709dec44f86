"""The same-host link."""

import socket
from collections.abc import Callable, Iterable

from .._wire.messages import Message
from .._wire.pipes import BlockingPipe, LoopPipe
from .._wire.regions import INLINE_BYTES
from ..v1 import execution_pb2 as pb
from .link import Replies, hello_message, reply_decoder, welcome_in


class SocketLink:
    inline_bytes = INLINE_BYTES

    def __init__(self, address: bytes, timeout: float) -> None:
        self.shares_memory = False
        self._pipe = BlockingPipe(socket.socket(socket.AF_UNIX))
        self._pipe.socket.settimeout(timeout)
        self._pipe.socket.connect(address)
        self._decoder = reply_decoder(self._pipe.reader.segments)
        self._in_loop: LoopPipe | None = None

    def greet(self, hello: pb.Hello, timeout: float) -> pb.Welcome:
        self.send(hello_message(hello))
        while not (messages := self._pipe.reader.read()):
            pass
        self._pipe.socket.settimeout(None)
        welcome = welcome_in(messages[0])
        self.shares_memory = welcome.shared_memory
        return welcome

    def send(self, messages: Iterable[Message]) -> None:
        (self._in_loop or self._pipe).send(messages)

    def receive(self, timeout: float | None) -> Replies:
        return [reply for message in self._pipe.receive(timeout) for reply in self._decoder.feed(message)]

    def listen(self, on_replies: Callable[[Replies], None], on_lost: Callable[[], None]) -> None:
        """From now on, deliver to the running event loop in place of `receive`, and never block in `send`."""
        feed = self._decoder.feed
        self._in_loop = LoopPipe(self._pipe.socket, self._pipe.reader, lambda data: on_replies(feed(data)), on_lost)

    def poll(self, seconds: float) -> None:
        """After `listen`: deliver a reply that comes within this time, without the event loop's slower turn."""
        if self._in_loop is not None and not self._in_loop.closed and self._pipe.poll(seconds):
            self._in_loop.read()

    def close(self) -> None:
        self._pipe.shut_down()
