"""Shares the cores between runs. TVM gives each calling thread a pool of its own, as if no other existed."""

import os
import threading
from collections.abc import Callable

import tvm_ffi

from offrun._platform import usable_cores

from . import callbacks, native

_DEFAULT_AFFINITY = 0


class Cores:
    def __init__(self) -> None:
        self.count = max(1, int(os.environ.setdefault("TVM_NUM_THREADS", str(usable_cores()))))
        # Or every pool would pin its threads to the same cores.
        os.environ.setdefault("TVM_BIND_THREADS", "0")
        # Long enough to bridge two kernels. The default keeps every core busy long after a run has ended.
        os.environ.setdefault("TVM_THREAD_POOL_SPIN_COUNT", "5000")
        self._use_pool = tvm_ffi.get_global_func("runtime.config_threadpool")
        # threading::SetMaxConcurrency(int), the only way to keep a thread from starting a pool.
        self._limit_thread = native.runtime["_ZN3tvm7runtime9threading17SetMaxConcurrencyEi"]
        self._running: set[int] = set()
        self._thread = threading.local()

    def run[T](self, work: Callable[[], T], most: int) -> T:
        """Do `work` with an equal share of the cores: all of them if it is alone, up to `most`."""
        self._running.add(threading.get_ident())
        try:
            share, failures = min(self.count // len(self._running) or 1, most), callbacks.failures
            self._use(share)
            result = work()
            if share > 1 and callbacks.failures != failures:
                # TVM's pool can lose a task's failure in a race. Without the pool, it shows whose it was.
                self._use(1)
                result = work()
            return result
        finally:
            self._running.discard(threading.get_ident())

    def _use(self, share: int) -> None:
        if share != getattr(self._thread, "share", None):  # A new pool guesses at how many of its threads to use.
            self._thread.share = share
            if share == 1:
                self._limit_thread(1)
            else:
                self._use_pool(_DEFAULT_AFFINITY, share)
