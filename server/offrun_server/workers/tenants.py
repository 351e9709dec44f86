"""Whose work is whose, so that one client's flood slows only that client."""

from collections import deque
from collections.abc import Callable
from typing import Protocol


class Tenant:
    """What the workers know of a lease."""

    def __init__(self) -> None:
        self.unread_streams = 0  # While any stream is behind with its answers, queued work waits.
        self.compiles = self.cache_hits = 0


class Requester(Protocol):
    """Whoever waits for a task."""

    @property
    def abandoned(self) -> bool: ...

    @property
    def tenant(self) -> Tenant | None: ...


class FairQueue[T]:
    """A line for each tenant. The lines take turns."""

    def __init__(self) -> None:
        self.lines: dict[Tenant | None, deque[T]] = {}

    def add(self, tenant: Tenant | None, item: T) -> None:
        self.lines.setdefault(tenant, deque()).append(item)

    def take(self, may_go: Callable[[Tenant | None], bool] | None = None) -> T | None:
        for tenant, line in self.lines.items():
            if (tenant is None or not tenant.unread_streams) and (may_go is None or may_go(tenant)):
                item = line.popleft()
                del self.lines[tenant]
                if line:
                    self.lines[tenant] = line
                return item
        return None

    def remove(self, unwanted: Callable[[T], bool]) -> list[T]:
        removed: list[T] = []
        lines, self.lines = self.lines, {}
        for tenant, line in lines.items():
            kept: deque[T] = deque()
            for item in line:
                (removed if unwanted(item) else kept).append(item)
            if kept:
                self.lines[tenant] = kept
        return removed
