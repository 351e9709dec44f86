"""Carries out the front process's tasks on a runtime."""

import functools
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from offrun import Error, ResourceExhausted, _array_ops, _platform
from offrun._dtypes import Array, DType, Shape
from offrun._sweeper import Sweeper
from offrun._wire.messages import Attachment, Lent, memory_of
from offrun._wire.regions import INLINE_BYTES, Region, RegionPool, Segment
from offrun._wire.tensors import Layout, Packing, Payload, describe, packing_for, read_layout
from offrun.v1 import execution_pb2 as pb
from offrun.v1 import tensor_pb2

from ..runtimes import RunOptions, Runtime, RuntimeSettings
from . import tasks_pb2
from .builder import Builder

Parcel: TypeAlias = tuple[tasks_pb2.Result, Attachment | Lent]


class Later(NamedTuple):
    """A run that has started. Call `finish` once the event has fired."""

    event: Future[None]
    finish: Callable[[], Parcel]


class _Program(NamedTuple):
    loaded: Any
    devices: list[str]
    arguments: list[int]
    donated: list[bool]  # For each input.
    weights: list[list[Any]]  # For each device.
    output_names: list[str]


class _Run(NamedTuple):
    """A `Run` message, read. Each input is a buffer's name or a place in the attachment."""

    program: int
    inputs: list[int | Layout]
    outputs: list[int]
    keep: list[int]
    donate: frozenset[int]
    launch_id: int
    context: int


_describe_type = functools.lru_cache(512)(describe)


@functools.lru_cache(512)
def _read_run(serialized: bytes) -> _Run:
    run = tasks_pb2.Run.FromString(serialized)
    # The front has checked the extents.
    inputs = [value.buffer or read_layout(value.tensor, 1 << 63) for value in run.inputs]
    return _Run(
        run.program, inputs, list(run.outputs), list(run.keep), frozenset(run.donate), run.launch_id, run.context
    )


@functools.lru_cache(512)
def _describe_values(
    names: tuple[str, ...], types: tuple[tuple[DType, Shape], ...]
) -> tuple[pb.ExecuteResponse, Packing]:
    packing = packing_for(types)
    values = [tensor_pb2.Value(name=name, tensor=tensor) for name, tensor in zip(names, packing.tensors, strict=True)]
    return pb.ExecuteResponse(outputs=values), packing


def failure(task_id: int, error: Exception) -> Parcel:
    if isinstance(error, MemoryError):
        error = ResourceExhausted(f"the server is out of memory: {error}")
    elif not isinstance(error, Error):
        logging.error("a task failed", exc_info=error)
        error = Error(f"{type(error).__name__}: {error}")
    message = str(error).encode(errors="replace").decode()
    return tasks_pb2.Result(id=task_id, error=pb.Error(reason=error.reason, message=message)), b""


