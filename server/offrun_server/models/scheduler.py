"""A version's queue. It never waits for more calls: a batch is whatever gathered during the last run."""

import asyncio
import functools
import time
from collections import deque
from collections.abc import Callable

from offrun import DeadlineExceeded, Error, ResourceExhausted, WorkerCrashed
from offrun._wire.messages import Attachment

from ..engine.engine import Engine
from ..engine.exchange import Exchange
from .batching import Batching
from .calls import Form
from .padding import Padding
from .program import Program
from .runs import BatchRun, Call, Run
from .stats import Stats

# Unbatched runs that are far shorter than this overlap, or the worker would mostly wait for the next.
_LOOKAHEAD_NS, _MAX_LOOKAHEAD = 1_000_000, 32
# Past this, a batch's spare rows cost more than another run does.
_SLOW_RUN_NS = 250_000
_STUCK_CHECK_SECONDS = 0.25


class Scheduler:
    def __init__(
        self, engine: Engine, program: Program, batching: Batching | None, instances: int, stats: Stats
    ) -> None:
        self._context, self._pacer = engine.context, engine.pacer
        self._program, self._batching, self._instances, self._stats = program, batching, instances, stats
        self._padding = None
        if batching is not None and batching.pads_to_longest and not batching.row_buckets:
            self._padding = Padding(batching.max_rows)
        self.waiting = 0
        self._queues: dict[object, deque[Call]] = {}  # By the group whose calls may share a batch.
        self._suspects: deque[Call] = deque()  # From a batch that failed. Each runs alone, to find whose fault it was.
        self._running: set[Run] = set()
        self._slots = instances
        self._last_run_ns = 0
        self._answer_bytes = 0  # The most that a recent batch returned.
        self._due = False
        self._stuck_check: asyncio.TimerHandle | None = None
        self._on_empty: Callable[[], None] | None = None

    def add(self, exchange: Exchange, form: Form) -> None:
        if self.waiting >= self._context.limits.max_queued_calls:
            self._make_room()
        if not self._pacer.crowded and (self.waiting or self._running):
            self._pacer.note_crowd()
        group = form.extent and form.extent.group
        queue = self._queues.get(group)
        if queue is None:
            queue = self._queues[group] = deque()
        queue.append(Call(exchange, form, exchange.attachment, time.perf_counter_ns()))
        self.waiting += 1
        if not self._due:  # Calls that came in one message leave in one batch.
            self._due = True
            self._pacer.write_soon(self._dispatch)

    def when_empty(self, callback: Callable[[], None]) -> None:
        self._on_empty = callback
        self._dispatch()

    def _make_room(self) -> None:
        # Only from the heads, where the expired calls are, so that a refusal costs no walk through the queue.
        for group, queue in list(self._queues.items()):
            while queue and queue[0].exchange.abandoned:
                self._wanted(queue.popleft())
            if not queue:
                del self._queues[group]
        if self.waiting >= self._context.limits.max_queued_calls:
            self._stats.errors[ResourceExhausted.reason] += 1
            raise self._context.limits.refusal("max_queued_calls", f"{self.waiting} calls are waiting for the model")

    def _dispatch(self) -> None:
        self._due = False
        while self.waiting and len(self._running) < self._slots:
            if calls := self._take():
                self._start(calls)
        if self._running and self._stuck_check is None:
            self._stuck_check = asyncio.get_running_loop().call_later(_STUCK_CHECK_SECONDS, self._pass_stuck_runs)
        if self._on_empty is not None and not self._running:
            on_empty, self._on_empty = self._on_empty, None
            on_empty()

    def _pass_stuck_runs(self) -> None:
        """A run cannot be interrupted, so others go on beside one that is far overdue and that nobody waits for."""
        self._stuck_check = None
        overdue = time.perf_counter_ns() - max(10 * self._last_run_ns, 1_000_000_000)
        for run in list(self._running):
            if run.started < overdue and run.exchange and all(call.exchange.abandoned for call in run.calls):
                run.exchange.abandon()
                self._running.discard(run)
                self._stats.errors[DeadlineExceeded.reason] += len(run.calls)
        self._dispatch()

    def _wanted(self, call: Call) -> bool:
        """Note that it has left the queue."""
        self.waiting -= 1
        if call.exchange.abandoned:
            self._stats.errors[DeadlineExceeded.reason] += 1
        return not call.exchange.abandoned

    def _take(self) -> list[Call]:
        if self._suspects:
            return list(filter(self._wanted, [self._suspects.popleft()]))
        group, queue = min(self._queues.items(), key=lambda item: item[1][0].arrived)
        room = -1  # For one call, however few rows it has.
        if self._padding is not None and len(queue) > 1:
            room = self._padding.bring_forward(queue)
        elif self._batching is not None:
            room = self._batching.max_rows
            if self._last_run_ns > _SLOW_RUN_NS and len(queue) < room:
                room = self._batching.rows_without_waste(sum([call.form.rows for call in queue]))
        calls: list[Call] = []
        while queue and (not calls or queue[0].form.rows <= room):
            call = queue.popleft()
            if self._wanted(call):
                calls.append(call)
                room -= call.form.rows
        if not queue:
            del self._queues[group]
        return calls

    def _start(self, calls: list[Call]) -> None:
        if self._batching is None or (len(calls) == 1 and calls[0].form.runs_as_it_is):
            run = Run(calls)
        else:
            run = BatchRun(calls, self._batching, self._program, self._context)
        try:
            request, attachment = run.prepare(self._answer_bytes)
        except (Error, OSError, MemoryError) as error:
            self._fail(run, error)
            return
        self._running.add(run)
        on_result = functools.partial(self._on_result, run, len(self._running))
        run.exchange = self._program.start(request, attachment, on_result)

    def _on_result(
        self, run: Run, overlap: int, _id: int, response: bytes, attachment: Attachment, _lent: Attachment
    ) -> None:
        self._running.discard(run)
        run.exchange = None  # It refers back to the run, and the batch's region must not wait for a collection.
        self._last_run_ns = time.perf_counter_ns() - run.started
        if self._batching is None:
            self._slots = max(self._instances, min(_LOOKAHEAD_NS * overlap // (self._last_run_ns + 1), _MAX_LOOKAHEAD))
        else:
            self._answer_bytes = max(len(attachment), self._answer_bytes * 31 // 32)
        if not self._due and (self.waiting or self._on_empty):
            self._due = True
            self._pacer.write_soon(self._dispatch)
        try:
            run.answer(response, attachment)
        except (Error, OSError, MemoryError) as error:
            self._fail(run, error)
        else:
            self._count(run)
            if self._padding is not None:
                self._padding.note_run(run.calls, self._last_run_ns)

    def _count(self, run: Run) -> None:
        stats, rows, calls = self._stats, 0, len(run.calls)
        for call in run.calls:
            rows += call.form.rows
            if call.exchange.abandoned:
                stats.errors[DeadlineExceeded.reason] += 1
                stats.rows -= call.form.rows
                calls -= 1
            else:
                stats.queue.add(run.started - call.arrived)
        stats.calls += calls
        stats.rows += rows
        stats.run.add(self._last_run_ns, calls)
        stats.last_call = time.time()
        runs = stats.by_batch_size[rows]
        runs.count += 1
        runs.total_ns += self._last_run_ns

    def _fail(self, run: Run, failure: Exception) -> None:
        error = failure if isinstance(failure, Error) else ResourceExhausted(f"the server is out of memory: {failure}")
        self._stats.errors[DeadlineExceeded.reason] += sum(call.exchange.abandoned for call in run.calls)
        calls = [call for call in run.calls if not (call.exchange.answered or call.exchange.abandoned)]
        # To run them again after a crash would crash the worker again, under every other model.
        if len(run.calls) > 1 and not isinstance(error, WorkerCrashed):
            self._suspects.extend(calls)
            self.waiting += len(calls)
            self._pacer.write_soon(self._dispatch)
            return
        self._stats.errors[error.reason] += len(calls)
        for call in calls:
            call.exchange.fail(error)
