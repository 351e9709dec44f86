"""Finds the program that keeps crashing, among all that were running at the time."""

import signal
import time
from collections.abc import Iterable

from offrun._limits import Limits

_REMEMBERED_SECONDS = 300
# An operator or the system sends these. A program's own fault is another signal, or an exit.
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Crashes:
    """A program that was there at two crashes is a suspect, and runs alone. Only a crash alone is held against it."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._recent: list[tuple[float, set[str]]] = []

    def note(self, status: int, programs: Iterable[str]) -> None:
        present = set(programs)
        if not present or -status in _FROM_OUTSIDE:
            return
        if len(present) == 1:  # That explains the earlier crashes that it was at, and clears the others.
            self._recent = [(when, present if present <= there else there) for when, there in self._recent]
        self._recent.append((time.monotonic(), present))

    def is_suspect(self, program: str) -> bool:
        """Raises if it is more than that."""
        if not self._recent:
            return False
        forgotten = time.monotonic() - _REMEMBERED_SECONDS
        self._recent = [crash for crash in self._recent if crash[0] > forgotten]
        attended = [(when, there) for when, there in self._recent if program in there]
        caused = [when for when, there in attended if len(there) == 1]
        if len(caused) >= self._limits.max_crashes:
            seconds = caused[-self._limits.max_crashes] - forgotten
            problem = f"this program is refused for the next {seconds:.0f} s: it has crashed {len(caused)} times"
            raise self._limits.refusal("max_crashes", problem)
        return len(attended) >= 2
