"""Messages over a Unix socket, each after its length, with regions passed as descriptors."""

import array
import asyncio
import contextlib
import select
import socket
import struct
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

from .messages import MAX_MESSAGE_BYTES, MAX_REGIONS_PER_MESSAGE, Message, ProtocolError
from .polling import Forecast, keep_polling
from .regions import Segment

_LENGTH = struct.Struct("<I")
_ANCILLARY_BYTES = socket.CMSG_SPACE(4 * MAX_REGIONS_PER_MESSAGE)


class _HasDescriptor(Protocol):
    def fileno(self) -> int: ...


def _send_some(sock: socket.socket, data: bytes | memoryview, files: Sequence[_HasDescriptor]) -> int:
    if not files:
        return sock.send(data)
    return socket.send_fds(sock, [data], [file.fileno() for file in files])


class Reader:
    """Splits what arrives on a socket into messages. Descriptors queue in `segments`, ahead of their messages."""

    def __init__(self, sock: socket.socket) -> None:
        self.segments: deque[Segment] = deque()
        self.max_message_bytes = MAX_MESSAGE_BYTES
        self._socket = sock
        self._window = [memoryview(bytearray(1 << 17))]
        self._partial = bytearray()

    def read(self) -> list[bytes]:
        count, ancillary, flags, _ = self._socket.recvmsg_into(self._window, _ANCILLARY_BYTES)
        if ancillary or flags:
            self._take_descriptors(ancillary, flags)
        if not count:
            raise ConnectionResetError("the peer closed the connection")
        window, partial = self._window[0], self._partial
        if not partial and count >= 4 and _LENGTH.unpack_from(window)[0] == count - 4:
            return [bytes(window[4:count])]

        partial += window[:count]
        messages, start = [], 0
        while len(partial) - start >= 4:
            (length,) = _LENGTH.unpack_from(partial, start)
            if length > self.max_message_bytes:
                raise ProtocolError(f"a message has {length} bytes, but the most is {self.max_message_bytes}")
            if len(partial) - start - 4 < length:
                break
            messages.append(bytes(memoryview(partial)[start + 4 : start + 4 + length]))
            start += 4 + length
        del partial[:start]
        return messages

    def release(self) -> None:
        """Its socket has closed. What refers to it may last much longer, and must not keep its memory."""
        self.segments.clear()
        self._window, self._partial = [], bytearray()

    def _take_descriptors(self, ancillary: list[tuple[int, int, bytes]], flags: int) -> None:
        for level, kind, data in ancillary:
            if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS):
                self.segments.extend(map(Segment, array.array("i", data)))
        if flags & socket.MSG_CTRUNC or len(self.segments) > 2 * MAX_REGIONS_PER_MESSAGE:
            raise ProtocolError("too many descriptors arrived")


class BlockingPipe:
    """For one reading thread and one writing thread at a time."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        weakref.finalize(self, sock.close)
        self.reader = Reader(sock)
        self._poll = select.poll()
        self._poll.register(sock, select.POLLIN)
        self._forecast = Forecast()

    def send(self, messages: Iterable[Message]) -> None:
        for data, regions in messages:
            frame = _LENGTH.pack(len(data)) + data
            sent = _send_some(self.socket, frame, regions)
            if sent < len(frame):
                self.socket.sendall(memoryview(frame)[sent:])

    def receive(self, timeout: float | None = None, may_poll: bool = True) -> list[bytes]:
        """The messages that one read completes, which may be none."""
        started = time.perf_counter()
        ready = (may_poll and self.poll(self._forecast.poll_for)) or self._poll.poll(
            None if timeout is None else min(max(timeout, 0), 3600) * 1000
        )
        self._forecast.note_wait(time.perf_counter() - started)
        return self.reader.read() if ready else []

    def poll(self, seconds: float) -> bool:
        """Whether there is something to read within this time. It does not sleep."""
        give_up = time.perf_counter() + seconds
        while not self._poll.poll(0):
            if not keep_polling(give_up):
                return False
        return True

    def shut_down(self) -> None:
        """Safe from any thread. The descriptor stays open, so that no reader can meet a reused number."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)


class LoopPipe:
    """A socket served by the running event loop. asyncio's own transports cannot pass descriptors."""

    def __init__(
        self, sock: socket.socket, reader: Reader, on_message: Callable[[bytes], None], on_close: Callable[[], None]
    ) -> None:
        self.closed = False
        self._socket, self._reader = sock, reader
        self._on_message, self._on_close = on_message, on_close
        self._loop = asyncio.get_running_loop()
        self._backlog: deque[Iterator[Message]] = deque()
        self._current: tuple[bytes | memoryview, Sequence[Any]] | None = None
        self._blocked = False
        sock.setblocking(False)
        self._loop.add_reader(sock.fileno(), self.read)

    @property
    def backlog(self) -> int:
        """How many calls to `send` still wait for the peer to read."""
        return len(self._backlog)

    def send(self, messages: Iterable[Message]) -> None:
        if not self.closed:
            self._backlog.append(iter(messages))
            if not self._blocked:
                self._write()

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        if not self._loop.is_closed():
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
        self._socket.close()
        self._backlog.clear()
        self._reader.release()
        self._current = None
        on_close = self._on_close
        del self._on_message, self._on_close  # They refer to the owner, which must not wait for a collection.
        on_close()

    def read(self) -> None:
        try:
            for message in self._reader.read():
                if not self.closed:
                    self._on_message(message)
        except BlockingIOError:
            pass
        except OSError:
            self.close()

    def _write(self) -> None:
        try:
            while self._backlog:
                if self._current is None:
                    message = next(self._backlog[0], None)
                    if message is None:
                        self._backlog.popleft()
                        continue
                    self._current = _LENGTH.pack(len(message[0])) + message[0], message[1]
                frame, regions = self._current
                sent = _send_some(self._socket, frame, regions)
                self._current = None if sent == len(frame) else (memoryview(frame)[sent:], ())
        except BlockingIOError:
            if not self._blocked:
                self._blocked = True
                self._loop.add_writer(self._socket.fileno(), self._write)
        except OSError:
            self.close()
        else:
            if self._blocked:
                self._blocked = False
                self._loop.remove_writer(self._socket.fileno())
