"""An HTTP port for an ASGI app: uvicorn's connections, on the loop that is already running."""

import asyncio
import contextlib
import logging
import ssl
from collections.abc import AsyncIterator
from typing import Any

import anyio
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from offrun import InvalidArgument
from offrun._files import read_file

from ..settings import Settings
from . import ports

_MAX_HEAD_BYTES = 64 << 10
_MAX_PIPELINED = 4096
# What a client that the server is waiting on must send in each `--http-stall-seconds`.
_LEAST_PROGRESS = 16 << 10
_FLUSH_SECONDS = 5


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    """Also the check of the TLS options for gRPC, whose own errors name no cause."""
    if (settings.tls_cert is None) != (settings.tls_key is None):
        raise InvalidArgument("--tls-cert and --tls-key go together")
    if settings.tls_cert is None or settings.tls_key is None:
        if settings.tls_client_ca:
            raise InvalidArgument("--tls-client-ca needs --tls-cert and --tls-key")
        return None
    for path in filter(None, (settings.tls_cert, settings.tls_key, settings.tls_client_ca)):
        read_file(path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except ssl.SSLError:
        raise InvalidArgument(
            f"{settings.tls_cert} and {settings.tls_key} must be a PEM certificate and its key, with no passphrase"
        ) from None
    if settings.tls_client_ca:
        try:
            context.load_verify_locations(settings.tls_client_ca)
        except ssl.SSLError:
            raise InvalidArgument(f"{settings.tls_client_ca} must hold PEM certificates") from None
        context.verify_mode = ssl.CERT_REQUIRED
    return context


@contextlib.asynccontextmanager
async def listen(app: ASGIApp, settings: Settings, port: int, tls: ssl.SSLContext | None) -> AsyncIterator[str]:
    """Yields the URL. `uvicorn.Server` is not used, since it takes the signals and wakes ten times a second."""
    config = uvicorn.Config(
        app, interface="asgi3", ws="none", lifespan="off", proxy_headers=False, log_config=None, access_log=False
    )
    config.timeout_keep_alive = 1 << 20  # A connection watches for idleness itself.
    logging.getLogger("uvicorn.error").setLevel(logging.ERROR)  # Or any stranger could fill the log with warnings.
    state = ServerState()
    sock = ports.bind(settings, port, "HTTP")
    server = await asyncio.get_running_loop().create_server(
        lambda: _Connection(config, state, settings.http_stall_seconds), sock=sock, ssl=tls, backlog=4096
    )
    try:
        yield f"{'https' if tls else 'http'}://{settings.url_host}:{sock.getsockname()[1]}"
    finally:
        server.close()
        for connection in list(state.connections):
            connection.shutdown()
        with anyio.move_on_after(_FLUSH_SECONDS, shield=True):
            while state.connections:
                await asyncio.sleep(0.01)
        for connection in list(state.connections):
            connection.transport.abort()


class _Connection(HttpToolsProtocol):
    """uvicorn's own would take headers of any size, and wait for ever on a client that has stopped."""

    def __init__(self, config: uvicorn.Config, state: ServerState, stall_seconds: float) -> None:
        super().__init__(config, state, {})
        self._stall_seconds = stall_seconds
        self._head_bytes = 0
        self._received = 0
        self._active = False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._watch = self.loop.call_later(self._stall_seconds, self._check_progress)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        if self.pipeline:  # uvicorn tells only the last request, and not the one that is being served.
            self._serving.disconnected = True
            self._serving.message_event.set()
            self.pipeline.clear()
        super().connection_lost(exc)

    def data_received(self, data: Any) -> None:
        self._received += len(data)
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request's headers are larger than {_MAX_HEAD_BYTES} bytes.")
        elif len(self.pipeline) > _MAX_PIPELINED:
            self.transport.abort()

    def on_headers_complete(self) -> None:
        self._head_bytes, self._active = 0, True
        if not self.pipeline:
            self._serving = self.cycle
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._active = True
        if self.pipeline:
            self._serving = self.pipeline[-1][0]
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._active = True
        super().resume_writing()

    def _check_progress(self) -> None:
        cycle = self.cycle
        has_request = self.pipeline or (cycle is not None and not (cycle.more_body or cycle.response_complete))
        working = has_request and not self.flow.write_paused
        if not (working or self._active or self._received >= _LEAST_PROGRESS):
            self.transport.abort()
            return
        self._received, self._active = 0, False
        self._watch = self.loop.call_later(self._stall_seconds, self._check_progress)
