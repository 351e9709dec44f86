"""Programs: compiled once for each platform and set of shapes, and loaded once for each worker and device."""

import dataclasses
import functools
import math
from collections.abc import Sequence

from offrun import WorkerCrashed
from offrun._dtypes import Shape
from offrun._errors import error_for
from offrun._signature import Specs, spec_from_proto
from offrun._wire.messages import Attachment
from offrun.v1 import execution_pb2 as pb

from ..workers import tasks_pb2
from ..workers.process import Worker
from ..workers.residents import Resident
from ..workers.supervisor import Supervisor
from ..workers.tenants import Requester
from .buffers import Block, put_blocks
from .once import Once

MAX_SHAPES = 64


@dataclasses.dataclass
class _Variant:
    built: tasks_pb2.Built
    # Dropped once loaded: for another device or after a crash it comes from the compile cache.
    artifact: Attachment | None
    instances: Once[Instance] = dataclasses.field(default_factory=lambda: Once(16))


class Instance(Resident):
    """Compiled code in a worker, ready to run."""

    __slots__ = ("fastest", "fixed_time", "output_bytes", "output_sizes", "sized")

    def __init__(self, worker: Worker, built: tasks_pb2.Built, digest: str) -> None:
        super().__init__(worker)
        self.fixed_time = built.fixed_time
        self.fastest = math.inf
        sizes = [spec_from_proto(spec).nbytes for spec in built.outputs]
        self.sized = None not in sizes  # Or some are known only after a run, and count as nothing here.
        self.output_sizes = [size or 0 for size in sizes]
        self.output_bytes = sum(self.output_sizes)
        worker.programs[self.number] = digest

    def __del__(self) -> None:
        self.worker.programs.pop(self.number, None)
        self.worker.longest_runs.pop(self.number, None)
        super().__del__()

    @property
    def quick(self) -> bool:
        """Too short to be worth a thread of its own, whatever the inputs hold."""
        return self.fixed_time and self.fastest < 100e-6


class Executable:
    """Equal compile requests share one of these, even across leases, since nothing in it is a client's state."""

    inputs: Specs
    outputs: Specs
    built: tasks_pb2.Built

    def __init__(self, supervisor: Supervisor, runtime: str, build: tasks_pb2.Build, source: Attachment) -> None:
        self.runtime, self.request, self.source = runtime, build.source, source
        self.digest = build.digest
        self._supervisor, self.build = supervisor, build
        self._first: Once[_Variant] = Once(1)
        self._variants: Once[_Variant] = Once(MAX_SHAPES)
        self._weights: Once[list[Block]] = Once(16)

    async def check(self, requester: Requester) -> None:
        """Compile it, or only read it if it needs shapes."""
        self.built = (await self._first.get(None, functools.partial(self._compile, "", ()), requester)).built
        self.inputs = Specs.from_proto("input", self.built.inputs)
        self.outputs = Specs.from_proto("output", self.built.outputs)

    async def outputs_for(self, platform: str, shapes: Sequence[Shape], requester: Requester) -> tasks_pb2.Built:
        return (await self._variant(platform, shapes, requester)).built

    async def instance(
        self, worker: Worker, devices: tuple[str, ...], shapes: Sequence[Shape], requester: Requester
    ) -> Instance:
        platform = devices[0].partition(":")[0]
        variant = await self._variant(platform, shapes, requester)

        async def load(waiting: Requester) -> Instance:
            artifact, variant.artifact = variant.artifact, None
            built = variant.built
            if artifact is None:
                again = await self._compile(platform, shapes, waiting)
                built, artifact = again.built, again.artifact or b""
            instance = Instance(worker, built, self.digest)
            weights = [
                block for device in devices for block in await self._resident_weights(built, worker, device, waiting)
            ]
            task = tasks_pb2.Load(
                program=instance.number,
                built=built,
                devices=devices,
                options=self.request.options,
                weights=[block.number for block in weights],
            )
            await worker.ask(tasks_pb2.Task(load=task), artifact, requester=waiting, must_run=True)
            return instance

        return await variant.instances.get((worker, devices), load, requester)

    async def _variant(self, platform: str, shapes: Sequence[Shape], requester: Requester) -> _Variant:
        if not self.built.needs_shapes and platform == self.built.platform:
            return await self._first.get(None, functools.partial(self._compile, "", ()), requester)
        key = (platform, *shapes) if self.built.needs_shapes else platform
        return await self._variants.get(key, functools.partial(self._compile, platform, shapes), requester)

    async def _compile(self, platform: str, shapes: Sequence[Shape], requester: Requester) -> _Variant:
        build = tasks_pb2.Build()
        build.CopyFrom(self.build)
        if platform and platform != self.built.platform:  # Left out otherwise, so that the cache has one key for it.
            build.platform = platform
        if platform and self.built.needs_shapes:
            build.shapes.extend(pb.Shape(sizes=shape) for shape in shapes)
        try:
            return _Variant(*await self._supervisor.build(self.runtime, build, self.source, requester))
        except WorkerCrashed as error:
            raise error_for("COMPILE_ERROR", f"the program could not be compiled: {error}") from None

    async def _resident_weights(
        self, built: tasks_pb2.Built, worker: Worker, device: str, requester: Requester
    ) -> list[Block]:
        if not built.weights:
            return []
        tensors = [self.request.params[position].tensor for position in built.weights]
        return await self._weights.get(
            (worker, device), lambda _: put_blocks(worker, device, tensors, self.source, None), requester
        )
