"""Starts workers and compilers when they are first needed, and again after they die."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable

from offrun import Error, Unsupported, _platform
from offrun._wire.messages import Attachment
from offrun.v1 import execution_pb2 as pb

from ..runtimes.interface import Provider, RuntimeSettings, find_providers
from . import tasks_pb2
from .pacing import Pacer
from .process import Worker

_COMPILER_IDLE_SECONDS = 60


class Supervisor:
    def __init__(self, settings: RuntimeSettings, pacer: Pacer) -> None:
        self.providers = find_providers(settings)
        self.installed = [name for name, provider in self.providers.items() if provider.installed]
        self.compiles = self.cache_hits = 0
        self.restarts: Counter[str] = Counter()
        self.crash_listeners: list[Callable[[str], None]] = []
        self._settings, self._pacer = settings, pacer
        self._workers: dict[str, Worker] = {}
        self._described: dict[str, pb.RuntimeInfo] = {}
        self._compilers: set[Worker] = set()
        self._idle_compilers: defaultdict[str, dict[Worker, asyncio.TimerHandle]] = defaultdict(dict)
        self._compile_slots = asyncio.Semaphore(min(max(_platform.usable_cores(), 2), 8))

    @property
    def bytes_in_use(self) -> int:
        return sum(worker.bytes_in_use for worker in self._workers.values() if worker.alive)

    def provider(self, name: str) -> Provider:
        if name not in self.installed:
            why = "is not on this server"
            if provider := self.providers.get(name):
                why = f"needs {provider.requirement}"
            raise Unsupported(f"runtime {name!r} {why}; this server has {self.installed}")
        return self.providers[name]

    def worker(self, runtime: str) -> Worker:
        worker = self._workers.get(runtime)
        if worker is None or not worker.alive:
            worker = self._workers[runtime] = Worker("worker", runtime, self._settings, self._pacer)
            worker.on_crash = self._on_crash
        return worker

    def _on_crash(self, worker: Worker) -> None:
        self.restarts[worker.runtime] += 1
        for listener in self.crash_listeners:
            listener(worker.runtime)

    async def describe(self, runtime: str) -> pb.RuntimeInfo:
        if runtime not in self._described:
            info = (await self.worker(runtime).ask(tasks_pb2.Task(describe=pb.Empty())))[0].runtime
            info.name = runtime
            info.formats.extend(format.name for format in self.providers[runtime].formats)
            self._described[runtime] = info
        return self._described[runtime]

    async def find_device(self, device: str, runtime: str = "") -> tuple[str, str]:
        """The first runtime that has the device, and the device's full name. "" is the runtime's best."""
        wanted = "cpu" if device == "cpu:0" else device if ":" in device or device in ("", "cpu") else f"{device}:0"
        present: dict[str, None] = {}
        for name in [self.provider(runtime).name] if runtime else self.installed:
            try:
                devices = (await self.describe(name)).devices
            except Error:
                if runtime or not device:
                    raise
                continue
            if not wanted or wanted in devices:
                return name, wanted or devices[0]
            present.update(dict.fromkeys(devices))
        where = f"runtime {runtime!r}" if runtime else "this server"
        raise Unsupported(f"there is no device {device!r}; {where} has {list(present)}")

    async def build(
        self, runtime: str, build: tasks_pb2.Build, source: Attachment
    ) -> tuple[tasks_pb2.Built, Attachment]:
        """A compiler takes one program at a time, so a program that kills it costs nobody else anything."""
        async with self._compile_slots:
            compiler = self._take_compiler(runtime)
            try:
                result, artifact = await compiler.ask(tasks_pb2.Task(build=build), source)
            finally:
                timer = asyncio.get_running_loop().call_later(_COMPILER_IDLE_SECONDS, self._retire, compiler)
                self._idle_compilers[runtime][compiler] = timer
        self.cache_hits += result.cache_hit
        self.compiles += not result.cache_hit and not result.built.needs_shapes
        return result.built, artifact

    def _take_compiler(self, runtime: str) -> Worker:
        idle = self._idle_compilers[runtime]
        while idle:
            compiler, timer = idle.popitem()
            timer.cancel()
            if compiler.alive:
                return compiler
            self._compilers.discard(compiler)
        compiler = Worker("compiler", runtime, self._settings, self._pacer)
        self._compilers.add(compiler)
        return compiler

    def _retire(self, compiler: Worker) -> None:
        self._idle_compilers[compiler.runtime].pop(compiler, None)
        self._compilers.discard(compiler)
        compiler.stop()

    def stop(self) -> None:
        self.installed = []
        for worker in [*self._workers.values(), *self._compilers]:
            worker.stop()
