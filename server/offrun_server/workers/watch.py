"""The periodic check on workers, which takes the place of a timer for each call. It sleeps while they do."""

import asyncio
import time
from collections.abc import Callable

from offrun._limits import Limits

from .heap import Heap
from .memory import Memory
from .pacing import Pacer

_PERIOD = 0.1
# Freed memory takes this long to go back to the system, and the last measurement must see that.
_LINGER_SECONDS = 2.0
_watches: dict[Pacer, Watch] = {}


class Watch:
    """Each of `checks` gets the time, and says whether it needs to be called again."""

    def __init__(self, pacer: Pacer, limits: Limits) -> None:
        self.pacer = pacer
        self.memory = Memory(limits)
        self.heap = Heap()
        self.checks: list[Callable[[float], bool]] = []
        self._awake = False
        self._until = 0.0

    @staticmethod
    def of(pacer: Pacer, limits: Limits) -> Watch:
        """Engines on one loop share a watch, as they share the machine's memory. The first one's limits apply."""
        if pacer not in _watches:
            _watches[pacer] = Watch(pacer, limits)
        return _watches[pacer]

    def wake(self) -> None:
        self._until = time.monotonic() + _LINGER_SECONDS
        if not self._awake:
            self._awake = True
            asyncio.get_running_loop().call_later(_PERIOD, self._check)

    def _check(self) -> None:
        self._awake, now = False, time.monotonic()
        if now < self._until:
            self._awake = True
            asyncio.get_running_loop().call_later(_PERIOD, self._check)
        else:
            self.heap.note_use()  # Dropped threads and dead workers free their buffers well after the last request.
        self.memory.enforce()
        if any([check(now) for check in self.checks]):  # noqa: C419
            self.wake()
