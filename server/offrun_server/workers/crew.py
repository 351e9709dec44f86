"""One runtime's workers: which takes a request, when one is replaced, and how soon one follows a crash."""

import logging
import time
from collections.abc import Callable

from offrun._limits import Limits

from .process import Worker
from .tenants import Tenant

log = logging.getLogger("offrun")

# Most cancelled runs end by themselves within this, and are no reason to give up a worker.
_STUCK_SECONDS = 2
_MAX_FORMER, _MAX_ALONE = 4, 4
_ALONE_IDLE_SECONDS = 10
_THREAD_IDLE_SECONDS = 1.5  # Less than the watch lingers.
_DELAYS = (0, 0.25, 0.5, 1, 2, 4, 8)
_HEALTHY_SECONDS = 30


class Crew:
    """There is one `current` worker. Former ones last while leases have data in them, and a suspect has its own."""

    def __init__(self, start: Callable[[float], Worker], limits: Limits) -> None:
        self._start, self._limits = start, limits
        self._current: Worker | None = None
        self._former: list[Worker] = []
        self._alone: dict[str, Worker] = {}
        self._culprits: dict[Worker, set[Tenant | None]] = {}
        self._crashes_in_a_row = 0
        self._down = False

    @property
    def workers(self) -> list[Worker]:
        return [each for each in (self._current, *self._former, *self._alone.values()) if each and each.alive]

    @property
    def ready(self) -> bool:
        return not self._down or (self._current is not None and self._current.alive and self._current.started)

    def worker(self, tenant: Tenant | None = None, suspect: str = "") -> Worker:
        if suspect:
            self._alone = {program: worker for program, worker in self._alone.items() if worker.alive}
            if suspect not in self._alone and len(self._alone) < _MAX_ALONE:
                self._alone[suspect] = self._start(0)
            if suspect in self._alone:
                return self._alone[suspect]
        current = self._current
        if current is not None and current.alive and not current.sound and len(self._former) < _MAX_FORMER:
            if self._stays(tenant, current):
                return current
            self._former.append(current)
            self._current = current = None
        for former in self._former:
            if self._stays(tenant, former):
                return former
        if current is None or not current.alive:
            current = self._current = self._start(0)
        return current

    def recover(self, crashed: Worker) -> None:
        """Start the next worker now, so that readiness returns without a call."""
        if crashed is self._current:
            if crashed.started and time.monotonic() - crashed.born > _HEALTHY_SECONDS:
                self._crashes_in_a_row = 0
            delay = _DELAYS[min(self._crashes_in_a_row, len(_DELAYS) - 1)]
            self._crashes_in_a_row += 1
            self._down = True
            self._current = self._start(delay)
            self._current.send(b"", b"", lambda *_: None, quick=True)

    def check(self, now: float) -> bool:
        """Apply the limits on time, and say whether there is anything left to watch."""
        self._down, self._culprits = not self.ready, {}
        watching = [self._check(worker, now) for worker in self.workers]
        self._former = [worker for worker in self._former if worker.alive]
        return any(watching)

    def _stays(self, tenant: Tenant | None, worker: Worker) -> bool:
        """The lease that abandoned the run moves on, and its data follows as it is used."""
        return worker.alive and tenant in worker.things_held and tenant not in self._culprits.get(worker, ())

    def _check(self, worker: Worker, now: float) -> bool:
        used, worker.used = worker.used, False
        if used or worker.jobs:
            worker.last_used = now
        elif now - worker.last_used > _THREAD_IDLE_SECONDS:
            worker.drop_idle_threads()
        if worker.has_queue:
            worker.tidy_queues(now)
        stuck, has_wanted_jobs = self._check_jobs(worker, now)
        worker.sound = worker.alive and not stuck
        self._culprits[worker] = set(stuck)

        if used or has_wanted_jobs or worker.pins or worker.has_queue:
            return True
        if any(stuck.get(tenant, 0) <= self._limits.max_abandoned_seconds for tenant in list(worker.things_held)):
            return bool(stuck)  # Freeing the data will wake the watch.
        if stuck:
            log.warning("replacing worker %d for runtime %s, which has an abandoned run", worker.pid, worker.runtime)
            worker.replaced = True
            worker.stop("was replaced to end a run that had been abandoned")
        elif worker in self._former or (worker is not self._current and now - worker.last_used > _ALONE_IDLE_SECONDS):
            worker.stop()
        return worker.alive and worker is not self._current

    def _check_jobs(self, worker: Worker, now: float) -> tuple[dict[Tenant | None, float], bool]:
        """For how long each lease has had the worker stuck, and whether there are other jobs."""
        stuck: dict[Tenant | None, float] = {}
        others = not worker.started
        for job in list(worker.jobs.values()) if worker.started else ():
            running, abandoned = job.age(now)
            if running > self._limits.max_run_seconds and not job.overran:
                error = self._limits.refusal("max_run_seconds", f"the run was still going after {running:.1f} s")
                worker.give_up_on(job, error)
            # A program that is known to take long, and then to finish, gets the time that it needs.
            if abandoned > _STUCK_SECONDS and job.program and running > 2 * worker.longest_runs.get(job.program, 0):
                job.stuck_since = job.stuck_since or now
                stuck[job.tenant] = max(now - job.stuck_since, stuck.get(job.tenant, 0))
            else:
                others = True
        return stuck, others
