"""Carries out the front process's tasks on a runtime."""

import numpy as np

from offrun import _array_ops
from offrun._dtypes import Array
from offrun._wire.messages import Attachment, Parcel, memory_of
from offrun._wire.regions import Region
from offrun._wire.tensors import Payload, read_layout
from offrun.v1 import execution_pb2 as pb

from ..runtimes import Runtime, RuntimeSettings
from . import tasks_pb2
from .builder import Builder
from .heap import Heap
from .runner import Later, Runner
from .store import Store


class Performer:
    def __init__(self, name: str, runtime: Runtime, settings: RuntimeSettings) -> None:
        self._runtime = runtime
        self._store = Store(runtime)
        self._objects = self._store.objects
        self._runner = Runner(self._store)
        self._builder = Builder(name, runtime, settings)
        self._heap = Heap(runtime.collect)

    def perform(self, task: tasks_pb2.Task, attachment: Attachment) -> Parcel | Later:
        self._heap.note_use()
        try:
            for number in task.free:
                self._objects.pop(number, None)
            if isinstance(attachment, Region):
                attachment.pool = self._store.regions
                attachment.segment = attachment.pool.recognize(attachment.segment)
            if run := task.run:
                return self._runner.run(task.id, run, attachment)
            kind, result = task.WhichOneof("work"), tasks_pb2.Result()
            payload = getattr(self, f"_{kind}")(getattr(task, kind), memory_of(attachment), result) if kind else None
            lent = b"" if kind == "build" else attachment  # A build's source is needed again.
            return task.id, result.SerializeToString(), b"" if payload is None else self._store.attach(payload, lent)
        except Exception as error:
            return self._store.failure(task.id, error)

    def _describe(self, _: pb.Empty, memory: Array | bytes, result: tasks_pb2.Result) -> None:
        result.runtime.CopyFrom(pb.RuntimeInfo(version=self._runtime.version, devices=self._runtime.devices))

    def _build(self, build: tasks_pb2.Build, memory: Array | bytes, result: tasks_pb2.Result) -> Payload:
        return self._builder.build(build, memory, result)

    def _load(self, load: tasks_pb2.Load, memory: Array | bytes, result: tasks_pb2.Result) -> None:
        self._runner.load(load, memory)

    def _put(self, put: pb.PutRequest, memory: Array | bytes, result: tasks_pb2.Result) -> None:
        for value in put.values:
            array = read_layout(value.tensor, len(memory)).view(memory)
            self._objects[value.buffer] = self._runtime.put(array, put.device, False)

    def _fetch(self, fetch: pb.FetchRequest, memory: Array | bytes, result: tasks_pb2.Result) -> Payload:
        return self._store.read([self._objects[number] for number in fetch.buffers], ("",) * len(fetch.buffers), result)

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
        self._store.keep([derive.result], [self._runtime.put(array, derive.device, False)], result)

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