class Performer:
    """The front orders the tasks that touch one buffer, so nothing here needs a lock."""

    def __init__(self, name: str, runtime: Runtime, settings: RuntimeSettings) -> None:
        self._runtime = runtime
        self._builder = Builder(name, runtime, settings)
        self._objects: dict[int, Any] = {}
        self._regions = RegionPool()
        self._last_task = 0.0
        self._trimmer = Sweeper(self._trim, 1.0)
        self._trimmer.start()

    def perform(self, task: tasks_pb2.Task, attachment: Attachment) -> Parcel | Later:
        self._last_task = time.perf_counter()
        self._trimmer.wake()
        try:
            for number in task.free:
                self._objects.pop(number, None)
            if isinstance(attachment, Region):
                attachment.segment, attachment.pool = self._regions.recognize(attachment.segment), self._regions
            kind = task.WhichOneof("work")
            if kind == "run":
                return self._run(task, attachment)
            result = tasks_pb2.Result(id=task.id)
            payload = getattr(self, f"_{kind}")(getattr(task, kind), memory_of(attachment), result) if kind else None
            # A build's source is needed again, so its result must not go over it.
            return result, b"" if payload is None else self._attach(payload, b"" if kind == "build" else attachment)
        except Exception as error:
            return failure(task.id, error)

    def _trim(self) -> None:
        """Freed memory is kept for reuse while tasks keep coming, and given back in the first pause."""
        if time.perf_counter() - self._last_task < 0.5:
            self._trimmer.wake()
        else:
            self._runtime.collect()
            _platform.return_freed_memory()

    def _attach(self, payload: Payload, lent: Attachment) -> Attachment | Lent:
        if payload.size <= INLINE_BYTES:
            return payload.tobytes()
        if isinstance(lent, Region) and lent.segment.capacity >= payload.size:
            # The inputs are no longer needed, and writing over them keeps the peak at two copies, not three.
            memory = Region(lent.segment, payload.size).memory
            if not any(np.may_share_memory(memory, array) for array in payload.arrays):
                payload.write(memory)
                return Lent(payload.size)
        region = Region(self._regions.recognize(Segment.create(payload.size)), payload.size, self._regions)
        payload.write(region.memory)
        return region

    def _run(self, task: tasks_pb2.Task, attachment: Attachment) -> Parcel | Later:
        started = time.perf_counter()
        run, objects, put = _read_run(task.run), self._objects, self._runtime.put
        program: _Program = objects[run.program]
        memory, donated, count = memory_of(attachment), program.donated, len(program.donated)
        arguments = []
        for replica, device in enumerate(program.devices):
            row = [
                objects[source] if isinstance(source, int) else put(source.view(memory), device, not donated[index])
                for index, source in enumerate(run.inputs[replica * count : (replica + 1) * count])
            ] + program.weights[replica]
            arguments.append([row[index] for index in program.arguments])
        keep = [
            position
            for position, index in enumerate(program.arguments)
            if index < count and donated[index] and index not in run.donate
            if any(isinstance(source, int) for source in run.inputs[index::count])
        ]
        options = RunOptions(keep, run.launch_id, objects[run.context] if run.context else None)
        outputs, event = self._runtime.execute(program.loaded, arguments, options)

        def finish() -> Parcel:
            try:
                if event is not None:
                    event.result()
                arguments.clear()  # A run that goes on after `execute` needs them until now.
                return self._deliver(task.id, run, program, outputs, attachment, started)
            except Exception as error:
                return failure(task.id, error)

        return finish() if event is None else Later(event, finish)

    def _deliver(
        self, task_id: int, run: _Run, program: _Program, outputs: Sequence[Any], lent: Attachment, started: float
    ) -> Parcel:
        result = tasks_pb2.Result(id=task_id)
        attachment: Attachment | Lent = b""
        if run.keep:
            for number, buffer in zip(run.keep, [buffer for row in outputs for buffer in row], strict=True):
                self._store(number, buffer, result)
        else:
            names = tuple([program.output_names[index] for index in run.outputs])
            attachment = self._attach(self._read([outputs[0][index] for index in run.outputs], names, result), lent)
        result.seconds = time.perf_counter() - started
        return result, attachment

    def _read(self, buffers: Sequence[Any], names: tuple[str, ...], result: tasks_pb2.Result) -> Payload:
        arrays = list(map(self._runtime.get, buffers))
        values, packing = _describe_values(names, tuple([(array.dtype, array.shape) for array in arrays]))
        result.values.CopyFrom(values)
        return Payload(arrays, packing)

    def _store(self, number: int, buffer: Any, result: tasks_pb2.Result) -> None:
        self._objects[number] = buffer
        result.values.outputs.add(tensor=_describe_type(buffer.dtype, tuple(buffer.shape)))

    def _describe(self, _: pb.Empty, memory: Array | bytes, result: tasks_pb2.Result) -> None:
        result.runtime.CopyFrom(pb.RuntimeInfo(version=self._runtime.version, devices=self._runtime.devices))

    def _build(self, build: tasks_pb2.Build, memory: Array | bytes, result: tasks_pb2.Result) -> Payload:
        return self._builder.build(build, memory, result)

    def _load(self, load: tasks_pb2.Load, memory: Array | bytes, result: tasks_pb2.Result) -> None:
        built, devices = load.built, list(load.devices)
        artifact = {file.name: read_layout(file.tensor, len(memory)).view(memory) for file in built.artifact}
        weights, each = [self._objects[number] for number in load.weights], len(built.weights)
        self._objects[load.program] = _Program(
            self._runtime.load(artifact, devices, load.options),
            devices,
            list(built.arguments),
            [spec.donated for spec in built.inputs],
            [weights[replica * each : (replica + 1) * each] for replica in range(len(devices))],
            [spec.name for spec in built.outputs],
        )

    def _put(self, put: pb.PutRequest, memory: Array | bytes, result: tasks_pb2.Result) -> None:
        for value in put.values:
            array = read_layout(value.tensor, len(memory)).view(memory)
            self._store(value.buffer, self._runtime.put(array, put.device, False), result)

    def _fetch(self, fetch: pb.FetchRequest, memory: Array | bytes, result: tasks_pb2.Result) -> Payload:
        return self._read([self._objects[number] for number in fetch.buffers], ("",) * len(fetch.buffers), result)

    def _derive(self, derive: pb.DeriveRequest, memory: Array | bytes, result: tasks_pb2.Result) -> None:
        operation = derive.WhichOneof("operation")
        if operation == "full":
            array = np.broadcast_to(read_layout(derive.fill, len(memory)).view(memory), tuple(derive.full.sizes))
        else:
            array = self._runtime.get(self._objects[derive.source])
        if operation == "reshape":
            array = _array_ops.reshaped(array, tuple(derive.reshape.sizes))
        elif operation == "swap_axes":
            array = _array_ops.with_axes_swapped(array, tuple(derive.swap_axes.sizes))
        self._store(derive.result, self._runtime.put(array, derive.device, False), result)

    def _move_data(self, move: tasks_pb2.MoveData, memory: Array | bytes, result: tasks_pb2.Result) -> None:
        request, runtime = move.request, self._runtime
        # A copy, since the client could change its region between the check and the use.
        movements = _array_ops.as_movements(read_layout(request.movements, len(memory)).view(memory))
        if request.source.buffer:
            source = runtime.get(self._objects[request.source.buffer])
        else:
            source = read_layout(request.source.tensor, len(memory)).view(memory)
        buffer = self._objects[request.target]
        in_place = runtime.host_view(buffer)
        target = runtime.get(buffer).copy() if in_place is None else in_place
        _array_ops.move_data(target, source, movements)
        if in_place is None:
            self._objects[request.target] = runtime.put(target, move.device, False)

    def _create_context(self, create: pb.CreateContextRequest, memory: Array | bytes, result: tasks_pb2.Result) -> None:
        self._objects[create.context] = self._runtime.create_context()
