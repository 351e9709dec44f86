"""Loads programs in a worker, and runs them."""

import functools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from offrun._dtypes import Array
from offrun._wire.messages import Attachment, Lent, Parcel, memory_of
from offrun._wire.tensors import ANY_LENGTH, Layout, read_layout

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
    weights: list[int]  # For each device in turn.
    arguments: list[int]
    donated: list[bool]
    output_names: list[str]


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
        built = load.built
        donated, names = [spec.donated for spec in built.inputs], [spec.name for spec in built.outputs]
        program = _Program(loaded, list(load.devices), list(load.weights), list(built.arguments), donated, names)
        self._objects[load.program] = program

    def _make_plan(self, serialized: bytes) -> _Plan:
        run = tasks_pb2.Run.FromString(serialized)
        program: _Program = self._objects[run.program]
        donated, weights = program.donated, len(program.weights) // len(program.devices)
        inputs: list[int | tuple[Layout, str, bool]] = list(run.buffers)
        for place, tensor in run.sent.items():
            replica, index = divmod(place, len(donated))
            # The front has checked the extents. A donated input is written to, so it is never read in place.
            inputs[place] = read_layout(tensor, ANY_LENGTH), program.devices[replica], not donated[index]
        arguments = []
        for replica in range(len(program.devices)):
            row = inputs[replica * len(donated) : (replica + 1) * len(donated)]
            row += program.weights[replica * weights : (replica + 1) * weights]
            arguments.append([row[index] for index in program.arguments])
        declined = {index for index, written in enumerate(donated) if written}.difference(run.donate)
        keep = [
            position
            for position, index in enumerate(program.arguments)
            if index in declined and any(isinstance(row[position], int) for row in arguments)
        ]
        names = tuple(program.output_names[index] for index in run.outputs)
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
        attachment: Attachment | Lent = b""
        if plan.keep:
            store.keep(plan.keep, [buffer for row in outputs for buffer in row], result)
        else:
            attachment = store.attach(store.read([outputs[0][i] for i in plan.returned], plan.names, result), lent)
        result.seconds = time.perf_counter() - started
        return task_id, result.SerializeToString(), attachment
