"""A version's queue. It never waits for more calls: a batch is whatever gathered during the last run."""

import asyncio
import functools
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from offrun import DeadlineExceeded, Error, ResourceExhausted, WorkerCrashed
from offrun._wire.messages import Attachment, memory_of
from offrun._wire.regions import INLINE_BYTES, Region
from offrun._wire.tensors import Payload, packing_for

from ..engine.engine import Engine
from ..engine.exchange import Exchange
from .batching import Batching, Extent
from .calls import Form
from .program import Program, output_layouts
from .stats import Stats

# Unbatched runs that are far shorter than this overlap, or the worker would mostly wait for the next.
_LOOKAHEAD_NS, _MAX_LOOKAHEAD = 1_000_000, 32
# Past this, a batch's spare rows cost more than another run does.
_SLOW_RUN_NS = 250_000
_STUCK_CHECK_SECONDS = 0.25


class _Call(NamedTuple):
    exchange: Exchange
    form: Form
    attachment: Attachment
    arrived: int


class _Run:
    __slots__ = ("calls", "exchange", "started")

    def __init__(self, calls: list[_Call]) -> None:
        self.calls, self.started = calls, time.perf_counter_ns()
        self.exchange: Exchange | None = None


class Scheduler:
    def __init__(
        self, engine: Engine, program: Program, batching: Batching | None, instances: int, stats: Stats
    ) -> None:
        self._context, self._pacer = engine.context, engine.pacer
        self._program, self._batching, self._instances, self._stats = program, batching, instances, stats
        self.waiting = 0
        self._queues: dict[object, deque[_Call]] = {}  # By the group whose calls may share a batch.
        self._suspects: deque[_Call] = deque()  # From a batch that failed. Each runs alone, to find whose fault it was.
        self._running: set[_Run] = set()
        self._slots = instances
        self._last_run_ns = 0
        self._answer_bytes = 0  # Room for a batch's outputs, so that they land in reused memory.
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
        queue.append(_Call(exchange, form, exchange.attachment, time.perf_counter_ns()))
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
                self._start(_Run(calls))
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

    def _wanted(self, call: _Call) -> bool:
        """Note that it has left the queue."""
        self.waiting -= 1
        if call.exchange.abandoned:
            self._stats.errors[DeadlineExceeded.reason] += 1
        return not call.exchange.abandoned

    def _take(self) -> list[_Call]:
        if self._suspects:
            return list(filter(self._wanted, [self._suspects.popleft()]))
        group, queue = min(self._queues.items(), key=lambda item: item[1][0].arrived)
        room = 0
        if self._batching is not None:
            room = self._batching.max_rows
            if self._last_run_ns > _SLOW_RUN_NS and len(queue) < room:
                room = self._batching.rows_without_waste(sum([call.form.rows for call in queue]))
        calls: list[_Call] = []
        while queue and (not calls or queue[0].form.rows <= room):
            call = queue.popleft()
            if self._wanted(call):
                calls.append(call)
                room -= call.form.rows
        if not queue:
            del self._queues[group]
        return calls

    def _start(self, run: _Run) -> None:
        self._running.add(run)
        first = run.calls[0]
        if len(run.calls) == 1 and first.form.runs_as_it_is:
            on_done = functools.partial(self._on_own_result, run, len(self._running))
            run.exchange = self._program.start(first.form.request, first.attachment, on_done)
            return
        try:
            self._start_batch(run)
        except (Error, OSError, MemoryError) as error:
            self._running.discard(run)
            self._fail(run, error if isinstance(error, Error) else ResourceExhausted(f"no room for a batch: {error}"))

    def _start_batch(self, run: _Run) -> None:
        batching, forms = self._batching, [call.form for call in run.calls]
        assert batching is not None
        extents: list[Extent] = [form.extent for form in forms]  # type: ignore[misc]
        types = batching.types(extents)
        packing = packing_for(types)
        self._context.check_size(packing.size, "the batch")
        region = self._context.region(packing.size, self._answer_bytes) if packing.size > INLINE_BYTES else None
        memory = np.zeros(packing.size, np.uint8) if region is None else region.memory
        batching.merge(
            [(extent, call.form.arrays(call.attachment)) for extent, call in zip(extents, run.calls, strict=True)],
            [np.ndarray(shape, dtype, memory, at) for (dtype, shape), at in zip(types, packing.offsets, strict=True)],
        )
        wanted = {form.positions for form in forms}
        positions = forms[0].positions if len(wanted) == 1 else tuple(sorted(set().union(*wanted)))
        on_done = functools.partial(self._on_batch_result, run, extents, positions, types[0][1][0])
        request = self._program.packed_request(types, positions)
        request.expected_bytes = self._answer_bytes
        run.exchange = self._program.start(request, memory.tobytes() if region is None else region, on_done)

    def _on_own_result(
        self, run: _Run, overlap: int, _id: int, response: bytes, attachment: Attachment, _lent: Attachment
    ) -> None:
        call = run.calls[0]
        self._end(run)
        if self._batching is None:
            self._slots = max(self._instances, min(_LOOKAHEAD_NS * overlap // (self._last_run_ns + 1), _MAX_LOOKAHEAD))
        try:
            call.exchange.answer(call.form.answer_to_own_run(response), attachment)
        except Error as error:
            self._fail(run, error)
        else:
            self._count(run)

    def _on_batch_result(
        self,
        run: _Run,
        extents: Sequence[Extent],
        positions: tuple[int, ...],
        rows: int,
        _id: int,
        serialized: bytes,
        attachment: Attachment,
        _lent: Attachment,
    ) -> None:
        assert self._batching is not None
        self._end(run)
        try:
            memory = memory_of(attachment)
            self._answer_bytes = max(len(memory), self._answer_bytes * 31 // 32)
            outputs = [layout.view(memory) for layout in output_layouts(serialized, len(memory))]
            for call, arrays in zip(run.calls, self._batching.split(extents, positions, outputs, rows), strict=True):
                form = call.form
                if form.positions != positions:
                    arrays = [arrays[positions.index(position)] for position in form.positions]
                response, packing = form.answer_from_batch(tuple([(array.dtype, array.shape) for array in arrays]))
                call.exchange.answer(response, self._attach(Payload(arrays, packing), call))
        except (Error, OSError, MemoryError) as error:
            self._fail(run, error if isinstance(error, Error) else ResourceExhausted(f"no room for a result: {error}"))
        else:
            self._count(run)

    def _attach(self, payload: Payload, call: _Call) -> Attachment:
        if payload.size <= INLINE_BYTES:
            return payload.tobytes()
        region = call.attachment
        if not isinstance(region, Region) or region.segment.capacity < payload.size:
            region = self._context.region(payload.size)
        region.size = payload.size
        payload.write(region.memory)
        return region

    def _end(self, run: _Run) -> None:
        self._running.discard(run)
        run.exchange = None  # It refers back to the run, and the batch's region must not wait for a collection.
        self._last_run_ns = time.perf_counter_ns() - run.started
        if not self._due and (self.waiting or self._on_empty):
            self._due = True
            self._pacer.write_soon(self._dispatch)

    def _count(self, run: _Run) -> None:
        stats, rows = self._stats, 0
        for call in run.calls:
            rows += call.form.rows
            stats.queue.add(run.started - call.arrived)
        stats.calls += len(run.calls)
        stats.rows += rows
        stats.run.add(self._last_run_ns, len(run.calls))
        stats.last_call = time.time()
        runs = stats.by_batch_size[rows]
        runs.count += 1
        runs.total_ns += self._last_run_ns

    def _fail(self, run: _Run, error: Error) -> None:
        calls = [call for call in run.calls if not call.exchange.answered]
        # To run them again after a crash would crash the worker again, under every other model.
        if len(run.calls) > 1 and not isinstance(error, WorkerCrashed):
            self._suspects.extend(calls)
            self.waiting += len(calls)
            self._pacer.write_soon(self._dispatch)
            return
        self._stats.errors[error.reason] += len(calls)
        for call in calls:
            call.exchange.fail(error)
