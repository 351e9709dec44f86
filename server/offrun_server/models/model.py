"""One model: which of its stored versions are loaded, and which takes the calls that name none."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable

import anyio.to_thread

from offrun import Error, NotFound, Unavailable, WorkerCrashed
from offrun.v1 import execution_pb2 as pb

from ..engine.engine import Engine
from .config import Config
from .contents import read_config
from .directory import Directory, Stored
from .version import Version

log = logging.getLogger("offrun")

# Files that changed within `_FRESH_SECONDS` may still be being copied, and must first stay the same for a moment.
_FRESH_SECONDS, _SETTLE_SECONDS = 2.0, 0.2
# An older version that somebody asked for stays loaded this long after its last call.
_IDLE_SECONDS = 600


class Model:
    """`on_change` is called whenever a call might now go to another version."""

    def __init__(self, name: str, directory: Directory, engine: Engine, on_change: Callable[[], None]) -> None:
        self.name = name
        self.stored: dict[int, Stored] = {}
        self.loaded: dict[int, Version] = {}
        self.current: Version | None = None
        self.problem = ""  # Why the folder cannot be read, or holds no version.
        self.errors: Counter[str] = Counter()  # By reason: calls that reached no version.
        self.enabled = True
        self.lock = asyncio.Lock()
        self._directory, self._engine, self._on_change = directory, engine, on_change
        self._tried: dict[int, Stored] = {}  # The files from which each version was loaded, or failed to be.
        self._failures: dict[int, str] = {}
        self._loading = 0
        self._attempt = anyio.CancelScope()
        self._asked_for: set[int] = set()
        self._has_policy = False
        self._policy_problem = ""

    async def find(self, number: int) -> Version:
        """Wait for it to load. 0 is the current one."""
        async with self.lock:
            if self.serving(number) is None:
                await self._sync()
                if number in self.stored and not self._has_policy:
                    await self._ensure(number)
            if (version := self.ask_for(number)) is None:
                raise self._why_not(number)
            return version

    def serving(self, number: int) -> Version | None:
        return self.loaded.get(number) if number else self.current

    def ask_for(self, number: int) -> Version | None:
        """`serving` for a caller, who keeps an older version loaded by it."""
        if number in self.loaded:
            self._asked_for.add(number)
        return self.serving(number)

    def _why_not(self, number: int) -> Error:
        if not self.stored:
            return NotFound(f"there is no model {self.name!r}" + (f": {self.problem}" if self.problem else ""))
        if number and number not in self.stored:
            return NotFound(f"model {self.name!r} has no version {number}; it has {sorted(self.stored)}")
        if not self.enabled:
            return Unavailable(f"model {self.name!r} was unloaded; load it again")
        if failure := self.failure(number or max(self._failures, default=0)):
            return Unavailable(failure)
        unserved = f"the version_policy of model {self.name!r} does not serve {number or 'any version'}"
        return NotFound(self._policy_problem or unserved)

    def failure(self, number: int) -> str | None:
        reason = self._failures.get(number)
        return reason and f"model {self.name!r} version {number} failed to load: {reason}"

    async def sync(self, reload: bool = False) -> None:
        async with self.lock:
            if reload:
                self._tried = {}
            await self._sync()

    def is_stale(self, stored: dict[int, Stored]) -> bool:
        return stored != self.stored or any(map(self._is_idle, self._asked_for))

    def give_up_if_gone(self, stored: dict[int, Stored]) -> None:
        """A load may never end, and nothing else can happen to the model until it does."""
        if self._loading and self._loading not in stored:
            self._attempt.cancel()

    def adopt(self, version: Version, number: int, stored: Stored) -> None:
        version.number = number
        if replaced := self.loaded.get(number):
            replaced.retire()
            self.current = version if self.current is replaced else self.current
        self.loaded[number], self._tried[number] = version, stored
        self._failures.pop(number, None)
        self._on_change()
        log.info("model %r version %d is ready on %s, %s", self.name, number, version.runtime, version.device)

    def unload(self) -> None:
        self.enabled = False
        self._keep_only([])

    async def _sync(self) -> None:
        while True:
            with anyio.CancelScope() as self._attempt:
                return await self._follow_files()

    async def _follow_files(self) -> None:
        try:
            self.stored = await self._settled_versions()
        except Error as error:
            self.problem = _logged_once(str(error), self.problem)
            return
        problem = "" if self.stored else await anyio.to_thread.run_sync(self._directory.why_empty, self.name)
        self.problem = _logged_once(problem, self.problem)
        pinned: frozenset[int] | None = None
        serving: list[int] = []
        newest = 0  # How many the version_policy serves, if there is one.
        for number in sorted(self.stored, reverse=True):
            config = await self._ensure(number)
            if number in self.loaded:
                serving.append(number)
                config = self.loaded[number].config
            if config is not None:  # One that failed earlier has none, and leaves the policy as it is.
                newest = (config.triton and config.triton.serve_newest) or 0
                pinned = config.triton.specific if config.triton else None
            if len(serving) >= (newest or 1):
                break
        self._has_policy = newest > 0
        for number in sorted(self._asked_for):  # They follow their files as the newest does.
            if number in self.stored and not self._has_policy and not self._is_idle(number):
                await self._ensure(number)
        problem = ""
        if pinned and pinned.isdisjoint(self.stored):
            problem = (
                f"the version_policy of model {self.name!r} names {sorted(pinned)}, but it has {sorted(self.stored)}"
            )
        self._policy_problem = _logged_once(problem, self._policy_problem)
        self._keep_only([number for number in serving if number in self.loaded])  # `unload` waits for no lock.

    async def _settled_versions(self) -> dict[int, Stored]:
        stored = await anyio.to_thread.run_sync(self._directory.versions, self.name, self.stored)
        while any(
            each not in (self._tried.get(number), self.stored.get(number)) and each.age < _FRESH_SECONDS
            for number, each in stored.items()
        ):
            await asyncio.sleep(_SETTLE_SECONDS)
            before, stored = stored, await anyio.to_thread.run_sync(self._directory.versions, self.name, stored)
            if before == stored:
                break
        return stored

    async def _ensure(self, number: int) -> Config | None:
        """Load it, unless these files have been tried. If that fails, whatever was serving goes on."""
        if self._tried.get(number) == self.stored[number] or not self.enabled:
            return None
        stored = self.stored[number]._replace(stamp={})  # Reading fills it.
        self._loading, config = number, None
        try:
            config = await anyio.to_thread.run_sync(read_config, self.name, stored)
            if config.triton and config.triton.specific is not None and number not in config.triton.specific:
                self._drop(number)
            else:
                version = await self._load(stored, config)
                if self.enabled:
                    self.adopt(version, number, stored)
                else:
                    version.retire()
        except Exception as error:  # Whatever these files cause, it is this version's failure and nothing more.
            reason = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            self._tried[number], self._failures[number] = stored, self._directory.without_paths(reason)
            log.error("%s", self.failure(number))
        finally:
            self._loading = 0
        self.stored[number] = stored
        return config

    async def _load(self, stored: Stored, config: Config) -> Version:
        try:
            return await Version.load(self._engine, self.name, stored, config)
        except WorkerCrashed:  # Another model in the same worker may be to blame.
            return await Version.load(self._engine, self.name, stored, config)

    def _is_idle(self, number: int) -> bool:
        version = self.loaded.get(number)
        return version is None or time.time() - max(version.stats.last_call, version.loaded_at) > _IDLE_SECONDS

    def _keep_only(self, serving: list[int]) -> None:
        before, self.current = self.current, self.loaded[serving[0]] if serving else None
        still_allowed = self.stored if self.enabled and not self._has_policy else ()
        self._asked_for = {
            number for number in self._asked_for if not self._is_idle(number) and number in still_allowed
        }
        for number in {*self.loaded, *self._failures} - {*serving, *self._asked_for}:
            # A failure stands only for as long as the files that caused it.
            if number in self.loaded or number not in self.stored or self.stored[number] != self._tried.get(number):
                self._drop(number)
        if self.current is not before:
            self._on_change()

    def _drop(self, number: int) -> None:
        self._tried.pop(number, None)
        self._failures.pop(number, None)
        if version := self.loaded.pop(number, None):
            self.current = None if self.current is version else self.current
            version.retire()
            self._on_change()
            log.info("model %r version %d is unloaded", self.name, number)

    def describe(self) -> list[pb.ModelInfo]:
        problem = self._policy_problem if self.stored else self.problem
        described = [pb.ModelInfo(name=self.name, state="failed", reason=problem)] if problem else []
        for number in sorted(self.stored):
            failure = self._failures.get(number, "")
            if number in self.loaded:
                info = self.loaded[number].describe()
                info.reason = f"its changed files failed to load: {failure}" if failure else info.reason
            else:
                state = "loading" if number == self._loading else "failed" if failure else "stored"
                reason = failure if self.enabled else "unloaded"
                info = pb.ModelInfo(name=self.name, version=number, state=state, reason=reason)
            described.append(info)
        return described


def _logged_once(problem: str, before: str) -> str:
    if problem and problem != before:
        log.error("%s", problem)
    return problem
