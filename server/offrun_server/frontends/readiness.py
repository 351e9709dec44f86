"""What the readiness probes answer."""

import asyncio
from collections.abc import Callable

from ..engine.engine import Engine
from ..models.models import Models


class Readiness:
    def __init__(self, engine: Engine, models: Models) -> None:
        self._engine, self._models = engine, models
        self._dropped = False
        self.listeners: list[Callable[[], object]] = []  # Called when `ready` may have changed.
        self._recheck: asyncio.TimerHandle | None = None
        models.ready_listeners.append(self._tell)
        engine.supervisor.crash_listeners.append(lambda runtime: self._follow_restart())

    @property
    def stopping(self) -> bool:
        return self._dropped or self._engine.draining

    @property
    def ready(self) -> bool:
        """For published models. A crash of some client's own program is no reason to take their calls away."""
        return self._models.ready and not self.stopping

    @property
    def ready_for_programs(self) -> bool:
        return self.ready and self._engine.supervisor.ready

    def drop(self) -> None:
        """For good. Calls are still served, so that a proxy has time to notice."""
        self._dropped = True
        self._tell()

    def _follow_restart(self) -> None:
        self._tell()
        if self._recheck is not None:
            self._recheck.cancel()
        if not self._engine.supervisor.ready and not self.stopping:
            self._recheck = asyncio.get_running_loop().call_later(0.05, self._follow_restart)

    def _tell(self) -> None:
        for listener in self.listeners:
            listener()
