"""The Unix socket for clients on this machine. It takes only tickets, so it grants no more than gRPC did."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Iterable, Iterator

from offrun import _platform
from offrun._wire.messages import MAX_MESSAGE_BYTES, Message, ProtocolError
from offrun._wire.pipes import LoopPipe, Reader
from offrun.v1 import execution_pb2 as pb

from ..engine.engine import Engine
from ..engine.leases import Lease
from .stream import Stream, read_hello

_HELLO_BYTES, _HELLO_SECONDS = 1024, 10


class SameHostListener:
    def __init__(self, engine: Engine, listener: socket.socket, address: bytes) -> None:
        self._engine, self._listener, self._address = engine, listener, address
        self.connections: set[_Connection] = set()

    def offer(self, lease: Lease) -> pb.SameHostOffer:
        return pb.SameHostOffer(address=self._address, ticket=lease.ticket, proof=lease.proof)

    def accept(self) -> None:
        try:
            self.connections.add(_Connection(self._engine, self._listener.accept()[0], self.connections))
        except BlockingIOError:
            pass
        except OSError as error:  # Out of descriptors. The socket stays readable, so pause rather than spin.
            logging.getLogger("offrun").warning("cannot accept a same-host client: %s", error)
            loop = asyncio.get_running_loop()
            loop.remove_reader(self._listener.fileno())
            loop.call_later(1, loop.add_reader, self._listener.fileno(), self.accept)


@contextlib.contextmanager
def listen(engine: Engine) -> Iterator[SameHostListener]:
    loop = asyncio.get_running_loop()
    with _platform.unix_socket_address() as address, socket.socket(socket.AF_UNIX) as sock:
        sock.bind(address)
        sock.listen(1024)
        sock.setblocking(False)
        listener = SameHostListener(engine, sock, address)
        loop.add_reader(sock.fileno(), listener.accept)
        try:
            yield listener
        finally:
            loop.remove_reader(sock.fileno())
            for connection in list(listener.connections):
                connection.pipe.close()


class _Connection:
    def __init__(self, engine: Engine, sock: socket.socket, connections: set[_Connection]) -> None:
        self._engine, self._connections = engine, connections
        self._loop = asyncio.get_running_loop()
        self._reader = Reader(sock)
        self._reader.max_message_bytes = _HELLO_BYTES
        self._stream: Stream | None = None
        self._descriptor, self._paused = sock.fileno(), False
        self.pipe = LoopPipe(sock, self._reader, self._on_message, self._on_close)
        self._silence = self._loop.call_later(_HELLO_SECONDS, self.pipe.close)

    def _on_message(self, message: bytes) -> None:
        if (stream := self._stream) is not None:
            self._engine.pacer.gather(stream.receive, message)
            if stream.backed_up and not self._paused:
                self._paused = True
                self._loop.remove_reader(self._descriptor)
            return
        hello = read_hello(message)
        lease = self._engine.leases.find_by_ticket(hello.ticket)
        if lease is None:
            raise ProtocolError("the ticket is unknown")
        self._silence.cancel()
        self._reader.max_message_bytes = MAX_MESSAGE_BYTES
        segments = self._reader.segments if _platform.LINUX else None
        self._stream = Stream(self._engine, lease, hello, segments, self._on_output, self.pipe.close)
        self.pipe.send([(self._stream.welcome(pb.SameHostOffer(proof=lease.proof)), ())])

    def _on_output(self) -> None:
        self._engine.pacer.write_soon(self._flush)

    def _flush(self) -> None:
        # Behind a backlog, answers stay with the stream, which counts them.
        self.pipe.send(self._take_output_later() if self.pipe.backlog else self._take_output())

    def _take_output_later(self) -> Iterator[Message]:
        yield from self._take_output()

    def _take_output(self) -> Iterable[Message]:
        if self._stream is None:
            return ()
        output = self._stream.take_output()
        if self._paused and not self._stream.backed_up:
            self._paused = False
            self._loop.add_reader(self._descriptor, self.pipe.read)
        return output

    def _on_close(self) -> None:
        self._silence.cancel()
        self._connections.discard(self)
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close()
