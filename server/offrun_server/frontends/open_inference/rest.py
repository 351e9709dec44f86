"""The protocol's REST form, as a plain ASGI app. A framework's routing and middleware would cost more than a call."""

import asyncio
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import anyio.to_thread
import orjson
from google.protobuf.message import Message
from starlette.types import ASGIApp, Receive, Scope, Send

from offrun import Error, NotFound, ResourceExhausted, Unsupported
from offrun._wire.messages import CHUNK_BYTES

from ...engine.engine import Engine
from ...engine.roles import Role
from ...models.models import Models
from ..access import Access, Unauthenticated
from ..readiness import Readiness
from . import compression
from .bodies import parameters_of, parse_infer, parse_length, parse_object, write_infer
from .calls import Caller, Pending
from .catalog import NO_SHARED_MEMORY, Catalog
from .tensors import brief

type Headers = dict[bytes, bytes]

_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "RESOURCE_EXHAUSTED": 429,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
_MODEL = r"/v2/models/(?P<name>[^/]{1,255})(?:/versions/(?P<version>[^/]{1,255}))?"
# In the order in which they are tried.
_ROUTES = [
    (action, method, re.compile(pattern + "/?"))
    for action, method, pattern in [
        ("infer", "POST", _MODEL + "/infer"),
        ("live", "GET", "/v2/health/live"),
        ("ready", "GET", "/v2/health/ready"),
        ("server", "GET", "/v2"),
        ("model_ready", "GET", _MODEL + "/ready"),
        ("config", "GET", _MODEL + "/config"),
        ("stats", "GET", _MODEL + "/stats"),
        ("stats", "GET", "/v2/models/stats"),
        ("metadata", "GET", _MODEL),
        ("index", "POST", "/v2/repository/index"),
        ("load", "POST", "/v2/repository/models/(?P<name>[^/]+)/load"),
        ("unload", "POST", "/v2/repository/models/(?P<name>[^/]+)/unload"),
    ]
]
_PROBES = ("live", "ready", "model_ready")
_JSON = (b"content-type", b"application/json")
# Watching for a caller's going takes a task, which a quick call is spared.
_UNWATCHED_SECONDS = 0.02
_BYTES_FOR_A_THREAD = 2048
_DECOMPRESSIONS = 2  # At one time, since each may grow to the largest body.


class _Response(NamedTuple):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes


class _Busy(ResourceExhausted):
    """The body is within its own limit, and may be sent again later."""


class _Gone(Exception):
    """The caller has hung up."""


def create_app(
    engine: Engine,
    models: Models,
    access: Access | None = None,
    readiness: Readiness | None = None,
    pages: Mapping[str, ASGIApp] | None = None,
) -> ASGIApp:
    """It must run on the engine's loop. `pages` are further apps by their paths, open to a token of any role."""
    catalog = Catalog(models, readiness or Readiness(engine, models))
    return _App(engine, catalog, access or Access(), pages or {})


