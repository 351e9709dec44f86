"""Handlers for the requests about programs."""

import hashlib
import weakref
from concurrent.futures import ThreadPoolExecutor

import anyio.to_thread

from offrun import CompileError, InvalidArgument, PermissionDenied, Unsupported, _platform
from offrun._array_ops import checked_shape
from offrun._dtypes import dtype_from_proto
from offrun._programs.source import Source
from offrun._wire.messages import Attachment, memory_of, view_of
from offrun._wire.regions import INLINE_BYTES, Region, Segment
from offrun.v1 import execution_pb2 as pb

from ..programs.formats import HEAD_BYTES, Format
from ..workers import tasks_pb2
from ..workers.process import pinned
from .context import Context, Rest
from .exchange import Exchange
from .executables import Executable
from .loaded import Loaded

_HASHED_BYTES = 16 << 20  # By one thread.


class Compiling:
    def __init__(self, context: Context) -> None:
        self._context, self._supervisor = context, context.supervisor
        self._by_digest: weakref.WeakValueDictionary[str, Executable] = weakref.WeakValueDictionary()

    async def compile(self, exchange: Exchange) -> None:
        request, lease = exchange.request.compile, exchange.lease
        number = lease.check_new(request.executable)
        self._context.check_program(request.program)
        for value in (*request.program.files, *request.params):
            self._context.layout(value.tensor, exchange.attachment, f"{value.name or 'a weight'!r}")
        source = exchange.attachment
        if isinstance(source, Region) and source.pool is None:
            # A client can change its own region, and would pass a check or a hash with other bytes.
            source = await self._copy(source)
        program = next(iter(Source.from_request(request, memory_of(source)).files.values()))
        runtime, format = self._choose_runtime(request.runtime, program[:HEAD_BYTES].tobytes())
        if format.native and not self._context.allow_native_code:
            raise PermissionDenied(
                f"a {format.name} program is native code, which would run with the server's rights; "
                "start the server with --allow-native-code to take it from clients"
            )
        self._supervisor.worker(runtime, lease)  # It starts up while the program compiles.

        request.executable, request.runtime = 0, runtime
        digest = await anyio.to_thread.run_sync(_digest, request, source)
        build = tasks_pb2.Build(source=request, format=format.name, digest=digest)
        executable = self._by_digest.setdefault(digest, Executable(self._supervisor, runtime, build, source))
        del source, program
        exchange.check_wanted()
        await executable.check(exchange)
        exchange.check_wanted()
        built = executable.built
        for spec in (*built.inputs, *built.outputs):
            self._context.check_rank(spec.shape, f"the program's tensor {spec.name!r}")
        compiled = pb.CompileResponse(
            lease=lease.id,
            executable=lease.add(number, executable),
            inputs=built.inputs,
            outputs=built.outputs,
            runtime=runtime,
            replicas=built.replicas,
            needs_shapes=built.needs_shapes,
        )
        exchange.answer(pb.Response(compile=compiled))

    def _choose_runtime(self, named: str, head: bytes) -> tuple[str, Format]:
        supervisor = self._supervisor
        if named:
            supervisor.provider(named)
        takers = {
            name: format
            for name, provider in supervisor.providers.items()
            if (format := next((format for format in provider.formats if format.matches(head)), None))
        }
        if not takers:
            known = dict.fromkeys(f.name for name in supervisor.installed for f in supervisor.providers[name].formats)
            raise CompileError(
                f"the program starts with {head[:12]!r}, which is no format that this server knows: "
                f"{', '.join(known)}. Text must be UTF-8"
            )
        if named and named not in takers:
            format = next(iter(takers.values()))
            raise Unsupported(f"runtime {named!r} does not take {format.name} programs; {list(takers)} can")
        name = named or next((name for name in takers if name in supervisor.installed), next(iter(takers)))
        return supervisor.provider(name).name, takers[name]

    def load(self, exchange: Exchange) -> Rest:
        request, lease = exchange.request.load, exchange.lease
        executable = lease.get(request.executable, Executable, "executable")

        async def rest() -> None:
            runtime, built = executable.runtime, executable.built
            _, first = await self._supervisor.find_device(request.device or built.platform, runtime)
            platform = first.partition(":")[0]
            present = [name for name in (await self._supervisor.describe(runtime)).devices if name.startswith(platform)]
            devices = tuple(present[present.index(first) :][: built.replicas])
            if len(devices) < built.replicas:
                raise Unsupported(
                    f"the program needs {built.replicas} devices, but from {first!r} on there are {devices}"
                )
            if not built.needs_shapes:
                worker = self._supervisor.worker(runtime, lease, executable.digest)
                with pinned([worker]):
                    await executable.instance(worker, devices, (), exchange)
            exchange.check_wanted()
            number = lease.add(request.loaded, Loaded(executable, devices))
            exchange.answer(pb.Response(load=pb.LoadResponse(loaded=number, devices=devices)))

        return rest()

    def specialize(self, exchange: Exchange) -> Rest:
        request = exchange.request.specialize
        found = exchange.lease.get(request.executable, object, "executable")
        if isinstance(found, Loaded):
            executable, platform = found.executable, found.devices[0].partition(":")[0]
        else:
            executable = exchange.lease.get(request.executable, Executable, "executable")
            platform = executable.built.platform
        if len(request.inputs) != len(executable.inputs):
            raise InvalidArgument(f"{len(request.inputs)} inputs were given, but the program takes {executable.inputs}")
        for spec in request.inputs:
            self._context.check_rank(spec.shape, "an input")
        types = [(index, dtype_from_proto(s.dtype), checked_shape(s.shape)) for index, s in enumerate(request.inputs)]
        executable.inputs.check(types)

        async def rest() -> None:
            built = await executable.outputs_for(platform, [shape for _, _, shape in types], exchange)
            exchange.answer(pb.Response(specialize=pb.SpecializeResponse(outputs=built.outputs)))

        return rest()

    def source(self, exchange: Exchange) -> Rest:
        executable = exchange.lease.get(exchange.request.source.executable, Executable, "executable")

        async def rest() -> None:
            # A copy, since a client can write to a region that it is sent.
            copy = await self._copy(executable.source)
            exchange.answer(pb.Response(source=executable.request), copy)

        return rest()

    async def _copy(self, attachment: Attachment) -> Attachment:
        size = len(attachment)
        self._supervisor.memory.check(size, "the program")
        if size <= INLINE_BYTES:
            return bytes(memory_of(attachment))
        region = Region(Segment.create(size), size)
        self._supervisor.memory.count(region, size)
        await anyio.to_thread.run_sync(region.segment.fill, [view_of(attachment)])
        return region


def _digest(request: pb.CompileRequest, source: Attachment) -> str:
    digest = hashlib.sha256(hashlib.sha256(request.SerializeToString(deterministic=True)).digest())
    memory = view_of(source)
    pieces = [memory[start : start + _HASHED_BYTES] for start in range(0, len(memory), _HASHED_BYTES)]
    with ThreadPoolExecutor(_platform.usable_cores()) as pool:
        for piece in pool.map(hashlib.sha256, pieces):
            digest.update(piece.digest())
    return digest.hexdigest()
