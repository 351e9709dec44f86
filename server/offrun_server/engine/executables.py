"""Programs: compiled once for each platform and set of shapes, and loaded once for each worker and device."""

import asyncio
import dataclasses
import math
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Generic, TypeVar

from offrun import Error, WorkerCrashed
from offrun._dtypes import Shape
from offrun._errors import error_for
from offrun._signature import Specs
from offrun._wire.messages import Attachment
from offrun.v1 import execution_pb2 as pb

from ..workers import tasks_pb2
from ..workers.process import Resident, Worker
from ..workers.supervisor import Supervisor
from .buffers import Block, put_blocks

T = TypeVar("T")

MAX_SHAPES = 64


class Once(Generic[T]):
    """Remembers the `limit` results used last. Callers that ask for one key at one time share the work."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._results: dict[Hashable, asyncio.Future[T | pb.Error]] = {}

    async def get(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        known = self._results.pop(key, None)
        result = self._results[key] = known or asyncio.get_running_loop().create_future()
        if known is None:
            if len(self._results) > self._limit:
                del self._results[next(iter(self._results))]
            try:
                result.set_result(await make())
            except BaseException as error:
                self._results.pop(key, None)
                reason = error.reason if isinstance(error, Error) else Error.reason
                result.set_result(pb.Error(reason=reason, message=str(error)))
                raise
        outcome = await result
        if isinstance(outcome, pb.Error):
            raise error_for(outcome.reason, outcome.message)
        return outcome


@dataclasses.dataclass
class _Variant:
    built: tasks_pb2.Built
    # Dropped once loaded: for another device or after a crash it comes from the compile cache.
    artifact: Attachment | None
    instances: Once["Instance"] = dataclasses.field(default_factory=lambda: Once(16))


class Instance(Resident):
    """Compiled code in a worker, ready to run."""

    __slots__ = ("fastest", "fixed_time")

    def __init__(self, worker: Worker, fixed_time: bool) -> None:
        super().__init__(worker)
        self.fixed_time = fixed_time
        self.fastest = math.inf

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
        self._supervisor, self.build = supervisor, build
        self._first: Once[_Variant] = Once(1)
        self._variants: Once[_Variant] = Once(MAX_SHAPES)
        self._weights: Once[list[Block]] = Once(16)

    async def check(self) -> None:
        """Compile it, or only read it if it needs shapes."""
        self.built = (await self._first.get(None, lambda: self._compile("", ()))).built
        self.inputs = Specs.from_proto("input", self.built.inputs)
        self.outputs = Specs.from_proto("output", self.built.outputs)

    async def outputs_for(self, platform: str, shapes: Sequence[Shape]) -> tasks_pb2.Built:
        return (await self._variant(platform, shapes)).built

    async def instance(self, worker: Worker, devices: tuple[str, ...], shapes: Sequence[Shape]) -> Instance:
        platform = devices[0].partition(":")[0]
        variant = await self._variant(platform, shapes)

        async def load() -> Instance:
            artifact, variant.artifact = variant.artifact, None
            built = variant.built
            if artifact is None:
                again = await self._compile(platform, shapes)
                built, artifact = again.built, again.artifact or b""
            instance = Instance(worker, built.fixed_time)
            weights = [block for device in devices for block in await self._resident_weights(built, worker, device)]
            task = tasks_pb2.Load(
                program=instance.number,
                built=built,
                devices=devices,
                options=self.request.options,
                weights=[block.number for block in weights],
            )
            await worker.ask(tasks_pb2.Task(load=task), artifact)
            return instance

        return await variant.instances.get((worker, devices), load)

    async def _variant(self, platform: str, shapes: Sequence[Shape]) -> _Variant:
        if not self.built.needs_shapes and platform == self.built.platform:
            return await self._first.get(None, lambda: self._compile("", ()))
        key = (platform, *shapes) if self.built.needs_shapes else platform
        return await self._variants.get(key, lambda: self._compile(platform, shapes))

    async def _compile(self, platform: str, shapes: Sequence[Shape]) -> _Variant:
        build = tasks_pb2.Build()
        build.CopyFrom(self.build)
        if platform and platform != self.built.platform:  # Left out otherwise, so that the cache has one key for it.
            build.platform = platform
        if platform and self.built.needs_shapes:
            build.shapes.extend(pb.Shape(sizes=shape) for shape in shapes)
        try:
            return _Variant(*await self._supervisor.build(self.runtime, build, self.source))
        except WorkerCrashed as error:
            raise error_for("COMPILE_ERROR", f"the program could not be compiled: {error}") from None

    async def _resident_weights(self, built: tasks_pb2.Built, worker: Worker, device: str) -> list[Block]:
        if not built.weights:
            return []
        tensors = [self.request.params[position].tensor for position in built.weights]
        return await self._weights.get((worker, device), lambda: put_blocks(worker, device, tensors, self.source))