class _App:
    def __init__(self, engine: Engine, catalog: Catalog, access: Access, pages: Mapping[str, ASGIApp]) -> None:
        self._limits, self._caller = engine.context.limits, Caller(engine)
        self._catalog, self._access, self._pages = catalog, access, pages
        self._body_bytes = 0  # Of all the bodies that are being received.
        self._decompressing = anyio.CapacityLimiter(_DECOMPRESSIONS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        headers: Headers = dict(scope["headers"])
        path = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
        try:
            self._access.refuse_web_pages(headers.get(b"origin"), headers.get(b"host"))
            if path in self._pages:
                self._role(headers)
                return await self._pages[path](scope, receive, send)
            response = await self._route(scope["method"], path, headers, receive)
        except Error as error:
            response = _failure(error)
        except _Gone:
            return
        response.headers.append((b"content-length", b"%d" % len(response.body)))
        await send({"type": "http.response.start", "status": response.status, "headers": response.headers})
        # In pieces, so that the server can tell a slow reader from one that has stopped.
        for start in range(0, len(response.body), CHUNK_BYTES):
            piece, more = response.body[start : start + CHUNK_BYTES], start + CHUNK_BYTES < len(response.body)
            await send({"type": "http.response.body", "body": piece, "more_body": more})

    def _role(self, headers: Headers) -> Role:
        return self._access.role(headers.get(b"authorization", b""))

    async def _route(self, given_method: str, path: str, headers: Headers, receive: Receive) -> _Response:
        for action, method, pattern in _ROUTES:  # noqa: B007
            if match := pattern.fullmatch(path):
                break
        else:
            self._role(headers)
            if path.startswith(("/v2/systemsharedmemory", "/v2/cudasharedmemory")):
                raise Unsupported(NO_SHARED_MEMORY)
            raise NotFound(f"there is nothing at {brief(path)}; a model is called at /v2/models/NAME/infer")
        role = Role.CALL if action in _PROBES else self._role(headers)
        if given_method != method and (given_method, method) != ("HEAD", "GET"):
            response = _json({"error": f"{brief(path)} takes {method}, not {given_method}"}, 405)
            response.headers.append((b"allow", method.encode()))
            return response
        found = match.groupdict("")
        name, version = found.get("name", ""), found.get("version", "")
        if action == "infer":
            return await self._infer(name, version, headers, receive)
        if method == "GET":
            return await self._describe(action, name, version)
        return await self._repository(action, name, role, parse_object(await self._body(headers, receive) or b"{}"))

    async def _describe(self, action: str, name: str, version: str) -> _Response:
        catalog = self._catalog
        match action:
            case "live":
                return _json({"live": True})
            case "ready":
                ready = catalog.server_ready().ready
                return _json({"ready": ready}, 200 if ready else 503)
            case "model_ready":
                ready = catalog.model_ready(name, version).ready
                return _json(
                    {"name": name, "ready": ready}, 200 if ready else 503 if catalog.has(name, version) else 404
                )
            case "server":
                return _json(catalog.server_metadata())
            case "config":
                return _json((await catalog.model_config(name, version)).config)
            case "stats":
                return _json(await catalog.statistics(name, version))
        return _json(await catalog.model_metadata(name, version))

    async def _repository(self, action: str, name: str, role: Role, request: dict[str, Any]) -> _Response:
        if action == "index":
            return _json(list(self._catalog.index(request.get("ready") is True).models))
        parameters = parameters_of(request, "the request")
        if action == "load":
            await self._catalog.load(role, name, parameters)
        else:
            self._catalog.unload(role, name, parameters)
        return _json({"name": name, action: True})

    async def _infer(self, name: str, version: str, headers: Headers, receive: Receive) -> _Response:
        json_length = headers.get(b"inference-header-content-length")
        try:
            plan, request_id, tensors = parse_infer(await self._body(headers, receive), json_length, name, version)
        except Error as error:
            self._catalog.count_refusal(name, version, error)
            if not isinstance(error, ResourceExhausted):
                raise
            return _json({"error": str(error)}, 429 if isinstance(error, _Busy) else 413)
        try:
            pending = self._caller.start(plan.call, tensors, headers.get(b"traceparent", b"").decode("latin-1"))
        except Error as error:
            self._catalog.count_refusal(name, version, error)
            raise
        del tensors
        body, outputs = write_infer(plan, request_id, *await _while_connected(pending, receive))
        extra = [_JSON]
        if outputs:
            extra = [
                (b"content-type", b"application/octet-stream"),
                (b"inference-header-content-length", b"%d" % len(body)),
            ]
            body = b"".join([body, *outputs])
        if coding := compression.coding_for(headers.get(b"accept-encoding", b"")):
            body = await _aside(compression.compress, body, coding)
            extra.append((b"content-encoding", coding))
        return _Response(200, extra, body)

    async def _body(self, headers: Headers, receive: Receive) -> bytes:
        """Memory is taken as the bytes arrive, so a client cannot reserve any by promising them."""
        declared = parse_length(headers.get(b"content-length", b"0"), "Content-Length")
        self._limits.check("max_http_body_bytes", declared, "the body is {} bytes")
        pieces, size = [], 0
        try:
            while True:
                message = await receive()
                if message["type"] != "http.request":
                    raise _Gone
                pieces.append(message.get("body", b""))
                size += len(pieces[-1])
                self._body_bytes += len(pieces[-1])
                self._limits.check("max_http_body_bytes", size, "the body is at least {} bytes")
                if not message.get("more_body"):
                    break
                self._check_others(self._body_bytes - size)
            body = b"".join(pieces)
            if (coding := headers.get(b"content-encoding", b"identity")) == b"identity":
                return body
            del pieces
            self._check_others(self._body_bytes - size)
            async with self._decompressing:
                return await _aside(compression.decompress, body, coding, self._limits)
        finally:
            self._body_bytes -= size

    def _check_others(self, size: int) -> None:
        """Before a body waits for anything. Only the others count, so that one of them always gets through."""
        for name, share in (("max_lease_call_bytes", 1), ("max_memory_bytes", 2)):
            if size * share > getattr(self._limits, name):
                raise _Busy(*self._limits.refusal(name, f"other HTTP bodies that are arriving hold {size} bytes").args)


async def _aside[T](work: Callable[..., T], body: bytes, *arguments: object) -> T:
    if len(body) < _BYTES_FOR_A_THREAD:
        return work(body, *arguments)
    return await anyio.to_thread.run_sync(work, body, *arguments)


async def _while_connected(pending: Pending, receive: Receive) -> tuple[bytes, memoryview]:
    done, exchange = pending
    watcher: asyncio.Handle | asyncio.Task[None]

    async def watch() -> None:
        await receive()  # With the body read, the only message left is that the caller has gone.
        if not done.done():
            done.set_exception(_Gone())

    def start_watching() -> None:
        nonlocal watcher
        watcher = asyncio.create_task(watch())

    watcher = done.get_loop().call_later(_UNWATCHED_SECONDS, start_watching)
    try:
        return await done
    finally:
        watcher.cancel()
        exchange.abandon()


def _failure(error: Error) -> _Response:
    if not isinstance(error, Unauthenticated):
        return _json({"error": str(error)}, _STATUSES.get(error.status, 500))
    response = _json({"error": str(error)}, 401)
    response.headers.append((b"www-authenticate", b"Bearer"))
    return response


def _json(content: object, status: int = 200) -> _Response:
    headers = [_JSON, (b"x-content-type-options", b"nosniff")]
    return _Response(status, headers, orjson.dumps(content, _plain, orjson.OPT_NON_STR_KEYS))


def _plain(message: Any) -> Any:
    """As Triton writes a message. Protobuf's own JSON would quote 64-bit numbers, which perf_analyzer cannot read."""
    if not isinstance(message, Message):
        return dict(message) if isinstance(message, Mapping) else list(message)
    fields = {}
    for field in message.DESCRIPTOR.fields:
        if not field.has_presence or message.HasField(field.name):
            value = getattr(message, field.name)
            named = field.enum_type.values_by_number.get(value) if field.enum_type else None
            fields[field.name] = named.name if named else value
    return fields
