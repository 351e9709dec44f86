"""The frontends on an engine in this process, where what they ask of it can be seen."""

import asyncio
import contextlib
import json
import types

import grpc
import tritonclient.grpc.aio as triton_grpc
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Router

from offrun._limits import Limits
from offrun_server.engine.engine import Engine
from offrun_server.frontends.access import Access
from offrun_server.frontends.open_inference.catalog import Catalog
from offrun_server.frontends.open_inference.grpc_service import InferenceService
from offrun_server.frontends.open_inference.rest import create_app
from offrun_server.frontends.readiness import Readiness
from offrun_server.models.models import Models
from offrun_server.runtimes import RuntimeSettings
from offrun_server.workers.pacing import Pacer
from tests.frontends.repository import MATH, X, inputs_for, write_models

TRACEPARENT = "00-" + "1" * 32 + "-" + "2" * 16 + "-01"


async def ask(app, method, path, body=b"", **headers):
    incoming, sent = asyncio.Queue(), asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": body})
    pairs = [(key.encode(), value.encode()) for key, value in headers.items()]
    await app({"type": "http", "method": method, "path": path, "headers": pairs}, incoming.get, sent.put)
    return sent.get_nowait()["status"], sent.get_nowait()["body"]


async def test_the_app_can_be_mounted_and_calls_carry_their_trace_and_deadline(tmp_path):
    settings = types.SimpleNamespace(runtimes=RuntimeSettings(), limits=Limits(), models=write_models(tmp_path, "math"))
    engine = Engine(settings.runtimes, settings.limits, Pacer(asyncio.get_running_loop()))
    requests, accept = [], engine.accept
    engine.accept = lambda lease, request, *rest: requests.append(request) or accept(lease, request, *rest)
    with contextlib.closing(engine), contextlib.closing(Models(engine, settings)) as models:
        app = Router([Mount("/serve", create_app(engine, models, pages={"/page": PlainTextResponse("text")}))])
        body = json.dumps(MATH | {"parameters": {"timeout": 90_000_000}}).encode()
        status, answer = await ask(app, "POST", "/serve/v2/models/math/infer", body, traceparent=TRACEPARENT)
        assert (status, json.loads(answer)["outputs"][0]["data"]) == (200, (X * 2).ravel().tolist())
        assert await ask(app, "GET", "/serve/page") == (200, b"text")
        assert (await ask(app, "GET", "/serve/page", origin="null"))[0] == 403

        service = InferenceService(engine, Catalog(models, Readiness(engine, models)), Access())
        server = grpc.aio.server(handlers=[service.handler()])
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        async with triton_grpc.InferenceServerClient(f"127.0.0.1:{port}") as client:
            inputs = inputs_for(triton_grpc, x=X, y=X)
            await client.infer(
                "math", inputs, timeout=90_000_000, client_timeout=60, headers={"traceparent": TRACEPARENT}
            )
            await client.infer("math", inputs, timeout=30_000_000, client_timeout=60)
            await client.infer("math", inputs)
        await server.stop(0)

    assert [each.traceparent for each in requests] == [TRACEPARENT, TRACEPARENT, "", ""]
    assert [round(each.timeout, -1) for each in requests] == [90, 60, 30, 0]
