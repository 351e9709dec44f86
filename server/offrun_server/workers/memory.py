"""Keeps the server's processes, taken together, within --max-memory-bytes."""

import asyncio
import os
import weakref
from typing import TYPE_CHECKING

from offrun import ResourceExhausted, _platform
from offrun._limits import Limits
from offrun._wire.regions import Region

if TYPE_CHECKING:
    from .process import Worker

# A runtime aborts if a small allocation fails, so a worker may always have this much more.
_LEAST_ROOM = 64 << 20


class Memory:
    """There are three defences, and each costs more than the one before.

    A request of known size is refused. A worker may map only what is left, so that a large allocation fails and
    the worker lives. If the total passes the limit all the same, the process that grows fastest is killed.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits, self._loop = limits, asyncio.get_running_loop()
        self._resident: dict[Worker, int] = {}
        self._private = self._shared = 0

    def add(self, worker: Worker) -> None:
        self._resident[worker] = 0

    def remove(self, worker: Worker) -> None:
        del self._resident[worker]
        self._measure()

    def check(self, size: int, what: str) -> None:
        limit = self._limits.max_memory_bytes
        # Last time's figure will do for a request that is far from mattering.
        if size > limit // 32 or self._private + self._shared + size > limit:
            self._measure()
            used = self._private + self._shared
            if used + size > limit and size:
                problem = f"{what} needs {size} bytes of memory, and {used} are in use"
                raise self._limits.refusal("max_memory_bytes", problem)

    def count(self, region: Region, size: int) -> None:
        """Shared memory is in no one process's figure, and an upload's is taken before it is filled."""
        self._shared += size
        weakref.finalize(region, self._discount, size).atexit = False

    def enforce(self) -> None:
        limits, before = self._limits, self._resident.copy()
        self._measure()
        for worker, resident in list(self._resident.items()):
            if worker.role == "compiler" and resident > limits.max_compile_bytes:
                error = limits.refusal("max_compile_bytes", f"it took {resident} bytes of memory")
                worker.stop(f"was stopped: {error}", ResourceExhausted)

        growth = {worker: resident - before[worker] for worker, resident in self._resident.items()}
        if self._private <= limits.max_memory_bytes or max(growth.values(), default=0) < 1 << 20:
            return
        greediest = max(growth, key=growth.__getitem__)
        fate = f"was stopped: {limits.refusal('max_memory_bytes', f'{self._private} bytes of memory were in use')}"
        if greediest.role == "compiler":
            greediest.stop(fate, ResourceExhausted)
        elif self._private > limits.max_memory_bytes * 1.1:  # This loses clients' data, so it comes last.
            greediest.stop(fate, crash=True)

    def _discount(self, size: int) -> None:
        self._shared -= size
        if size > self._limits.max_memory_bytes // 32 and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._measure)  # The workers may have the room now.

    def _measure(self) -> None:
        sizes = {worker: _platform.private_memory(worker.pid) for worker in self._resident}
        self._resident = {worker: resident for worker, (resident, _) in sizes.items()}
        self._private = _platform.private_memory(os.getpid())[0] + sum(self._resident.values())
        room = max(self._limits.max_memory_bytes - self._private - self._shared, _LEAST_ROOM)
        for worker, (_, mapped) in sizes.items():
            # Added to what it has mapped, since thread stacks and the like are mapped and never used.
            if worker.role == "worker" and worker.started and mapped:
                _platform.limit_private_memory(worker.pid, mapped + room)
