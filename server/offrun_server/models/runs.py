"""One run of a model's program: what goes to it, and how its outputs get back to the calls."""

import time
from typing import NamedTuple

import numpy as np

from offrun._wire.messages import Attachment, memory_of
from offrun._wire.regions import INLINE_BYTES, Region
from offrun._wire.tensors import Payload, packing_for
from offrun.v1 import execution_pb2 as pb

from ..engine.context import Context
from ..engine.exchange import Exchange
from .batching import Batching, Extent
from .calls import Form
from .program import Program, output_layouts


class Call(NamedTuple):
    exchange: Exchange
    form: Form
    attachment: Attachment
    arrived: int


class Run:
    """A call that needs no padding, run by itself. Its bytes pass through untouched."""

    def __init__(self, calls: list[Call]) -> None:
        self.calls, self.started = calls, time.perf_counter_ns()
        self.exchange: Exchange | None = None

    def prepare(self, room: int) -> tuple[pb.Request, Attachment]:
        """`room` is a guess at the size of the outputs, so that they can land in reused memory."""
        return self.calls[0].form.request, self.calls[0].attachment

    def answer(self, response: bytes, attachment: Attachment) -> None:
        """It raises the run's error."""
        call = self.calls[0]
        call.exchange.answer(call.form.answer_to_own_run(response), attachment)


class BatchRun(Run):
    def __init__(self, calls: list[Call], batching: Batching, program: Program, context: Context) -> None:
        super().__init__(calls)
        self._batching, self._program, self._context = batching, program, context
        self._extents: list[Extent] = [call.form.extent for call in calls]  # type: ignore[misc]
        self._types = batching.types(self._extents)
        wanted = {call.form.positions for call in calls}
        self._positions = wanted.pop() if len(wanted) == 1 else tuple(sorted(set().union(*wanted)))

    def prepare(self, room: int) -> tuple[pb.Request, Attachment]:
        packing = packing_for(self._types)
        self._context.check_size(packing.size, "the batch")
        region = self._context.region(packing.size, room) if packing.size > INLINE_BYTES else None
        memory = np.zeros(packing.size, np.uint8) if region is None else region.memory
        places = zip(self._types, packing.offsets, strict=True)
        targets = [np.ndarray(shape, dtype, memory, offset) for (dtype, shape), offset in places]
        inputs = [call.form.arrays(call.attachment) for call in self.calls]
        self._batching.merge(list(zip(self._extents, inputs, strict=True)), targets)
        request = self._program.packed_request(self._types, self._positions)
        request.expected_bytes = room
        return request, memory.tobytes() if region is None else region

    def answer(self, response: bytes, attachment: Attachment) -> None:
        memory, positions = memory_of(attachment), self._positions
        outputs = [layout.view(memory) for layout in output_layouts(response, len(memory))]
        _, (rows, *_) = self._types[0]
        for call, arrays in zip(self.calls, self._batching.split(self._extents, positions, outputs, rows), strict=True):
            form = call.form
            if form.positions != positions:
                arrays = [arrays[positions.index(position)] for position in form.positions]
            described, packing = form.answer_from_batch(tuple([(array.dtype, array.shape) for array in arrays]))
            call.exchange.answer(described, self._attach(Payload(arrays, packing), call.attachment))

    def _attach(self, payload: Payload, lent: Attachment) -> Attachment:
        if payload.size <= INLINE_BYTES:
            return payload.tobytes()
        if not isinstance(lent, Region) or lent.segment.capacity < payload.size:
            lent = self._context.region(payload.size)
        lent.size = payload.size
        payload.write(lent.memory)
        return lent
