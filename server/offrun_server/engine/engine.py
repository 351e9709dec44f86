"""The engine's whole interface: a request goes in, and its response goes to a sink."""

import asyncio
import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from offrun import Error, ResourceExhausted, Unavailable, Unsupported, __version__
from offrun._limits import Limits
from offrun._wire.messages import MAX_MESSAGE_BYTES, Attachment
from offrun._wire.regions import INLINE_BYTES
from offrun.v1 import execution_pb2 as pb

from ..runtimes import RuntimeSettings
from ..workers.pacing import Pacer
from ..workers.supervisor import Supervisor
from .compiling import Compiling
from .context import Context, Rest
from .exchange import Exchange, Sink
from .executables import MAX_SHAPES
from .exporting import export
from .leases import Lease, Leases
from .responses import parsed_response
from .roles import Role
from .running import Running
from .storing import Storing

log = logging.getLogger("offrun")


# For requests made in this process: above any id that a stream on the same lease would use.
request_ids = itertools.count(1 << 63)

type Handler = Callable[[Exchange], Rest]


class Engine:
    def __init__(self, runtimes: RuntimeSettings, limits: Limits, pacer: Pacer) -> None:
        self.pacer = pacer
        self.supervisor = Supervisor(runtimes, limits, pacer)
        self.supervisors = [self.supervisor]  # Those that `info` counts: with published models, there are two.
        self.context = Context(self.supervisor, limits, runtimes.allow_native_code)
        self.leases = Leases(limits)
        self._max_calls, self._max_call_bytes = limits.max_lease_calls, limits.max_lease_call_bytes
        self.draining = False
        self.downloads = 0  # Large answers that streams are still writing.
        self.new_exchange: Callable[[Lease, pb.Request, Attachment, Sink], Exchange] = Exchange  # Tracing replaces it.
        # Gets each request that is turned away before its handler sees it, and the error's reason.
        self.on_refusal: Callable[[pb.Request, str], None] = lambda request, reason: None
        self.heap = self.supervisor.heap
        self._tasks: set[asyncio.Task[None]] = set()
        compiling, running, storing = Compiling(self.context), Running(self.context), Storing(self.context)
        for_programs: dict[str | None, Handler] = {
            "compile": compiling.compile,
            "specialize": compiling.specialize,
            "source": compiling.source,
            "export": functools.partial(export, self.context),
            "load": compiling.load,
            "execute": running.execute,
            "create_context": running.create_context,
            "set_input": storing.set_input,
            "load_params": storing.load_params,
            "fetch_output": storing.fetch_output,
            "put": storing.put,
            "fetch": storing.fetch,
            "derive": storing.derive,
            "move_data": storing.move_data,
        }
        self._handlers: dict[str | None, tuple[Role, Handler]] = {}
        self.add_handlers(Role.RUN, for_programs)
        self.add_handlers(Role.CALL, {"release": self._release, "info": self._info, None: self._unknown})

    def add_handlers(self, needed: Role, handlers: Mapping[str | None, Handler]) -> None:
        """Each goes by its request's field in `Request`."""
        self._handlers.update((kind, (needed, handler)) for kind, handler in handlers.items())

    def accept(self, lease: Lease, request: pb.Request, attachment: Attachment, sink: Sink) -> Exchange:
        self.heap.note_use()
        exchanges = lease.exchanges
        for number in request.settled:
            if number in exchanges:
                exchanges[number].abandon()
            else:
                lease.unwanted.append(number)
        for number in request.dropped:
            lease.release(number)
        if earlier := exchanges.get(request.id):
            earlier.repeat(attachment, sink)
            return earlier

        exchange, handler = self.new_exchange(lease, request, attachment, sink), None
        try:
            if self.draining or lease.ended:
                raise Unavailable("the server is shutting down" if self.draining else "the client has closed")
            kind = request.WhichOneof("call")
            if (len(exchanges) > self._max_calls or lease.call_bytes > self._max_call_bytes) and kind != "release":
                self._check_queue(lease, len(attachment))
            if (room := request.expected_bytes) > INLINE_BYTES or len(attachment) > INLINE_BYTES:
                if request.once and request.id in lease.unwanted:  # It would undo what its client has done since.
                    exchange.abandon()
                    return exchange
                exchange.attachment = self.context.with_room(attachment, room)
            needed, handler = self._handlers[kind]
            if lease.role < needed:
                lease.role.require(needed, str(kind))
            rest = handler(exchange)
        except Exception as error:
            if isinstance(error, ResourceExhausted):
                lease.refuse(request.execute.execution.results, error)
            if handler is None and isinstance(error, Error):
                self.on_refusal(request, error.reason)
            _fail(exchange, error)
        else:
            if rest is not None:
                task = asyncio.create_task(_finish(exchange, rest))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
        return exchange

    async def ask(
        self, lease: Lease, request: pb.Request, attachment: Attachment = b""
    ) -> tuple[pb.Response, Attachment]:
        """`accept` for a caller in this process. It numbers the request, and raises the response's error."""
        done: asyncio.Future[tuple[bytes, Attachment]] = asyncio.get_running_loop().create_future()

        def sink(request_id: int, response: bytes, attachment: Attachment, lent: Attachment) -> None:
            if not done.done():
                done.set_result((response, attachment))

        request.id = next(request_ids)
        exchange = self.accept(lease, request, attachment, sink)
        try:
            serialized, attachment = await done
        finally:
            exchange.abandon()  # The caller may have been cancelled.
        return parsed_response(serialized), attachment

    async def drain(self) -> None:
        """Refuse new requests, and return once every accepted one has its answer."""
        self.draining = True
        while self.leases.owe_answers() or self.downloads:
            await asyncio.sleep(0.01)

    def close(self) -> None:
        self.supervisor.stop()
        self.leases.end_all()

    def _check_queue(self, lease: Lease, size: int) -> None:
        limits = self.context.limits
        limits.check("max_lease_calls", len(lease.exchanges), "this client has {} calls under way")
        if size:
            limits.check(
                "max_lease_call_bytes", lease.call_bytes - size, "this client's unanswered calls carry {} bytes"
            )

    def _release(self, exchange: Exchange) -> None:
        request = exchange.request.release
        for number in request.handles:
            exchange.lease.release(number)
        exchange.answer(pb.Response())
        if request.end_lease:
            exchange.lease.end()

    async def _info(self, exchange: Exchange) -> None:
        exchange.answer(pb.Response(info=await self.info(exchange.request.info)))

    async def info(self, request: pb.InfoRequest) -> pb.InfoResponse:
        supervisor = self.supervisor
        names = [supervisor.provider(request.runtime).name] if request.runtime else supervisor.installed
        if request.first_only:
            names = [(await supervisor.find_device(request.device, request.runtime))[0]]

        async def describe(name: str) -> pb.RuntimeInfo:
            try:
                return await supervisor.describe(name)
            except Error as error:
                return pb.RuntimeInfo(name=name, error=str(error))

        return pb.InfoResponse(
            version=__version__,
            runtimes=await asyncio.gather(*map(describe, names)),
            limits={
                **dataclasses.asdict(self.context.limits),
                "max_unary_bytes": MAX_MESSAGE_BYTES,
                "max_compiled_shapes": MAX_SHAPES,
            },
            memory_in_use=sum(each.bytes_in_use for each in self.supervisors),
            leases=len(self.leases),
            compiles=sum(each.compiles for each in self.supervisors),
            cache_hits=sum(each.cache_hits for each in self.supervisors),
        )

    def _unknown(self, exchange: Exchange) -> None:
        raise Unsupported(f"this server, version {__version__}, does not know that kind of request")


async def _finish(exchange: Exchange, rest: Coroutine[Any, Any, None]) -> None:
    try:
        await rest
    except Exception as error:
        _fail(exchange, error)
    exchange.attachment = b""  # The exchange may be remembered for a while, but its region is needed no more.


def _fail(exchange: Exchange, error: Exception) -> None:
    if isinstance(error, OSError | MemoryError):
        error = ResourceExhausted(f"the server is out of memory or descriptors: {error}")
    elif not isinstance(error, Error):
        log.error("a request failed", exc_info=error)
        error = Error(f"{type(error).__name__}: {error}")
    exchange.fail(error)
