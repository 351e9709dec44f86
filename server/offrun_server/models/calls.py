"""A call to a model: how it is checked, and how it is answered."""

import math
from collections.abc import Sequence

import numpy as np

from offrun import InvalidArgument
from offrun._dtypes import Array, Types
from offrun._wire.messages import Attachment, memory_of, view_of
from offrun._wire.tensors import Packing, Payload, packing_for
from offrun.v1 import execution_pb2 as pb
from offrun.v1 import tensor_pb2

from ..engine.context import Context
from ..engine.engine import Engine
from ..engine.exchange import Exchange
from ..engine.responses import parsed_response
from ..engine.running import key_of
from .batching import Batching, Extent
from .program import Program
from .signature import Signature

_MAX_ANSWERS = 64


class Form:
    """What all calls with the same descriptions have in common. It is checked once.

    `request` runs such a call by itself. `positions` are the program's outputs that it wants.
    """

    def __init__(
        self,
        infer: pb.InferRequest,
        attachment: Attachment,
        context: Context,
        version: int,
        program: Program,
        signature: Signature,
        batching: Batching | None,
    ) -> None:
        self._version, self._signature = version, signature
        inputs = signature.inputs
        given = dict(zip(inputs.bind([key_of(value) for value in infer.inputs]), infer.inputs, strict=True))
        tensors = [given[index].tensor for index in range(len(inputs))]
        layouts = [context.layout(t, attachment, f"input {n!r}") for n, t in zip(inputs.names, tensors, strict=True)]
        inputs.check((index, layout.dtype, layout.shape) for index, layout in enumerate(layouts))
        signature.check_rows([layout.shape for layout in layouts])
        self.rows = layouts[0].shape[0] if signature.max_rows else 1
        self.width = sum(math.prod(layout.shape[1:]) for layout in layouts)  # The elements in a row.
        self.needs_bytes = max((layout.end for layout in layouts), default=0)

        for index, (name, layout) in enumerate(zip(inputs.names, layouts, strict=True)):
            if (shape := signature.for_program(name, layout.shape)) != layout.shape:
                if layout.strides:
                    raise InvalidArgument(f"input {name!r} is reshaped for the program, so it cannot have strides")
                layouts[index] = layout._replace(shape=shape)
                tensors[index] = tensor_pb2.Tensor(dtype=tensors[index].dtype, shape=shape, byte_offset=layout.offset)
        self._layouts = layouts
        self.types: Types = tuple((layout.dtype, layout.shape) for layout in layouts)

        wanted = signature.outputs.indices(infer.outputs) or range(len(signature.outputs))
        self._names = [signature.outputs.names[index] for index in wanted]
        self.positions = tuple(signature.output_positions[index] for index in wanted)
        self.request = program.request(tensors, self.positions)
        self.extent: Extent | None = None
        self.runs_as_it_is = True
        if batching is not None:
            self.extent = batching.extent([layout.shape for layout in layouts])
            self.runs_as_it_is = batching.types([self.extent]) == self.types
        self._own_answers: dict[bytes, bytes] = {}
        self._shared_answers: dict[Types, tuple[bytes, Packing]] = {}

    def arrays(self, attachments: Sequence[Attachment]) -> list[Array]:
        """The inputs of several such calls, with their rows joined."""
        if len(attachments) == 1:
            return [layout.view(memory_of(attachments[0])) for layout in self._layouts]
        size = self.needs_bytes
        joined = b"".join([view_of(attachment)[:size] for attachment in attachments])
        stacks = []
        for layout in self._layouts:
            first = layout.view(joined)
            stack = np.ndarray(
                (len(attachments), *first.shape), first.dtype, joined, layout.offset, (size, *first.strides)
            )
            stacks.append(stack.reshape(len(attachments) * len(first), *first.shape[1:]))
        return stacks

    def answer_to_own_run(self, response: bytes) -> bytes:
        """The program's response, as the caller is to see it. It raises the run's error."""
        answer = self._own_answers.get(response)
        if answer is None:
            answer = self._describe([value.tensor for value in parsed_response(response).execute.outputs])
            if len(self._own_answers) < _MAX_ANSWERS:
                self._own_answers[response] = answer
        return answer

    def answer_from_batch(self, types: Types) -> tuple[bytes, Packing]:
        known = self._shared_answers.get(types)
        if known is None:
            packing = packing_for(types)
            known = self._describe(packing.tensors), packing
            if len(self._shared_answers) < _MAX_ANSWERS:
                self._shared_answers[types] = known
        return known

    def _describe(self, tensors: Sequence[tensor_pb2.Tensor]) -> bytes:
        execute = pb.ExecuteResponse(model_version=self._version)
        for name, tensor in zip(self._names, tensors, strict=True):
            value = execute.outputs.add(name=name, tensor=tensor)
            value.tensor.shape[:] = self._signature.for_caller(name, tuple(tensor.shape))
        return pb.Response(execute=execute).SerializeToString()


async def replace_buffers(front: Engine, exchange: Exchange) -> None:
    """Put the contents of a call's buffers in its attachment, since a model's worker holds no client's data."""
    values = exchange.request.infer.inputs
    request = pb.Request(fetch=pb.FetchRequest(buffers=[value.buffer for value in values if value.buffer]))
    response, fetched = await front.ask(exchange.lease, request)
    contents = iter(response.execute.outputs)
    sources = [(next(contents), fetched) if value.buffer else (value, exchange.attachment) for value in values]
    arrays = [front.context.layout(v.tensor, data, f"input {v.name!r}").view(memory_of(data)) for v, data in sources]
    payload = Payload(arrays)
    front.context.check_size(payload.size, "the request")
    exchange.attachment = await front.context.attach_aside(payload)
    for value, tensor in zip(values, payload.packing.tensors, strict=True):
        value.buffer = 0
        value.tensor.CopyFrom(tensor)
