"""The front process's side of one worker process."""

import asyncio
import contextlib
import dataclasses
import functools
import itertools
import json
import logging
import os
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from typing import Protocol

from offrun import WorkerCrashed, _platform
from offrun._errors import error_for, error_to_proto
from offrun._wire.messages import Attachment, Decoder, Lent, Parcel, encode
from offrun._wire.pipes import LoopPipe, Reader
from offrun._wire.polling import POLL_SECONDS
from offrun._wire.regions import Region
from offrun.v1 import execution_pb2 as pb

from ..runtimes import RuntimeSettings
from . import tasks_pb2
from .pacing import Pacer

log = logging.getLogger("offrun")

MAX_THREADS = 64
_FREE_DELAY = 0.01


class Requester(Protocol):
    @property
    def abandoned(self) -> bool: ...


@dataclasses.dataclass(slots=True, eq=False)
class _Job:
    task: bytes
    attachment: Attachment  # Held until the worker has answered, so that nobody else gets the region.
    on_done: Callable[[tasks_pb2.Result, Attachment], None]
    requester: Requester | None
    thread: "_Thread | None" = None


class _Thread:
    def __init__(self, pipe: LoopPipe) -> None:
        self.pipe = pipe
        self.outbox: list[Parcel] = []


def _environment() -> dict[str, str]:
    cores = str(_platform.usable_cores())
    defaults = {
        "PJRT_NPROC": cores,
        "OMP_NUM_THREADS": cores,
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TF_CPP_MIN_LOG_LEVEL": "2",
        **_platform.WORKER_ENVIRONMENT,
    }
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OFFRUN_")}
    return defaults | inherited


