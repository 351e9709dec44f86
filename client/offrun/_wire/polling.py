"""Waking a sleeping core costs more than a small call does, so a process that expects a message polls for it."""

import os
import time

from .. import _platform

POLL_SECONDS = 1e-3 if _platform.usable_cores() > 1 else 0.0

# A yield that lasts this long gave the core to a long computation. A sleeping process would interrupt that when
# its message came, but a polling one waits for its next turn, so polling stops for a while.
_CROWDED_SECONDS, _REST_SECONDS = 1e-3, 0.05
_resting_until = 0.0


class Forecast:
    """How long to poll for one peer's next message. A long wait is likely to be followed by another, and polling
    through a run slows the run by as much. So after a wait of more than `patience`, the next one sleeps at once.
    """

    def __init__(self, seconds: float = POLL_SECONDS, patience: float = POLL_SECONDS) -> None:
        self._seconds, self._patience = min(seconds, POLL_SECONDS), patience
        self.poll_for = self._seconds

    def note_wait(self, seconds: float) -> None:
        self.poll_for = self._seconds if seconds <= self._patience else 0.0


def keep_polling(give_up: float) -> bool:
    """Yield the CPU, unless it is time to sleep instead. `give_up` is on the clock of `time.perf_counter`."""
    global _resting_until
    before = time.perf_counter()
    if before > give_up or before < _resting_until:
        return False
    os.sched_yield()
    after = time.perf_counter()
    if after - before > _CROWDED_SECONDS:
        _resting_until = after + _REST_SECONDS
    return True
