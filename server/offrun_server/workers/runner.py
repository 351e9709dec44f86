"""Loads programs in a worker, and runs them."""

import functools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from offrun._dtypes import Array
from offrun._wire.messages import Attachment, Parcel, memory_of
from offrun._wire.tensors import Layout, read_layout

from ..runtimes import RunOptions
from . import tasks_pb2
from .store import Store


class Later(NamedTuple):
    """A run that has started. Call `finish` once the event has fired."""

    event: Future[None]
    finish: Callable[[], Parcel]


class _Program(NamedTuple):
    loaded: Any
    devices: list[str]
    built: tasks_pb2.Built
    weights: list[int]


class _Plan(NamedTuple):
    """A `Run`, read once. It holds only names, so that a cached one keeps nothing alive.

    An argument is a buffer's name, or its place in the attachment, its device and whether to read it in place.
    The name 0 is an embedded weight that was left out.
    """

    program: int
    arguments: list[list[int | tuple[Layout, str, bool]]]
    options: RunOptions
    context: int
    returned: list[int]
    names: tuple[str, ...]
    keep: list[int]


class Runner:
    def __init__(self, store: Store) -> None:
        self._store, self._objects, self._runtime = store, store.objects, store.runtime
        self._plan = functools.lru_cache(1024)(self._make_plan)

    def load(self, load: tasks_pb2.Load, memory: Array | bytes) -> None:
        artifact = {file.name: read_layout(file.tensor, len(memory)).view(memory) for file in load.built.artifact}
        loaded = self._runtime.load(artifact, load.devices, load.options)
        # A copy, as the task's own message would keep its whole arena alive.
        built = tasks_pb2.Built.FromString(load.built.SerializeToString())
        self._objects[load.program] = _Program(loaded, list(load.devices), built, list(load.weights))

    def _make_plan(self, serialized: bytes) -> _Plan:
        run = tasks_pb2.Run.FromString(serialized)
        program: _Program = self._objects[run.program]
        built = program.built
        donated, weights = [spec.donated for spec in built.inputs], len(built.weights)
        inputs = iter(run.inputs)
        arguments = []
        for replica, device in enumerate(program.devices):
            # The front has checked the extents. A donated input is written to, so it is never read in place.
            row = [
                (read_layout(value.tensor, 1 << 63), device, not written) if value.HasField("tensor") else value.buffer
                for written, value in zip(donated, inputs, strict=False)
            ] + program.weights[replica * weights : (replica + 1) * weights]
            arguments.append([row[index] for index in built.arguments])
        declined = {index for index, written in enumerate(donated) if written}.difference(run.donate)
        keep = [
            position
            for position, index in enumerate(built.arguments)
            if index in declined and any(isinstance(row[position], int) for row in arguments)
        ]
        names = tuple(built.outputs[index].name for index in run.outputs)
        options = RunOptions(keep, run.launch_id)
        return _Plan(run.program, arguments, options, run.context, list(run.outputs), names, list(run.keep))

    def run(self, task_id: int, serialized: bytes, attachment: Attachment) -> Parcel | Later:
        started = time.perf_counter()
        plan, objects, put, memory = self._plan(serialized), self._objects, self._runtime.put, memory_of(attachment)
        arguments = [
            [objects[each] if isinstance(each, int) else put(each[0].view(memory), each[1], each[2]) for each in row]
            for row in plan.arguments
        ]
        options = plan.options._replace(context=objects[plan.context]) if plan.context else plan.options
        loaded = objects[plan.program].loaded
        outputs, event = self._runtime.execute(loaded, arguments, options)
        if event is None:
            return self._deliver(task_id, plan, outputs, attachment, started)

        # The event and `finish` come to refer to each other, so what is left here would wait for a collection.
        in_use: list[Any] = [outputs, attachment, loaded, arguments, options]

        def finish() -> Parcel:
            try:
                event.result()
                del in_use[2:]
                return self._deliver(task_id, plan, in_use[0], in_use[1], started)
            except Exception as error:
                return self._store.failure(task_id, error)
            finally:
                in_use.clear()

        return Later(event, finish)

    def _deliver(
        self, task_id: int, plan: _Plan, outputs: Sequence[Sequence[Any]], lent: Attachment, started: float
    ) -> Parcel:
        store, result = self._store, tasks_pb2.Result()
        if plan.keep:
            for number, buffer in zip(plan.keep, [buffer for row in outputs for buffer in row], strict=True):
                store.keep(number, buffer, result)
        attachment = (
            b""
            if plan.keep
            else store.attach(store.read([outputs[0][i] for i in plan.returned], plan.names, result), lent)
        )
        result.seconds = time.perf_counter() - started
        return task_id, result.SerializeToString(), attachment
