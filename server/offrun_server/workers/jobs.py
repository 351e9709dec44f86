"""A task on its way through a worker."""

import dataclasses
from collections.abc import Callable

from offrun import Error
from offrun._errors import error_to_proto
from offrun._wire.messages import Attachment, Parcel
from offrun._wire.pipes import LoopPipe

from . import tasks_pb2
from .tenants import Requester, Tenant

type OnDone = Callable[[tasks_pb2.Result, Attachment], None]


@dataclasses.dataclass(slots=True, eq=False)
class Job:
    """The times are noted by the periodic check, so that a short job never reads the clock."""

    task: bytes
    attachment: Attachment  # Held until the worker has answered, so that nobody else gets the region.
    on_done: OnDone
    requester: Requester | None
    must_run: bool
    thread: Thread | None = None
    running_since: float | None = None
    abandoned_since: float | None = None
    stuck_since: float | None = None
    overran: bool = False

    @property
    def tenant(self) -> Tenant | None:
        return None if self.requester is None else self.requester.tenant

    @property
    def abandoned(self) -> bool:
        return self.overran or (self.requester is not None and self.requester.abandoned)

    @property
    def needless(self) -> bool:
        return not self.must_run and self.abandoned

    @property
    def program(self) -> int:
        """The program that it runs or loads, or 0."""
        task = tasks_pb2.Task.FromString(self.task)
        return tasks_pb2.Run.FromString(task.run).program or task.load.program

    def age(self, now: float) -> tuple[float, float]:
        """For how long it has been seen running, and for how long abandoned."""
        self.running_since = self.running_since or now
        self.abandoned_since = (self.abandoned_since or now) if self.abandoned else None
        return now - self.running_since, now - (self.abandoned_since or now)

    def fail(self, error: Error) -> None:
        self.on_done(tasks_pb2.Result(error=error_to_proto(error)), b"")


class Thread:
    """The link to one of a worker's threads."""

    def __init__(self, pipe: LoopPipe) -> None:
        self.pipe = pipe
        self.outbox: list[Parcel] = []
        self.load = 0  # The jobs that it has been given, and has not answered.
