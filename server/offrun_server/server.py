"""The front process, from start to stop."""

import asyncio
import contextlib
import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import AsyncIterator, Awaitable

import anyio
import uvloop

from offrun import __version__

from .engine.engine import Engine
from .engine.roles import Role
from .frontends import grpc_server, http_server, same_host
from .frontends.access import Access, load_access
from .frontends.grpc_service import ExecutionService
from .frontends.open_inference.catalog import Catalog
from .frontends.open_inference.grpc_service import InferenceService
from .frontends.open_inference.rest import create_app
from .frontends.readiness import Readiness
from .models.models import Models
from .settings import Settings
from .telemetry.metrics import Metrics
from .workers.pacing import Pacer

log = logging.getLogger("offrun")

Signals = AsyncIterator[signal.Signals]


def serve(settings: Settings) -> None:
    """Serve until SIGTERM or Ctrl-C. Raises `offrun.Error` if it cannot start."""
    with contextlib.suppress(ValueError, OSError):  # Each connection and each region takes descriptors.
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (65536 if hard < 0 else min(hard, 65536), hard))
    uvloop.run(_serve(settings, None if settings.private else load_access(settings)))


async def _serve(settings: Settings, access: Access | None) -> None:
    engine = Engine(settings.runtimes, settings.limits, Pacer(asyncio.get_running_loop()))
    models = Models(engine, settings)
    gc.freeze()  # Or each full collection would pause calls to walk every imported module.
    with (
        contextlib.closing(engine),
        contextlib.closing(models),
        same_host.listen(engine) as listener,
        anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals,
    ):
        if access is None:
            await _serve_parent(engine, listener, signals)
        else:
            await _serve_ports(settings, access, engine, models, listener, signals)
            log.info("stopped")


async def _serve_ports(
    settings: Settings,
    access: Access,
    engine: Engine,
    models: Models,
    listener: same_host.SameHostListener,
    signals: Signals,
) -> None:
    readiness, tls = Readiness(engine, models), http_server.tls_context(settings)
    services = ExecutionService(engine, listener, access), InferenceService(engine, Catalog(models, readiness), access)
    metrics = Metrics(engine, models, lambda: readiness.ready)
    app = create_app(engine, models, access, readiness, {"/metrics": metrics})
    async with (
        grpc_server.listen(settings, access, readiness, *services) as address,
        http_server.listen(app, settings, settings.http_port, tls) as url,
        contextlib.AsyncExitStack() as extras,
    ):
        if settings.metrics_port is not None:
            alone = http_server.listen(metrics, settings, settings.metrics_port, None)
            log.info("metrics are at %s/metrics", await extras.enter_async_context(alone))
        if settings.otlp_endpoint:
            from .telemetry.tracing import tracing  # It would add a tenth of a second to every start.

            extras.enter_context(tracing(engine, settings.otlp_endpoint))
        missing = "" if os.path.isdir(settings.models) else ", which does not exist yet"
        log.info("models are in %s%s", settings.models.absolute(), missing)
        log.info("HTTP is at %s", url)
        log.info(
            "offrun %s is serving %s on %s (%s, %s)",
            __version__,
            ", ".join(engine.supervisor.installed),
            address,
            "mutual TLS" if settings.tls_client_ca else "TLS" if tls else "no TLS",
            "token required" if access.tokens else "no token required",
        )
        name = (await anext(signals)).name
        readiness.drop()
        if settings.unready_seconds:
            log.info("got %s; serving for %g s more, but not ready", name, settings.unready_seconds)
            await _until_signal(asyncio.sleep(settings.unready_seconds), signals)
        log.info("got %s; finishing accepted work", name)
        with anyio.move_on_after(settings.drain_seconds):
            await _until_signal(engine.drain(), signals)
        for supervisor in engine.supervisors:
            supervisor.stop()  # Whatever is still running gets its error while the connections are open.
        await asyncio.sleep(0.01)


async def _serve_parent(engine: Engine, listener: same_host.SameHostListener, signals: Signals) -> None:
    lease = engine.leases.open(Role.PUBLISH)
    lease.hold()
    engine.supervisor.worker(engine.supervisor.installed[0])
    print(listener.offer(lease).SerializeToString().hex(), flush=True)
    # The parent never writes, so this is its end.
    await _until_signal(anyio.wait_readable(sys.stdin.fileno()), signals)


async def _until_signal(work: Awaitable[object], signals: Signals) -> None:
    async def cancel_on_signal() -> None:
        await anext(signals)
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        group.start_soon(cancel_on_signal)
        await work
        group.cancel_scope.cancel()
