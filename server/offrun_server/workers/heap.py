"""Freed memory is kept for reuse while work keeps coming, and given back to the system in the first pause."""

import gc
import time
from collections.abc import Callable

from offrun import _platform
from offrun._sweeper import Sweeper

# A walk over very many handles would delay a call that came meanwhile, so walks take a hundredth of the time at most.
_WALKS_APART = 100


class Heap:
    def __init__(self, collect: Callable[[], None] = lambda: None) -> None:
        _platform.keep_freed_memory()
        self._collect = collect
        self._used = False
        self._next_walk = 0.0
        self._sweeper = Sweeper(self._trim, 0.5)
        self._sweeper.start()

    def note_use(self) -> None:
        if not self._used:
            self._used = True
            self._sweeper.wake()

    def _trim(self) -> None:
        if self._used:
            self._used = False
            self._sweeper.wake()
        else:
            self._break_cycles()
            self._collect()
            _platform.return_freed_memory()

    def _break_cycles(self) -> None:
        """An error's traceback is a cycle, and may hold a tensor or a whole program until Python next looks."""
        started = time.monotonic()
        if started >= self._next_walk:
            gc.collect()
            self._next_walk = started + _WALKS_APART * (time.monotonic() - started)
