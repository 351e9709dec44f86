"""The gRPC port: its services, its health check, TLS and tokens."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import anyio
import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from offrun import Error
from offrun._links.endpoint import read_pem
from offrun._wire.messages import GRPC_OPTIONS

from ..settings import Settings
from . import grpc_service, ports
from .access import Access
from .open_inference import grpc_service as inference_service
from .readiness import Readiness

_OPTIONS = [
    *GRPC_OPTIONS,
    ("grpc.so_reuseport", 0),  # Or a second server would share the port, and half its calls would miss their lease.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
]
_PROBES = (
    f"/{health.SERVICE_NAME}/",
    *(f"/{inference_service.SERVICE}/{method}" for method in ("ServerLive", "ServerReady", "ModelReady")),
)


@contextlib.asynccontextmanager
async def listen(
    settings: Settings,
    access: Access,
    readiness: Readiness,
    *services: grpc_service.ExecutionService | inference_service.InferenceService,
) -> AsyncIterator[str]:
    """Yields the address."""
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_worth_logging)
    # A browser speaks HTTP/2 only over TLS, so with neither that nor tokens there is nothing to check.
    guards = [_Guard(access)] if access.tokens or settings.tls_cert else []
    server = grpc.aio.server(interceptors=guards, options=_OPTIONS)
    server.add_generic_rpc_handlers([service.handler() for service in services])
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([grpc_service.SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    address = _bind(server, settings)
    following = asyncio.create_task(_follow(readiness, checks))
    await server.start()
    try:
        yield address
    finally:
        following.cancel()
        for service in services:
            service.finish_streams()
        with anyio.CancelScope(shield=True):
            await server.stop(grace=5)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """grpcio logs a traceback when a client hangs up just as its call is being finished."""
    return not (record.exc_info and isinstance(record.exc_info[1], grpc.aio.InternalError))


async def _follow(readiness: Readiness, checks: health.aio.HealthServicer) -> None:
    changed, statuses = asyncio.Event(), health_pb2.HealthCheckResponse
    told: dict[str, bool] = {}
    readiness.listeners.append(changed.set)
    while True:
        answers = dict.fromkeys(("", grpc_service.SERVICE), readiness.ready_for_programs)
        for name, ready in (answers | {inference_service.SERVICE: readiness.ready}).items():
            if told.get(name) != ready:
                told[name] = ready
                await checks.set(name, statuses.SERVING if ready else statuses.NOT_SERVING)
        await changed.wait()
        changed.clear()


def _bind(server: grpc.aio.Server, settings: Settings) -> str:
    address = f"{settings.url_host}:{settings.port}"
    ports.bind(settings, settings.port, "gRPC").close()  # grpcio would print a failure itself, ahead of ours.
    try:
        if settings.tls_cert is None or settings.tls_key is None:
            return f"{settings.url_host}:{server.add_insecure_port(address)}"
        pair = read_pem(settings.tls_key, "PRIVATE KEY"), read_pem(settings.tls_cert, "CERTIFICATE")
        authorities = read_pem(settings.tls_client_ca, "CERTIFICATE") if settings.tls_client_ca else None
        credentials = grpc.ssl_server_credentials([pair], authorities, require_client_auth=authorities is not None)
        return f"{settings.url_host}:{server.add_secure_port(address, credentials)}"
    except RuntimeError:
        raise ports.cannot_listen(settings, settings.port, "gRPC") from None


class _Guard(grpc.aio.ServerInterceptor):
    """Refuses a call before its messages are read. A method that needs more than the least role checks that itself."""

    def __init__(self, access: Access) -> None:
        self._access = access

    async def intercept_service(self, continuation: Callable[[Any], Awaitable[Any]], details: Any) -> Any:
        metadata = dict(details.invocation_metadata or ())
        try:
            self._access.refuse_web_pages(metadata.get("origin"), None)
            if not details.method.startswith(_PROBES):
                grpc_service.role_of(self._access, metadata)
        except Error as error:
            refusal = error

            async def refuse(requests: Any, context: Any) -> None:
                await grpc_service.abort(context, refusal)

            return grpc.stream_stream_rpc_method_handler(refuse)
        return await continuation(details)
