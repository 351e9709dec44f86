"""Compiler processes. Each takes one program at a time, so killing one costs nobody else anything."""

import asyncio
import contextlib
import weakref
from collections import defaultdict
from collections.abc import AsyncIterator, Callable

from offrun import DeadlineExceeded, ResourceExhausted, _platform
from offrun._limits import Limits
from offrun._wire.messages import Attachment

from . import tasks_pb2
from .crashes import Crashes
from .process import NEVER_STARTED, Worker
from .tenants import Requester, Tenant

_IDLE_SECONDS = 60
# A compile that takes longer than this stops holding up other tenants'.
_LONG_SECONDS = 2
# Time for a caller whose deadline has passed to ask again, and so keep the work that has been done.
_GRACE_SECONDS = 1


class Compilers:
    def __init__(self, start: Callable[[str], Worker], limits: Limits, crashes: Crashes) -> None:
        self._start, self._limits, self._crashes = start, limits, crashes
        self._busy: set[Worker] = set()
        self._idle: defaultdict[str, dict[Worker, asyncio.TimerHandle]] = defaultdict(dict)
        self._width = min(max(_platform.usable_cores(), 2), 8)
        self._own_slots: weakref.WeakKeyDictionary[Tenant, asyncio.Semaphore] = weakref.WeakKeyDictionary()
        self._short_slots, self._all_slots = asyncio.Semaphore(self._width), asyncio.Semaphore(4 * self._width)

    async def build(
        self, runtime: str, build: tasks_pb2.Build, source: Attachment, requester: Requester
    ) -> tuple[tasks_pb2.Result, Attachment]:
        key = repr((build.digest, build.platform, build.export.format, [list(shape.sizes) for shape in build.shapes]))
        self._crashes.is_suspect(key)
        async with self._slot(requester.tenant):
            if requester.abandoned:
                raise DeadlineExceeded(NEVER_STARTED)
            compiler = self._take(runtime)
            try:
                return await compiler.ask(tasks_pb2.Task(build=build), source, requester=requester)
            finally:
                self._busy.discard(compiler)
                if compiler.alive:
                    timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire, compiler)
                    self._idle[runtime][compiler] = timer
                elif compiler.status:
                    self._crashes.note(compiler.status, [key])

    def check(self, now: float) -> bool:
        for compiler in list(self._busy):
            for job in list(compiler.jobs.values()):
                running, abandoned = job.age(now)
                if running > self._limits.max_compile_seconds:
                    error = self._limits.refusal("max_compile_seconds", f"it was still running after {running:.1f} s")
                    compiler.stop(f"was stopped: {error}", ResourceExhausted)
                elif abandoned > _GRACE_SECONDS:
                    compiler.stop("was stopped, as nobody was waiting for it", DeadlineExceeded)
        return bool(self._busy)

    def stop(self) -> None:
        for compiler in [*self._busy, *(compiler for idle in self._idle.values() for compiler in idle)]:
            compiler.stop()

    @contextlib.asynccontextmanager
    async def _slot(self, tenant: Tenant | None) -> AsyncIterator[None]:
        own = asyncio.Semaphore(self._width)
        async with (
            own if tenant is None else self._own_slots.setdefault(tenant, own),
            self._all_slots,
            contextlib.AsyncExitStack() as stack,
        ):
            short = stack.enter_context(contextlib.ExitStack())
            await self._short_slots.acquire()
            short.callback(self._short_slots.release)
            stack.callback(asyncio.get_running_loop().call_later(_LONG_SECONDS, short.close).cancel)
            yield

    def _take(self, runtime: str) -> Worker:
        idle, compiler = self._idle[runtime], None
        while idle and (compiler is None or not compiler.alive):
            compiler, timer = idle.popitem()
            timer.cancel()
        if compiler is None or not compiler.alive:
            compiler = self._start(runtime)
        self._busy.add(compiler)
        compiler.used = False  # So that its next task wakes the watch.
        return compiler

    def _retire(self, compiler: Worker) -> None:
        self._idle[compiler.runtime].pop(compiler, None)
        compiler.stop()
