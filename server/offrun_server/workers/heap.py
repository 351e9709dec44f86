"""Freed memory is kept for reuse while work keeps coming, and given back to the system in the first pause."""

from collections.abc import Callable

from offrun import _platform
from offrun._sweeper import Sweeper


class Heap:
    def __init__(self, collect: Callable[[], None] = lambda: None) -> None:
        _platform.keep_freed_memory()
        self._collect = collect
        self._used = False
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
            self._collect()
            _platform.return_freed_memory()