class Worker:
    """Each task goes to an idle thread, so a long run holds up nothing else.

    Tasks known to be quick all go to one thread, many in a message, which saves a wake-up for each.
    """

    def __init__(self, role: str, runtime: str, settings: RuntimeSettings, pacer: Pacer) -> None:
        self.role, self.runtime = role, runtime
        self.alive = True
        self.fate = ""
        self.bytes_in_use = 0
        self.on_crash: Callable[[Worker], None] = lambda worker: None
        self.numbers = itertools.count(1)
        self._loop, self._pacer = asyncio.get_running_loop(), pacer
        self._jobs: dict[int, _Job] = {}
        self._queue: deque[_Job] = deque()
        self._threads: list[_Thread] = []
        self._idle: list[_Thread] = []
        self._to_free: deque[int] = deque()
        self._free_due = False

        self._control, theirs = socket.socketpair()
        with theirs:
            arguments = [role, runtime, str(theirs.fileno()), json.dumps(dataclasses.asdict(settings))]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __package__, *arguments],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,
                env=_environment(),
                start_new_session=True,  # Ctrl-C is for the front process, which drains first.
            )
        log.info("started %s %d for runtime %s", role, self._process.pid, runtime)
        self._ran_long = False
        self._express = self._add_thread()

    def send(
        self,
        task: bytes,
        attachment: Attachment,
        on_done: Callable[[tasks_pb2.Result, Attachment], None],
        quick: bool = False,
        requester: Requester | None = None,
    ) -> None:
        """`on_done` is always called, once. A task whose requester gives up while it queues is not run."""
        job = _Job(task, attachment, on_done, requester)
        if not self.alive:
            on_done(self._crashed(), b"")
        elif quick:
            self._start(job, self._express)
        elif self._idle or len(self._threads) < MAX_THREADS:
            self._start(job, self._idle.pop() if self._idle else self._add_thread())
        else:
            self._queue.append(job)

    async def ask(
        self,
        task: tasks_pb2.Task,
        attachment: Attachment = b"",
        quick: bool = False,
        requester: Requester | None = None,
    ) -> tuple[tasks_pb2.Result, Attachment]:
        done: asyncio.Future[tuple[tasks_pb2.Result, Attachment]] = self._loop.create_future()
        self.send(task.SerializeToString(), attachment, functools.partial(_resolve, done), quick, requester)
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

    def stop(self) -> None:
        self.fate = "was stopped"
        self._on_exit()

    def _send_frees(self) -> None:
        self._free_due = False
        if self._to_free:
            self.send(b"", b"", lambda *_: None, quick=True)

    def _add_thread(self) -> _Thread:
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(OSError):  # If the worker has died, `ours` will say so.
            socket.send_fds(self._control, [b"t"], [theirs.fileno()])
        reader = Reader(ours)
        decoder = Decoder(tasks_pb2.Results.FromString, "responses", reader.segments)
        on_message = functools.partial(self._pacer.gather, functools.partial(self._on_message, decoder))
        thread = _Thread(LoopPipe(ours, reader, on_message, self._on_exit))
        self._threads.append(thread)
        return thread

    def _start(self, job: _Job, thread: _Thread) -> None:
        if self._to_free:
            job.task += tasks_pb2.Task(
                free=[self._to_free.popleft() for _ in range(len(self._to_free))]
            ).SerializeToString()
        number = next(self.numbers)
        self._jobs[number] = job
        if thread is not self._express:
            job.thread = thread
        thread.outbox.append((number, job.task, job.attachment))
        if len(thread.outbox) == 1:
            self._pacer.write_soon(functools.partial(self._flush, thread))

    def _flush(self, thread: _Thread) -> None:
        parcels, thread.outbox = thread.outbox, []
        thread.pipe.send(encode(parcels))
        if len(self._jobs) == 1:
            (self._pacer.rest if self._ran_long else self._pacer.expect)()

    def _on_message(self, decoder: Decoder, message: bytes) -> None:
        for result, attachment in decoder.feed(message):
            job = self._jobs[result.id]
            if job.thread is not None:
                self._take_next(job.thread)
                job.thread = None
            if result.detached:
                continue
            del self._jobs[result.id]
            self._ran_long = result.seconds > POLL_SECONDS
            if isinstance(attachment, Lent):
                assert isinstance(job.attachment, Region)
                job.attachment.size, attachment = attachment.size, job.attachment
            job.on_done(result, attachment)

    def _take_next(self, thread: _Thread) -> None:
        while self._queue:
            job = self._queue.popleft()
            if job.requester is None or not job.requester.abandoned:
                self._start(job, thread)
                return
            job.on_done(tasks_pb2.Result(error=NEVER_STARTED), b"")
        self._idle.append(thread)

    def _on_exit(self) -> None:
        if not self.alive:
            return
        self.alive = False
        self._process.kill()
        status = self._process.wait()
        if not self.fate:
            self.fate = (
                f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
            )
            log.error("%s %d for runtime %s %s", self.role, self._process.pid, self.runtime, self.fate)
            self.on_crash(self)
        self._control.close()
        for thread in self._threads:
            thread.pipe.close()
        jobs = [*self._jobs.values(), *self._queue]
        for held in (self._jobs, self._queue, self._threads, self._idle):
            held.clear()
        for job in jobs:
            job.on_done(self._crashed(), b"")

    def _crashed(self) -> tasks_pb2.Result:
        message = f"the {self.role} for runtime {self.runtime!r} {self.fate} during this call"
        return tasks_pb2.Result(error=error_to_proto(WorkerCrashed(message)))


NEVER_STARTED = pb.Error(reason="DEADLINE_EXCEEDED", message="the request was cancelled or timed out before it started")


def _resolve(done: asyncio.Future[tuple[tasks_pb2.Result, Attachment]], *outcome: object) -> None:
    if not done.cancelled():
        done.set_result(outcome)  # type: ignore[arg-type]


class Resident:
    """Something in a worker's memory, which is freed when this is dropped."""

    __slots__ = ("__weakref__", "number", "worker")

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.number = next(worker.numbers)

    def __del__(self) -> None:
        self.worker.free(self.number)
