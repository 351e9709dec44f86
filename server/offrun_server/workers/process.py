"""The front process's side of one worker process."""

import asyncio
import contextlib
import functools
import itertools
import logging
import signal
import socket
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator

from offrun import DeadlineExceeded, Error, WorkerCrashed
from offrun._errors import error_for
from offrun._wire.messages import Attachment, Decoder, Lent, encode
from offrun._wire.pipes import LoopPipe, Reader
from offrun._wire.polling import Forecast
from offrun._wire.regions import Region

from ..runtimes import RuntimeSettings
from . import tasks_pb2
from .jobs import Job, OnDone, Thread
from .launching import launch
from .tenants import FairQueue, Requester, Tenant
from .watch import Watch

log = logging.getLogger("offrun")

# Once the shared threads are taken, a tenant that has fewer than its own few gets one of the rest.
# XLA has 32 runs in flight on a device, and blocks the next, so one tenant must stay well below that.
_SHARED_THREADS, _OWN_THREADS, _MAX_THREADS = 24, 2, 128
# The quick jobs that a newcomer's may find ahead of it.
_MAX_EXPRESS_LOAD = 128
_CROWDED = tasks_pb2.Task(crowded=True).SerializeToString()
_FREE_DELAY = 0.01
_TIDY_SECONDS = 1
NEVER_STARTED = "the request was cancelled or timed out before it started"


