"""An engine and its models in the test's own process, where the order of events can be chosen."""

import asyncio
import contextlib
import types

from offrun._limits import Limits
from offrun_server.engine.engine import Engine
from offrun_server.models.models import Models
from offrun_server.runtimes import RuntimeSettings
from offrun_server.workers.pacing import Pacer


@contextlib.asynccontextmanager
async def in_process(folder, **limits):
    settings = types.SimpleNamespace(runtimes=RuntimeSettings(), limits=Limits(**limits), models=folder)
    engine = Engine(settings.runtimes, settings.limits, Pacer(asyncio.get_running_loop()))
    with contextlib.closing(engine), contextlib.closing(Models(engine, settings)) as models:
        yield engine, models


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.005)


async def ask(app, method, path, body=b"", **headers):
    incoming, sent = asyncio.Queue(), asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": body})
    pairs = [(key.encode(), value.encode()) for key, value in headers.items()]
    await app({"type": "http", "method": method, "path": path, "headers": pairs}, incoming.get, sent.put)
    return sent.get_nowait()["status"], sent.get_nowait()["body"]
