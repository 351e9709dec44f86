import contextlib
import queue
import socket
import threading
import time


class Proxy:
    """Forwards loopback TCP to a server, with a delay each way if asked, and can cut its connections."""

    def __init__(self, port, delay=0.0):
        self._target, self._delay = port, delay
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets, self._silent = [], set()
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.refusing = self.frozen = False
        self.cut_after_bytes = None
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        while self._sockets:
            with contextlib.suppress(OSError, IndexError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def go_silent(self):
        """The connections that are open now lose everything from here on, even the news that one end has closed."""
        self._silent.update(self._sockets)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                if self.refusing:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._target))
                self._sockets += [near, far]
                for source, sink in ((near, far), (far, near)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    in_transit = queue.SimpleQueue()
                    threading.Thread(target=self._read, args=(source, in_transit), daemon=True).start()
                    threading.Thread(target=self._write, args=(sink, in_transit), daemon=True).start()

    def _read(self, source, in_transit):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                if self.cut_after_bytes is not None:
                    self.cut_after_bytes -= len(data)
                    if self.cut_after_bytes < 0:
                        self.cut_after_bytes, self.refusing = None, True
                        self.cut()
                if not self.frozen and source not in self._silent:
                    in_transit.put((time.monotonic() + self._delay, data))
        if source not in self._silent:
            in_transit.put(None)

    def _write(self, sink, in_transit):
        with contextlib.suppress(OSError), sink:
            for due, data in iter(in_transit.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)
