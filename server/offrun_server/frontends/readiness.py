"""The one answer that every readiness probe gives."""

from collections.abc import Callable

from ..engine.engine import Engine
from ..models.models import Models


class Readiness:
    def __init__(self, engine: Engine, models: Models) -> None:
        self._engine, self._models = engine, models
        self._dropped = False
        self.listeners: list[Callable[[], object]] = []  # Called when `ready` may have changed.
        models.ready_listeners.append(self._tell)

    @property
    def stopping(self) -> bool:
        return self._dropped or self._engine.draining

    @property
    def ready(self) -> bool:
        return self._models.ready and not self.stopping

    def drop(self) -> None:
        """For good. Calls are still served, so that a proxy has time to notice."""
        self._dropped = True
        self._tell()

    def _tell(self) -> None:
        for listener in self.listeners:
            listener()