class Worker:
    """Each task goes to an idle thread, so a long run holds up nothing else.

    Tasks known to be quick all go to one thread, many in a message, which saves a wake-up for each.
    `on_crash` is called if the process dies unasked, before its jobs fail.
    """

    def __init__(
        self,
        role: str,
        runtime: str,
        settings: RuntimeSettings,
        watch: Watch,
        on_crash: Callable[[Worker], None],
        delay: float = 0,
    ) -> None:
        self.role, self.runtime = role, runtime
        self.alive = True
        self.sound = True  # Alive, and not stuck with an abandoned run.
        self.started = False  # It has answered something.
        self.used = True  # Set by each task, for the supervisor to clear.
        self.replaced = False
        self.fate = ""
        self.status = 0
        self.born = self.last_used = self._last_tidied = time.monotonic()
        self.pins = 0
        self.numbers = itertools.count(1)
        self.jobs: dict[int, Job] = {}
        self.programs: dict[int, str] = {}  # The digest of each.
        self.longest_runs: dict[int, float] = {}  # Of those programs that have had a long one.
        self.bytes_in_use = 0
        self.bytes_held: Counter[Tenant] = Counter()
        self.things_held: Counter[Tenant] = Counter()
        self._loop, self._watch, self._pacer = asyncio.get_running_loop(), watch, watch.pacer
        self._on_crash = on_crash
        self._failure: type[Error] = WorkerCrashed
        self._queue: FairQueue[Job] = FairQueue()
        self._express_queue: FairQueue[Job] = FairQueue()
        self._threads: list[Thread] = []
        self._idle: list[Thread] = []
        self._to_free: deque[int] = deque()
        self._free_due = False
        self._forecast = Forecast()

        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = launch(role, runtime, theirs, settings, delay)
        self.pid = self._process.pid
        log.info("started %s %d for runtime %s", role, self.pid, runtime)
        self._express = self._add_thread()
        watch.memory.add(self)
        watch.wake()

    @property
    def has_queue(self) -> bool:
        return bool(self._queue.lines or self._express_queue.lines)

    def send(
        self,
        task: bytes,
        attachment: Attachment,
        on_done: OnDone,
        quick: bool = False,
        requester: Requester | None = None,
        must_run: bool = False,
    ) -> None:
        """`on_done` is always called, once. A task whose requester gives up while it queues is not run."""
        job = Job(task, attachment, on_done, requester, must_run)
        if not self.used:
            self.used = True
            self._watch.wake()
        if not self.alive:
            job.fail(self._death())
        elif not quick:
            if len(self.jobs) - self._express.load < _SHARED_THREADS:
                self._start(job, self._idle.pop() if self._idle else self._add_thread())
            else:
                self._queue.add(job.tenant, job)
                self._start_queued()
        elif self._express.load < _MAX_EXPRESS_LOAD:
            self._start(job, self._express)
        else:
            self._express_queue.add(job.tenant, job)

    async def ask(
        self,
        task: tasks_pb2.Task,
        attachment: Attachment = b"",
        quick: bool = False,
        requester: Requester | None = None,
        must_run: bool = False,
    ) -> tuple[tasks_pb2.Result, Attachment]:
        done: asyncio.Future[tuple[tasks_pb2.Result, Attachment]] = self._loop.create_future()
        self.send(task.SerializeToString(), attachment, functools.partial(_resolve, done), quick, requester, must_run)
        result, attachment = await done
        if result.HasField("error"):
            raise error_for(result.error.reason, result.error.message)
        return result, attachment

    def free(self, number: int) -> None:
        """Safe in a finalizer. It rides on the next task, or goes by itself soon."""
        if self.alive:
            self._to_free.append(number)
            if not self._free_due:
                self._free_due = True
                self._loop.call_soon_threadsafe(self._loop.call_later, _FREE_DELAY, self._send_frees)

    def give_up_on(self, job: Job, error: Error) -> None:
        """Answer for a job that is still running, and throw away whatever it makes."""
        job.fail(error)
        made = list(tasks_pb2.Run.FromString(tasks_pb2.Task.FromString(job.task).run).keep)

        def discard(*_: object) -> None:
            for number in made:
                self.free(number)

        job.on_done, job.overran = discard, True

    def tidy_queues(self, now: float) -> None:
        """For the changes that no answer from the worker comes with: a caller gives up, or starts to read again."""
        if now - self._last_tidied > _TIDY_SECONDS:
            self._last_tidied = now
            for queue in (self._queue, self._express_queue):
                for job in queue.remove(lambda job: job.needless):
                    job.fail(DeadlineExceeded(NEVER_STARTED))
        self._start_queued()

    def drop_idle_threads(self) -> None:
        """So that a burst leaves nothing behind. A run that awaits an event still needs its socket."""
        while self._idle and not self.jobs:
            thread = self._idle.pop()
            self._threads.remove(thread)
            thread.pipe.close()

    def stop(self, fate: str = "was stopped", failure: type[Error] = WorkerCrashed, crash: bool = False) -> None:
        if self.alive:
            self.fate, self._failure = fate, failure
            self._end(crash)

    def _send_frees(self) -> None:
        self._free_due = False
        if self._to_free:
            self.send(b"", b"", lambda *_: None, quick=True)

    def _add_thread(self) -> Thread:
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(OSError):  # If the worker has died, `ours` will say so.
            socket.send_fds(self._control, [b"t"], [theirs.fileno()])
        reader = Reader(ours)
        decoder = Decoder(lambda message: tasks_pb2.Results.FromString(message).responses, reader.segments)
        on_message = functools.partial(self._pacer.gather, functools.partial(self._on_message, decoder))
        thread = Thread(LoopPipe(ours, reader, on_message, self._on_closed))
        self._threads.append(thread)
        return thread

    def _on_closed(self) -> None:
        if any(thread.pipe.closed for thread in self._threads):
            self._end()

    def _start(self, job: Job, thread: Thread) -> None:
        if self._to_free:
            job.task += tasks_pb2.Task(
                free=[self._to_free.popleft() for _ in range(len(self._to_free))]
            ).SerializeToString()
        if self._pacer.crowded:
            job.task += _CROWDED
        number = next(self.numbers)
        self.jobs[number] = job
        job.thread = thread
        thread.load += 1
        thread.outbox.append((number, job.task, job.attachment))
        if len(thread.outbox) == 1:
            self._pacer.write_soon(functools.partial(self._flush, thread))

    def _flush(self, thread: Thread) -> None:
        parcels, thread.outbox = thread.outbox, []
        thread.pipe.send(encode(parcels))
        if len(self.jobs) == 1:
            self._pacer.expect(self._forecast.poll_for)

    def _on_message(self, decoder: Decoder, message: bytes) -> None:
        self.started = True
        for result, attachment in decoder.feed(message):
            job = self.jobs[result.id]
            if (thread := job.thread) is not None:
                job.thread = None
                thread.load -= 1
                if thread is not self._express:
                    self._idle.append(thread)
            if result.detached:
                continue
            del self.jobs[result.id]
            self._forecast.note_wait(result.seconds)
            if job.running_since and (program := job.program) in self.programs:
                self.longest_runs[program] = max(result.seconds, self.longest_runs.get(program, 0))
            if isinstance(attachment, Lent):
                assert isinstance(job.attachment, Region)
                job.attachment.size, attachment = attachment.size, job.attachment
            job.on_done(result, attachment)
        if self._queue.lines or self._express_queue.lines:
            self._start_queued()

    def _start_queued(self) -> None:
        while self._express.load < _MAX_EXPRESS_LOAD and (job := self._next_in(self._express_queue)):
            self._start(job, self._express)
        while (self._idle or len(self._threads) < _MAX_THREADS) and (
            job := self._next_in(self._queue, self._may_start)
        ):
            self._start(job, self._idle.pop() if self._idle else self._add_thread())

    def _next_in(self, queue: FairQueue[Job], may_go: Callable[[Tenant | None], bool] | None = None) -> Job | None:
        while (job := queue.take(may_go)) and job.needless:
            job.fail(DeadlineExceeded(NEVER_STARTED))
        return job

    def _may_start(self, tenant: Tenant | None) -> bool:
        """A run that goes on in the background has left its thread, but counts as if it had not."""
        if len(self.jobs) - self._express.load < _SHARED_THREADS:
            return True
        running = (job for job in self.jobs.values() if job.thread is not self._express and job.tenant is tenant)
        return len(list(itertools.islice(running, _OWN_THREADS))) < _OWN_THREADS

    def _end(self, crash: bool = True) -> None:
        if not self.alive:
            return
        self.alive = self.sound = False
        self._process.kill()
        status = self._process.wait()
        self._watch.memory.remove(self)
        self._loop.call_soon_threadsafe(self._watch.wake)  # Its buffers here are about to be freed.
        if not self.fate:
            self.status = status
            self.fate = (
                f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
            )
        self._control.close()
        for thread in self._threads:
            thread.pipe.close()
        try:
            if crash:
                log.error("%s %d for runtime %s %s", self.role, self.pid, self.runtime, self.fate)
                self._on_crash(self)
        finally:
            jobs = [*self.jobs.values(), *self._queue.remove(bool), *self._express_queue.remove(bool)]
            for held in (self.jobs, self._threads, self._idle):
                held.clear()
            for job in jobs:
                job.fail(self._death())

    def _death(self) -> Error:
        return self._failure(f"during this call, the {self.role} for runtime {self.runtime!r} {self.fate}")


@contextlib.contextmanager
def pinned(workers: Collection[Worker]) -> Iterator[None]:
    """Keeps them from being replaced while a request that needs them waits for something else."""
    for worker in workers:
        worker.pins += 1
    try:
        yield
    finally:
        for worker in workers:
            worker.pins -= 1


def _resolve(done: asyncio.Future[tuple[tasks_pb2.Result, Attachment]], *outcome: object) -> None:
    if not done.cancelled():
        done.set_result(outcome)  # type: ignore[arg-type]
