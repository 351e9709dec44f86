"""The front process, from start to stop."""

import asyncio
import contextlib
import gc
import logging
import resource
import signal
import sys
from collections.abc import AsyncIterator

import anyio
import grpc
import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from offrun import InvalidArgument, Unavailable, __version__
from offrun._files import read_file
from offrun._wire.messages import GRPC_OPTIONS

from .engine.engine import Engine
from .engine.roles import Role
from .frontends import access, same_host
from .frontends.grpc_service import SERVICE, ExecutionService
from .models.models import Models
from .settings import Settings
from .workers.pacing import Pacer

log = logging.getLogger("offrun")

_GRPC_OPTIONS = [
    *GRPC_OPTIONS,
    ("grpc.so_reuseport", 0),  # Or a second server would share the port, and half its calls would miss their lease.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
]


def serve(settings: Settings) -> None:
    """Serve until SIGTERM or Ctrl-C. Raises `offrun.Error` if it cannot start."""
    with contextlib.suppress(ValueError, OSError):  # Each connection and each region takes descriptors.
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (65536 if hard < 0 else min(hard, 65536), hard))
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_worth_logging)
    uvloop.run(_serve(settings))


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """grpcio logs a traceback when a client hangs up just as its call is being finished."""
    return not (record.exc_info and isinstance(record.exc_info[1], grpc.aio.InternalError))


async def _serve(settings: Settings) -> None:
    tokens = [] if settings.private else access.load_tokens(settings)
    engine = Engine(settings.runtimes, settings.limits, Pacer(asyncio.get_running_loop()))
    models = Models(engine, settings)
    gc.freeze()  # Or each full collection would pause calls to walk every imported module.
    with (
        contextlib.closing(engine),
        contextlib.closing(models),
        same_host.listen(engine) as listener,
        anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals,
    ):
        if settings.private:
            await _serve_parent(engine, listener, signals)
            return
        async with _grpc_server(settings, tokens, ExecutionService(engine, listener), engine) as readiness:
            log.info("got %s; finishing accepted work", (await anext(signals)).name)
            await readiness.enter_graceful_shutdown()
            with anyio.move_on_after(settings.drain_seconds):
                async with anyio.create_task_group() as group:
                    group.start_soon(_cancel_on_signal, signals, group.cancel_scope)
                    await engine.drain()
                    group.cancel_scope.cancel()
            models.engine.supervisor.stop()
            engine.supervisor.stop()  # Whatever is still running gets its error while the streams are open.
            await asyncio.sleep(0.01)
    log.info("stopped")


async def _cancel_on_signal(signals: AsyncIterator[signal.Signals], scope: anyio.CancelScope) -> None:
    await anext(signals)
    scope.cancel()


async def _serve_parent(
    engine: Engine, listener: same_host.SameHostListener, signals: AsyncIterator[signal.Signals]
) -> None:
    lease = engine.leases.open(Role.PUBLISH)
    lease.hold()
    engine.supervisor.worker(engine.supervisor.installed[0])
    print(listener.offer(lease).SerializeToString().hex(), flush=True)
    async with anyio.create_task_group() as group:
        group.start_soon(_cancel_on_signal, signals, group.cancel_scope)
        await anyio.wait_readable(sys.stdin.fileno())  # The parent never writes, so this is its end.
        group.cancel_scope.cancel()


@contextlib.asynccontextmanager
async def _grpc_server(
    settings: Settings, tokens: list[str], service: ExecutionService, engine: Engine
) -> AsyncIterator[health.aio.HealthServicer]:
    server = grpc.aio.server(interceptors=[access.TokenCheck(tokens)] if tokens else [], options=_GRPC_OPTIONS)
    server.add_generic_rpc_handlers([service.handler()])
    readiness = health.aio.HealthServicer()
    await readiness.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(readiness, server)
    reflection.enable_server_reflection([SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    address = _bind(server, settings)
    await server.start()
    log.info(
        "offrun %s is serving %s on %s (%s, %s)",
        __version__,
        ", ".join(engine.supervisor.installed),
        address,
        "TLS" if settings.tls_cert else "no TLS",
        "token required" if tokens else "no token required",
    )
    try:
        yield readiness
    finally:
        service.finish_streams()
        await server.stop(grace=5)


def _bind(server: grpc.aio.Server, settings: Settings) -> str:
    host = f"[{settings.host.strip('[]')}]" if ":" in settings.host else settings.host
    address = f"{host}:{settings.port}"
    if (settings.tls_cert is None) != (settings.tls_key is None):
        raise InvalidArgument("--tls-cert and --tls-key go together")
    try:
        if settings.tls_cert is None or settings.tls_key is None:
            return f"{host}:{server.add_insecure_port(address)}"
        credentials = grpc.ssl_server_credentials([(read_file(settings.tls_key), read_file(settings.tls_cert))])
        return f"{host}:{server.add_secure_port(address, credentials)}"
    except RuntimeError:
        also = ", and are the certificate and key valid PEM" if settings.tls_cert else ""
        raise Unavailable(
            f"cannot listen on {address}; is the port free and the address this machine's{also}?"
        ) from None
