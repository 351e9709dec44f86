"""Starts workers and compilers when they are first needed, and again after they die."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable

from offrun import Error, Unavailable, Unsupported
from offrun._limits import Limits
from offrun._wire.messages import Attachment
from offrun.v1 import execution_pb2 as pb

from ..runtimes.interface import Provider, RuntimeSettings, find_providers
from . import tasks_pb2
from .compilers import Compilers
from .crashes import Crashes
from .crew import Crew
from .pacing import Pacer
from .process import Worker
from .tenants import Requester, Tenant
from .watch import Watch


class Supervisor:
    def __init__(self, settings: RuntimeSettings, limits: Limits, pacer: Pacer) -> None:
        self.providers = find_providers(settings)
        self.installed = [name for name, provider in self.providers.items() if provider.installed]
        self.compiles = self.cache_hits = 0
        # Each is called with the runtime's name when one of its workers dies unasked.
        self.crash_listeners: list[Callable[[str], None]] = []
        self.restarts: Counter[str] = Counter()
        self._settings = dataclasses.replace(settings, max_program_nesting=limits.max_program_nesting)
        self._watch = Watch.of(pacer, limits)
        self.memory, self.heap = self._watch.memory, self._watch.heap
        self._crashes = Crashes(limits)
        self._compilers = Compilers(functools.partial(self._start, "compiler"), limits, self._crashes)
        self._crews = {name: Crew(functools.partial(self._start, "worker", name), limits) for name in self.installed}
        self._described: dict[str, pb.RuntimeInfo] = {}
        self._watch.checks += [self._compilers.check, *(crew.check for crew in self._crews.values())]

    @property
    def ready(self) -> bool:
        """False from a worker's crash until its replacement answers."""
        return all(crew.ready for crew in self._crews.values())

    @property
    def bytes_in_use(self) -> int:
        return sum(worker.bytes_in_use for worker in self._workers())

    def bytes_held_by(self, tenant: Tenant) -> int:
        return sum(worker.bytes_held[tenant] for worker in self._workers())

    def provider(self, name: str) -> Provider:
        if name not in self.installed:
            why = "is not on this server"
            if provider := self.providers.get(name):
                why = f"needs {provider.requirement}"
            raise Unsupported(f"runtime {name!r} {why}; this server has {self.installed}")
        return self.providers[name]

    def worker(self, runtime: str, tenant: Tenant | None = None, program: str = "") -> Worker:
        """The one for a tenant's next task. `program` is the digest of what that runs, and may be refused."""
        return self._crews[runtime].worker(tenant, program if self._crashes.is_suspect(program) else "")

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
        self, runtime: str, build: tasks_pb2.Build, source: Attachment, requester: Requester
    ) -> tuple[tasks_pb2.Built, Attachment]:
        result, artifact = await self._compilers.build(runtime, build, source, requester)
        for counts in (self, requester.tenant or Tenant()):
            counts.cache_hits += result.cache_hit
            counts.compiles += not result.cache_hit and not result.built.needs_shapes
        return result.built, artifact

    def stop(self) -> None:
        self.installed = []
        self._compilers.stop()
        for worker in self._workers():
            worker.stop()

    def _workers(self) -> list[Worker]:
        return [worker for crew in self._crews.values() for worker in crew.workers]

    def _start(self, role: str, runtime: str, delay: float = 0) -> Worker:
        if not self.installed:
            raise Unavailable("the server is shutting down")
        return Worker(role, runtime, self._settings, self._watch, self._on_crash, delay)

    def _on_crash(self, worker: Worker) -> None:
        if worker.role != "worker":
            return
        self._crashes.note(worker.status, filter(None, (worker.programs.get(j.program) for j in worker.jobs.values())))
        self.restarts[worker.runtime] += 1
        self._crews[worker.runtime].recover(worker)
        for listener in self.crash_listeners:
            listener(worker.runtime)
