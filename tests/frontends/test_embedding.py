"""The frontends on an engine in this process, where what they ask of it can be seen."""

import json

import grpc
import tritonclient.grpc.aio as triton_grpc
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Router

from offrun_server.frontends.access import Access
from offrun_server.frontends.open_inference.catalog import Catalog
from offrun_server.frontends.open_inference.grpc_service import InferenceService
from offrun_server.frontends.open_inference.rest import create_app
from offrun_server.frontends.readiness import Readiness
from tests.frontends.repository import MATH, X, inputs_for, write_models
from tests.support.embedded import ask, in_process

TRACEPARENT = "00-" + "1" * 32 + "-" + "2" * 16 + "-01"


async def test_the_app_can_be_mounted_and_calls_carry_their_trace_and_deadline(tmp_path):
    async with in_process(write_models(tmp_path, "math")) as (engine, models):
        requests, accept = [], engine.accept
        engine.accept = lambda lease, request, *rest: requests.append(request) or accept(lease, request, *rest)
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
