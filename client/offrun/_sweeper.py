"""Clean-up that waits a moment, and costs nothing while there is none to do."""

import queue
import threading
import time
import weakref
from collections.abc import Callable


class Sweeper:
    """Calls a method on a thread of its own, `delay` seconds after it is woken. It does not keep its owner alive."""

    def __init__(self, method: Callable[[], None], delay: float, at_least_every: float | None = None) -> None:
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._method = weakref.WeakMethod(method, lambda _, ring=self._bell.put: ring(None))  # type: ignore[misc]
        self._delay, self._period = delay, at_least_every
        self._patience = at_least_every
        self._woken = self._started = self._stopped = False

    def start(self) -> None:
        if not self._started:
            self._started = True
            threading.Thread(target=self._run, name="offrun-sweeper", daemon=True).start()

    def wake(self) -> None:
        """Safe in a finalizer."""
        if not self._woken:
            self._woken = True
            self._bell.put(None)

    def come_back_within(self, seconds: float) -> None:
        """For the method itself to call."""
        self._patience = seconds

    def stop(self) -> None:
        self._stopped = True
        self._bell.put(None)

    def _run(self) -> None:
        while True:
            try:
                self._bell.get(timeout=self._patience)
                time.sleep(self._delay)
            except queue.Empty:
                pass
            self._woken, self._patience = False, self._period
            method = self._method()
            if method is None or self._stopped:
                return
            method()
            del method
