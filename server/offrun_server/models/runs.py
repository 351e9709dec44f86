"""One run of a model's program: what goes to it, and how its outputs get back to the calls."""

import itertools
import operator
import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from offrun._dtypes import Array
from offrun._wire.messages import Attachment, memory_of
from offrun._wire.regions import INLINE_BYTES
from offrun._wire.tensors import Packing, Payload, packing_for
from offrun.v1 import execution_pb2 as pb

from ..engine.context import Context
from ..engine.exchange import Exchange
from ..engine.responses import output_layouts
from .batching import Batching
from .calls import Form
from .program import Program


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
        """`room` is a guess at the size of a batch's outputs, so that they can land in reused memory."""
        return self.calls[0].form.request, self.calls[0].attachment

    def answer(self, response: bytes, attachment: Attachment) -> None:
        """It raises the run's error."""
        call = self.calls[0]
        call.exchange.answer(call.form.answer_to_own_run(response), attachment)


class BatchRun(Run):
    """Small calls in a row that have one form are handled as one, since a view of each would cost more than a copy."""

    def __init__(self, calls: list[Call], batching: Batching, program: Program, context: Context) -> None:
        super().__init__(calls)
        self._batching, self._program, self._context = batching, program, context
        self._groups: list[tuple[Form, list[Call]]] = []
        for form, run in itertools.groupby(calls, operator.attrgetter("form")):
            alike = list(run)
            self._groups += [(form, alike)] if form.needs_bytes <= INLINE_BYTES else [(form, [one]) for one in alike]
        self._extents = [form.extent.times(len(alike)) for form, alike in self._groups]  # type: ignore[union-attr]
        self._types = batching.types(self._extents)
        wanted = {form.positions for form, _ in self._groups}
        self._positions = wanted.pop() if len(wanted) == 1 else tuple(sorted(set().union(*wanted)))

    def prepare(self, room: int) -> tuple[pb.Request, Attachment]:
        packing = packing_for(self._types)
        self._context.check_size(packing.size, "the batch")
        region = self._context.region(packing.size, room) if packing.size > INLINE_BYTES else None
        memory = np.zeros(packing.size, np.uint8) if region is None else region.memory
        places = zip(self._types, packing.offsets, strict=True)
        targets = [np.ndarray(shape, dtype, memory, offset) for (dtype, shape), offset in places]
        members = [form.arrays([call.attachment for call in alike]) for form, alike in self._groups]
        self._batching.merge(members, targets)
        request = self._program.packed_request(self._types, self._positions)
        request.expected_bytes = room
        return request, memory.tobytes() if region is None else region

    def answer(self, response: bytes, attachment: Attachment) -> None:
        memory, positions = memory_of(attachment), self._positions
        outputs = [layout.view(memory) for layout in output_layouts(response, len(memory))]
        parts = self._batching.split(self._extents, positions, outputs, [shape for _, shape in self._types])
        for (form, alike), arrays in zip(self._groups, parts, strict=True):
            if form.positions != positions:
                arrays = [arrays[positions.index(position)] for position in form.positions]
            stacks = [array.reshape(len(alike), len(array) // len(alike), *array.shape[1:]) for array in arrays]
            described, packing = form.answer_from_batch(tuple([(stack.dtype, stack.shape[1:]) for stack in stacks]))
            for call, its_bytes in zip(alike, self._attach_each(stacks, packing, alike), strict=True):
                call.exchange.answer(described, its_bytes)

    def _attach_each(self, stacks: list[Array], packing: Packing, calls: list[Call]) -> Iterable[Attachment]:
        """Each of `stacks` is an output, with an axis for the calls in front."""
        size = packing.size
        if not 0 < size <= INLINE_BYTES:
            payloads = (Payload([stack[number] for stack in stacks], packing) for number in range(len(calls)))
            return map(self._context.attach, payloads, [call.attachment for call in calls], strict=True)
        table = np.zeros((len(calls), size), np.uint8)
        for stack, offset in zip(stacks, packing.offsets, strict=True):
            columns = np.frombuffer(stack.tobytes(), np.uint8).reshape(len(calls), -1)
            table[:, offset : offset + columns.shape[1]] = columns
        return table.view(f"V{size}").ravel().tolist()  # type: ignore[no-any-return]
