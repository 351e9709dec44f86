"""What a worker holds for the front process, and how its tensors get into a result."""

import errno
import functools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from offrun import Error, ResourceExhausted
from offrun._dtypes import Types
from offrun._wire.messages import Attachment, Lent, Parcel
from offrun._wire.regions import INLINE_BYTES, Region, RegionPool, Segment
from offrun._wire.tensors import Packing, Payload, describe, packing_for
from offrun.v1 import execution_pb2 as pb
from offrun.v1 import tensor_pb2

from ..runtimes import Runtime
from . import tasks_pb2


@functools.lru_cache(1024)
def _describe_packed(names: tuple[str, ...], types: Types) -> tuple[bytes, Packing]:
    packing = packing_for(types)
    values = [tensor_pb2.Value(name=name, tensor=tensor) for name, tensor in zip(names, packing.tensors, strict=True)]
    return pb.Response(execute=pb.ExecuteResponse(outputs=values)).SerializeToString(), packing


@functools.lru_cache(1024)
def _describe_kept(types: Types) -> bytes:
    values = [tensor_pb2.Value(tensor=describe(*each)) for each in types]
    return pb.Response(execute=pb.ExecuteResponse(outputs=values)).SerializeToString()


def failure(task_id: int, error: Error) -> Parcel:
    message = str(error).encode(errors="replace").decode()
    return task_id, tasks_pb2.Result(error=pb.Error(reason=error.reason, message=message)).SerializeToString(), b""


class Store:
    """The front orders the tasks that touch one buffer, so nothing here needs a lock."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.objects: dict[int, Any] = {0: None}
        self.regions = RegionPool()

    def failure(self, task_id: int, error: Exception) -> Parcel:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
            error = ResourceExhausted(f"the server is out of memory: {error}")
        known = error if isinstance(error, Error) else self.runtime.explain(error)
        if isinstance(known, ResourceExhausted) and "--max-" not in str(known):
            known = ResourceExhausted(f"{known} (on the CPU, the limit is the server's --max-memory-bytes)")
        if known is None:
            logging.error("a task failed", exc_info=error)
        error.__traceback__ = None  # A future may hold the error, and so would hold the run's buffers.
        return failure(task_id, known or Error(f"{type(error).__name__}: {error}"))

    def keep(self, numbers: Sequence[int], buffers: Sequence[Any], result: tasks_pb2.Result) -> None:
        self.objects.update(zip(numbers, buffers, strict=True))
        result.response = _describe_kept(tuple([(buffer.dtype, tuple(buffer.shape)) for buffer in buffers]))

    def read(self, buffers: Sequence[Any], names: tuple[str, ...], result: tasks_pb2.Result) -> Payload:
        arrays = list(map(self.runtime.get, buffers))
        result.response, packing = _describe_packed(names, tuple([(array.dtype, array.shape) for array in arrays]))
        return Payload(arrays, packing)

    def attach(self, payload: Payload, lent: Attachment) -> Attachment | Lent:
        if payload.size <= INLINE_BYTES:
            return payload.tobytes()
        if isinstance(lent, Region) and lent.segment.capacity >= payload.size:
            # The inputs are no longer needed, and writing over them keeps the peak at two copies, not three.
            memory = Region(lent.segment, payload.size).memory
            if not any(np.may_share_memory(memory, array) for array in payload.arrays):
                payload.write(memory)
                return Lent(payload.size)
        region = Region(Segment.create(payload.size), payload.size)
        region.segment.fill(payload.pieces())
        return region
