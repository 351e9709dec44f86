"""A version's program, as a client of the engine that runs published models."""

import functools
from collections.abc import Sequence

from offrun import Unsupported
from offrun._dtypes import Array, Types
from offrun._programs.source import Source
from offrun._signature import Specs, TensorSpec, spec_to_proto
from offrun._wire.messages import Attachment, memory_of
from offrun._wire.tensors import Payload, packing_for, read_layout
from offrun.v1 import execution_pb2 as pb
from offrun.v1 import tensor_pb2

from ..engine.engine import Engine, request_ids
from ..engine.exchange import Exchange, Sink
from ..engine.loaded import Loaded
from ..engine.roles import Role


class Program:
    inputs: Specs
    outputs: Specs
    runtime: str
    device: str
    needs_shapes: bool
    names_bind = True  # Whether input axes of one name must be of one size.

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.lease = engine.leases.open(Role.RUN)
        self.lease.hold()
        self.packed_request = functools.lru_cache(1024)(self._packed_request)

    async def load(self, source: Source, device: str | None) -> None:
        request, payload = source.to_request()
        attachment = await self._attach(payload)
        compiled = (await self._ask(pb.Request(compile=request), attachment))[0].compile
        load = pb.LoadRequest(executable=compiled.executable, device=device)
        loaded = (await self._ask(pb.Request(load=load)))[0].load
        if len(loaded.devices) > 1:
            raise Unsupported(f"the program runs on {len(loaded.devices)} devices, but a model runs on one")
        self.inputs = Specs("input", Specs.from_proto("input", compiled.inputs).required)
        self.outputs = Specs.from_proto("output", compiled.outputs)
        self.runtime, self.device, self.needs_shapes = compiled.runtime, loaded.devices[0], compiled.needs_shapes
        self._handle = loaded.loaded

    def unbind_names(self) -> None:
        loaded = self.lease.get(self._handle, Loaded, "loaded executable")
        loaded.inputs = loaded.inputs.independent()
        self.names_bind = False

    def close(self) -> None:
        self.lease.end()
        self.packed_request.cache_clear()

    def request(self, tensors: Sequence[tensor_pb2.Tensor], outputs: Sequence[int]) -> pb.Request:
        """A call that can be started any number of times."""
        inputs = [tensor_pb2.Value(tensor=tensor) for tensor in tensors]
        names = [self.outputs.names[index] for index in outputs]
        return pb.Request(execute=pb.ExecuteRequest(loaded=self._handle, inputs=inputs, outputs=names, call=True))

    def _packed_request(self, types: Types, outputs: tuple[int, ...]) -> pb.Request:
        return self.request(packing_for(types).tensors, outputs)

    def start(self, request: pb.Request, attachment: Attachment, sink: Sink) -> Exchange:
        request.id = next(request_ids)
        return self._engine.accept(self.lease, request, attachment, sink)

    async def specialize(self, types: Types) -> None:
        specs = [spec_to_proto(TensorSpec("", dtype, shape)) for dtype, shape in types]
        await self._ask(pb.Request(specialize=pb.SpecializeRequest(executable=self._handle, inputs=specs)))

    def check_room(self, size: int) -> None:
        """For made-up inputs, which are as large as the program cares to declare."""
        self._engine.context.check_size(size, "a trial of the model")
        self._engine.supervisor.memory.check(size, "a trial of the model")

    async def run(self, arrays: Sequence[Array]) -> list[Array]:
        payload = Payload(arrays)
        request = self.request(payload.packing.tensors, range(len(self.outputs)))
        response, attachment = await self._ask(request, await self._attach(payload))
        memory = memory_of(attachment)
        return [read_layout(value.tensor, len(memory)).view(memory) for value in response.execute.outputs]

    async def _attach(self, payload: Payload) -> Attachment:
        self._engine.context.check_size(payload.size, "the request")
        return await self._engine.context.attach_aside(payload)

    async def _ask(self, request: pb.Request, attachment: Attachment = b"") -> tuple[pb.Response, Attachment]:
        return await self._engine.ask(self.lease, request, attachment)
