"""The handler that saves an executable in one of its runtime's own formats."""

import anyio.to_thread

from offrun import CompileError, PermissionDenied, WorkerCrashed
from offrun._wire.messages import Attachment, memory_of
from offrun._wire.regions import Region, Segment
from offrun.v1 import execution_pb2 as pb

from ..workers import tasks_pb2
from .context import Context, Rest
from .exchange import Exchange
from .executables import Executable


def export(context: Context, exchange: Exchange) -> Rest:
    request = exchange.request.export
    executable = exchange.lease.get(request.executable, Executable, "executable")
    for file in request.existing:
        context.layout(file.tensor, exchange.attachment, repr(file.name))
    if request.existing and not context.allow_native_code:
        raise PermissionDenied(
            f"the {request.format} to append to is native code, which the server would have to open; "
            "start the server with --allow-native-code to take it from clients"
        )

    async def rest() -> None:
        build = tasks_pb2.Build(export=request, export_offset=len(executable.source))
        build.MergeFrom(executable.build)
        if len(exchange.attachment):
            context.supervisor.memory.check(len(executable.source) + len(exchange.attachment), "the export")
        attachment = await anyio.to_thread.run_sync(_joined, executable.source, exchange.attachment)
        try:
            built, files = await context.supervisor.build(executable.runtime, build, attachment, exchange)
        except WorkerCrashed as error:
            raise CompileError(f"the program could not be saved as a {request.format}: {error}") from None
        exchange.answer(pb.Response(export=pb.ExportResponse(files=built.artifact)), files)

    return rest()


def _joined(first: Attachment, second: Attachment) -> Attachment:
    if not len(second):
        return first
    region = Region(Segment.create(len(first) + len(second)), len(first) + len(second))
    region.memory[: len(first)] = memoryview(memory_of(first))
    region.memory[len(first) :] = memoryview(memory_of(second))
    return region
