"""All published models. They run on an engine of their own, so that no client's program shares their workers."""

import asyncio
import contextlib
import dataclasses
import logging
import sys
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

import anyio.to_thread

from offrun import DeadlineExceeded, Error, NotFound, ResourceExhausted, Unavailable
from offrun.v1 import execution_pb2 as pb

from ..engine.engine import Engine
from ..engine.exchange import Exchange
from ..engine.roles import Role
from ..settings import Settings
from .calls import Form, replace_buffers
from .directory import Directory, Stored, is_name
from .model import Model
from .publishing import publish
from .version import Version

log = logging.getLogger("offrun")


# Scanning, unlike a file watch, also sees what another machine writes to a shared volume.
_SCAN_SECONDS = 1.0
_MAX_FORMS, _MAX_FORM_BYTES = 4096, 16 << 10


class Models:
    """It adds its requests to `front`, the engine that callers reach."""

    def __init__(self, front: Engine, settings: Settings) -> None:
        # What is in the directory is the operator's, or passed the front engine's checks before it was published.
        trusted = dataclasses.replace(settings.runtimes, allow_native_code=True)
        # A model that some inputs crash gets a worker to itself. To refuse it would let one caller stop it for all.
        limits = dataclasses.replace(settings.limits, max_crashes=sys.maxsize)
        self.engine = Engine(trusted, limits, front.pacer)
        self.engine.supervisor.crash_listeners.append(self._on_crash)
        self.ready_listeners: list[Callable[[], object]] = []
        self._front = front
        front.supervisors.append(self.engine.supervisor)
        self._directory = Directory(settings.models)
        self._models: dict[str, Model] = {}
        self._forms: dict[bytes, tuple[Version, Form]] = {}
        self._unchecked: Counter[str] = Counter()  # By model: calls that wait for it to load, or to compile.
        self._started = False
        self._problem = ""  # Why the directory cannot be read.
        self._tasks: set[asyncio.Task[Any]] = set()
        front.add_handlers(Role.CALL, {"infer": self._infer, "model": self._describe, "list_models": self._list})
        front.add_handlers(Role.PUBLISH, {"publish": self._publish, "unpublish": self._unpublish})
        front.on_refusal = self._count_refused_request
        self._spawn(self._watch())

    @property
    def ready(self) -> bool:
        """What was there at the start has loaded or failed, and nothing is recovering from a crash."""
        return self._started and all(version.warm for version in self.loaded())

    def is_ready(self, name: str, number: int = 0) -> bool:
        model = self._models.get(name)
        version = model and model.serving(number)
        return bool(version and version.warm)

    def loaded(self) -> Iterator[Version]:
        return (version for model in self._models.values() for version in model.loaded.values())

    def errors(self) -> dict[str, Counter[str]]:
        """By model and reason, the calls that reached no version."""
        return {name: model.errors for name, model in self._models.items() if model.stored or model.problem}

    def count_refusal(self, name: str, number: int | None, reason: str) -> None:
        """For a call that never got this far. None is a version that cannot exist."""
        model = self._models.get(name)
        if version := model and number is not None and model.serving(number):
            version.stats.errors[reason] += 1
        else:
            self._count_error(name, reason)

    def describe_all(self) -> list[pb.ModelInfo]:
        return [info for name in sorted(self._models) for info in self._models[name].describe()]

    async def version(self, name: str, number: int = 0) -> Version:
        """It waits for one that is loading, and loads an older one."""
        model = self._models.get(name)
        version = model and model.ask_for(number)
        # A task of its own, so that a caller who gives up does not cut a load short.
        return version or await asyncio.shield(self._spawn(self._find(name, number)))

    async def load(self, name: str) -> None:
        """Read the model's files again now, even if they look the same, and undo `unload`."""
        model = await self._existing(name)
        model.enabled = True
        await asyncio.shield(self._spawn(model.sync(reload=True)))
        if failure := model.failure(max(model.stored, default=0)):
            raise Unavailable(failure)
        await self.version(name)

    def unload(self, name: str) -> None:
        if name not in self._models:
            raise self._no_such_model(name)
        self._models[name].unload()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self.engine.close()

    def _infer(self, exchange: Exchange) -> Coroutine[Any, Any, None] | None:
        known = self._forms.get(exchange.request.infer.SerializeToString())
        if known is None or known[1].needs_bytes > len(exchange.attachment):
            return self._check_and_infer(exchange)
        known[0].scheduler.add(exchange, known[1])
        return None

    async def _check_and_infer(self, exchange: Exchange) -> None:
        name, limits = exchange.request.infer.model, self.engine.context.limits
        if self._unchecked[name] >= limits.max_queued_calls:
            self._count_error(name, ResourceExhausted.reason)
            raise limits.refusal("max_queued_calls", f"{self._unchecked[name]} calls are waiting for the model")
        self._unchecked[name] += 1
        try:
            version, form = await self._check(exchange)
        finally:
            self._unchecked[name] -= 1
            if not self._unchecked[name]:
                del self._unchecked[name]
        version.scheduler.add(exchange, form)

    async def _check(self, exchange: Exchange) -> tuple[Version, Form]:
        request = exchange.request.infer
        if any(value.buffer for value in request.inputs):
            await replace_buffers(self._front, exchange)
        while True:
            try:
                forms, version = self._forms, await self.version(request.model, request.version)
            except Error as error:
                self._count_error(request.model, _reason(exchange, error))
                raise
            try:
                form = await version.check(exchange)
            except Error as error:
                if not version.retired:
                    version.stats.errors[_reason(exchange, error)] += 1
                    raise
            if not version.retired:
                break
        # If any version has changed meanwhile, `forms` is no longer the table in use.
        if len(key := request.SerializeToString()) <= _MAX_FORM_BYTES:
            if len(forms) >= _MAX_FORMS:
                del forms[next(iter(forms))]
            forms[key] = version, form
        return version, form

    def _count_refused_request(self, request: pb.Request, reason: str) -> None:
        if request.HasField("infer"):
            self.count_refusal(request.infer.model, request.infer.version, reason)

    def _count_error(self, name: str, reason: str) -> None:
        if model := self._models.get(name):  # Or callers could make up any number of series.
            model.errors[reason] += 1

    async def _describe(self, exchange: Exchange) -> None:
        request = exchange.request.model
        exchange.answer(pb.Response(model=(await self.version(request.name, request.version)).describe()))

    async def _list(self, exchange: Exchange) -> None:
        await self._scan()
        exchange.answer(pb.Response(models=pb.ModelsResponse(models=self.describe_all())))

    def _publish(self, exchange: Exchange) -> Coroutine[Any, Any, None]:
        return publish(exchange, self._directory, self.engine, self._model)

    async def _unpublish(self, exchange: Exchange) -> None:
        request = exchange.request.unpublish
        await anyio.to_thread.run_sync(self._directory.remove, request.name, request.version)
        await self._model(request.name).sync()
        exchange.answer(pb.Response())

    async def _find(self, name: str, number: int) -> Version:
        return await (await self._existing(name)).find(number)

    async def _existing(self, name: str) -> Model:
        """Another server may have published it since the last scan."""
        known = self._models.get(name)
        if not (known and known.stored):
            stored = await anyio.to_thread.run_sync(self._directory.versions, name) if is_name(name) else {}
            if not stored and not (known and known.problem):
                raise self._no_such_model(name)
        return self._model(name)

    def _no_such_model(self, name: str) -> NotFound:
        names = sorted(name for name, model in self._models.items() if model.stored)
        return NotFound(f"there is no model {name[:220]!r}; this server has {names[:20] or 'none'}")

    def _model(self, name: str) -> Model:
        if name not in self._models:
            self._models[name] = Model(name, self._directory, self.engine, self._on_change)
        return self._models[name]

    async def _start(self, syncs: list[asyncio.Task[None]]) -> None:
        await asyncio.gather(*syncs)
        self._started = True
        self._on_change()

    async def _watch(self) -> None:
        self._spawn(self._start(await self._scan()))
        took = 0.0
        while True:
            await asyncio.sleep(max(_SCAN_SECONDS, 50 * min(took, 0.2)))
            started = time.monotonic()
            await self._scan()
            took = time.monotonic() - started

    async def _scan(self) -> list[asyncio.Task[None]]:
        """Start to bring each model that has changed in line with its files."""
        known = {name: dict(model.stored) for name, model in self._models.items()}
        try:
            found, unusable = await anyio.to_thread.run_sync(self._read_directory, known)
        except OSError as error:
            if str(error) != self._problem:
                log.error("cannot read the model directory: %s", error)
            self._problem = str(error)
            return []
        self._problem, syncs = "", []
        for name, stored in found.items():
            model = self._model(name)
            if stored is not None:
                model.give_up_if_gone(stored)
            if not model.lock.locked() and (
                stored is None or name in unusable or model.problem or model.is_stale(stored)
            ):
                syncs.append(self._spawn(model.sync()))
        return syncs

    def _read_directory(
        self, known: dict[str, dict[int, Stored]]
    ) -> tuple[dict[str, dict[int, Stored] | None], set[str]]:
        """Each name's versions, or None if they cannot be read; and the names that have files but no version."""
        found: dict[str, dict[int, Stored] | None] = dict.fromkeys(known.keys() | self._directory.names())
        for name in found:
            with contextlib.suppress(Error):  # The model finds this out for itself, and says so.
                found[name] = self._directory.versions(name, known.get(name, {}))
        return found, {name for name, stored in found.items() if stored == {} and self._directory.why_empty(name)}

    def _on_crash(self, runtime: str) -> None:
        for version in self.loaded():
            if version.runtime == runtime and version.warm:
                version.warm = False
                self._spawn(version.recover()).add_done_callback(lambda _: self._on_change())
        self._on_change()

    def _on_change(self) -> None:
        self._forms = {}
        for listener in self.ready_listeners:
            listener()

    def _spawn[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _reason(exchange: Exchange, error: Error) -> str:
    """A caller who stopped waiting never sees the error."""
    return DeadlineExceeded.reason if exchange.abandoned else error.reason
