"""When an event loop writes and when it sleeps. For a small call these cost more than the work does."""

import asyncio
import time
from collections.abc import Callable

from offrun._wire.polling import POLL_SECONDS, keep_polling

_CROWD_SECONDS = 0.05


class Pacer:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._writes: list[Callable[[], object]] = []
        self._gathering = False
        self._poll_until = 0.0
        self._polling = False
        self.crowded = False

    def write_soon(self, write: Callable[[], object]) -> None:
        """Call `write` when the current `gather` ends, or else on the loop's next turn."""
        self._writes.append(write)
        if not self._gathering and len(self._writes) == 1:
            self._loop.call_soon(self._write)

    def gather(self, handle: Callable[[bytes], object], message: bytes) -> None:
        """Handle a message, and then write all that it gave rise to, together and without waiting for a turn."""
        self._gathering = True
        try:
            handle(message)
        finally:
            self._write()

    def _write(self) -> None:
        self._gathering = True  # A write may give rise to another, as when it starts a batch.
        try:
            while self._writes:
                writes, self._writes = self._writes, []
                for write in writes:
                    write()
        finally:
            self._gathering = False

    def expect(self, within: float = POLL_SECONDS) -> None:
        """A message is likely within so many seconds, so keep the loop from sleeping until then."""
        if self.crowded:
            return
        self._poll_until = time.perf_counter() + within
        if within and not self._polling:
            self._polling = True
            self._loop.call_soon(self._poll)

    def note_crowd(self) -> None:
        """Calls overlap, though a worker sees one batch at a time. Polling would take the CPU from real work."""
        self.crowded = True
        self._loop.call_later(_CROWD_SECONDS, setattr, self, "crowded", False)

    def _poll(self) -> None:
        if keep_polling(self._poll_until):
            self._loop.call_soon(self._poll)
        else:
            self._polling = False
