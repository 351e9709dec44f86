"""`offrun.v1.ExecutionService` on grpc.aio."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NoReturn

import anyio
import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from offrun import Error, InvalidArgument, Unavailable
from offrun._wire.messages import ProtocolError
from offrun.v1 import execution_pb2 as pb

from ..engine.engine import Engine
from ..engine.roles import Role
from . import unary
from .access import Access
from .parsing import parse
from .same_host import SameHostListener
from .stream import Stream, read_hello

SERVICE = "offrun.v1.ExecutionService"
# Each RPC's field in `Request`, and its request type.
_UNARY: dict[str, tuple[str, Any]] = {
    "Compile": ("compile", pb.CompileRequest),
    "Load": ("load", pb.LoadRequest),
    "SetInput": ("set_input", pb.SetInputRequest),
    "Execute": ("execute", pb.ExecuteRequest),
    "FetchOutput": ("fetch_output", pb.FetchOutputRequest),
    "Release": ("release", pb.ReleaseRequest),
    "Info": ("info", pb.InfoRequest),
}


async def abort(context: Any, error: Error) -> NoReturn:
    # The message travels twice in the trailers, of which clients take 8 KiB, and gRPC escapes all but ASCII.
    message = str(error).encode()[:1500].decode(errors="ignore")
    status = status_pb2.Status(code=grpc.StatusCode[error.status].value[0], message=message)
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=error.reason, domain="offrun"))
    await context.abort_with_status(rpc_status.to_status(status))
    raise AssertionError("abort returned")


def role_of(access: Access, metadata: Mapping[str, Any]) -> Role:
    return access.role(metadata.get("authorization", "").encode(errors="replace"))


def metadata_of(context: Any) -> dict[str, Any]:
    return dict(context.invocation_metadata() or ())


class ExecutionService:
    def __init__(self, engine: Engine, same_host: SameHostListener, access: Access) -> None:
        self._engine, self._same_host, self._access = engine, same_host, access
        self._streams: dict[Stream, Callable[[], None]] = {}

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, Any] = {
            name: grpc.unary_unary_rpc_method_handler(self._unary(kind, request_type))
            for name, (kind, request_type) in _UNARY.items()
        }
        methods["Stream"] = grpc.stream_stream_rpc_method_handler(self._stream)
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    def finish_streams(self) -> None:
        """End each stream once it has written what it has."""
        for finish in self._streams.values():
            finish()

    def _unary(self, kind: str, request_type: Any) -> Callable[[bytes, Any], Awaitable[bytes]]:
        async def handle(serialized: bytes, context: Any) -> bytes:
            try:
                message = parse(request_type, serialized)
                if kind == "info":
                    return (await self._engine.info(message)).SerializeToString()
                metadata = metadata_of(context)
                lease_id, role = metadata.get("offrun-lease"), role_of(self._access, metadata)
                return await unary.call(self._engine, kind, message, lease_id, role)
            except Error as error:
                await abort(context, error)

        return handle

    async def _stream(self, requests: Any, context: Any) -> None:
        first = await context.read()
        if first is grpc.aio.EOF:
            return
        if self._engine.draining:
            await abort(context, Unavailable("the server is shutting down"))
        try:
            role = role_of(self._access, metadata_of(context))
            await _Pump(self._engine, context).run(read_hello(first), role, self._same_host, self._streams)
        except* Error as errors:  # The lease was opened in a higher role, or there are too many.
            await abort(context, errors.exceptions[0])  # type: ignore[arg-type]
        except* ProtocolError as errors:
            await abort(context, InvalidArgument(str(errors.exceptions[0])))


class _Pump:
    """Moves messages between a gRPC call and its `Stream`."""

    def __init__(self, engine: Engine, context: Any) -> None:
        self._engine, self._context = engine, context
        self._has_output = asyncio.Event()
        self._caught_up = asyncio.Event()
        self._caught_up.set()
        self._finishing = False

    async def run(
        self, hello: pb.Hello, role: Role, same_host: SameHostListener, streams: dict[Stream, Callable[[], None]]
    ) -> None:
        lease = self._engine.leases.join(hello.lease, hello.last_handle, role)
        async with anyio.create_task_group() as group:
            stream = Stream(self._engine, lease, hello, None, self._has_output.set, self._finish)
            streams[stream] = self._finish
            try:
                with contextlib.suppress(grpc.aio.InternalError):  # The client went away in mid-write.
                    await self._context.write(stream.welcome(same_host.offer(lease), lease.id))
                    group.start_soon(self._read, stream)
                    await self._write(stream)
            finally:
                del streams[stream]
                stream.close()
                group.cancel_scope.cancel()

    def _finish(self) -> None:
        self._finishing = True
        self._has_output.set()

    async def _read(self, stream: Stream) -> None:
        while (message := await self._context.read()) is not grpc.aio.EOF:
            self._engine.pacer.gather(stream.receive, message)
            del message
            if stream.backed_up:  # A client that does not read its answers gets no more work done.
                self._caught_up.clear()
                await self._caught_up.wait()
        # The client has sent its last request, and may still want the answers.
        while stream.owes_answers:
            await asyncio.sleep(0.01)
        self._finish()

    async def _write(self, stream: Stream) -> None:
        while self._has_output.is_set() or not self._finishing:
            await self._has_output.wait()
            self._has_output.clear()
            self._caught_up.set()
            await self._write_all(stream)

    async def _write_all(self, stream: Stream) -> None:
        for message, _ in stream.take_output():
            await self._context.write(message)
