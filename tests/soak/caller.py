"""One client process of the soak. It prints its counts twice a second, and exits at the first wrong answer.

Usage: SEED GRPC_ADDRESS HTTP_ADDRESS FOLDER. An even seed stays on gRPC. SIGTERM ends it in good order.
"""

import asyncio
import json
import random
import signal
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import tritonclient.grpc.aio as stock_grpc
import tritonclient.http.aio as stock_http
from tritonclient.utils import InferenceServerException

import offrun

from ..support import programs

TASKS, HANG_SECONDS = 8, 90
LARGE = 100_000
# Every version of the model `moving` multiplies by one of these.
FACTORS = (2, 3, 5)


class Caller:
    def __init__(self, seed, client, stock, folder):
        self.chance, self.client, self.stock, self.folder = random.Random(seed), client, stock, folder
        self.counts = Counter()

    async def prepare(self):
        """Each runtime's program returns -x, except TVM's, which has no such kernel and returns x + 2."""
        client, self.executables = self.client, {}
        for runtime in (await client.info()).runtimes:
            program = programs.negate([4])
            if runtime == "onnxruntime":
                program = self.folder / "negate.onnx"
            elif runtime == "tvm":
                program = offrun.TvmGraph(*(self.folder / f"net.{end}" for end in ("so", "json", "params")))
            self.executables[runtime] = await client.compile(program, runtime)
        self.loaded = {runtime: await each.load() for runtime, each in self.executables.items()}
        self.large = await (await client.compile(programs.negate([LARGE]))).load()
        self.accumulate = await (await client.compile(programs.accumulate())).load()
        self.models = {name: await client.model(name) for name in ("moving", "fixed", "plain", "graph")}

    def numbers(self, *shape):
        return (np.arange(np.prod(shape), dtype=np.float32) + self.chance.randrange(1, 100_000)).reshape(shape)

    def check(self, found, expected):
        assert np.array_equal(found, expected), (np.asarray(found), expected)
        self.counts["calls"] += 1

    def pick_runtime(self):
        runtime = self.chance.choice(list(self.loaded))
        return runtime, (lambda x: x + 2) if runtime == "tvm" else np.negative

    async def call(self):
        (runtime, function), x = self.pick_runtime(), self.numbers(4)
        self.check((await self.loaded[runtime](x))[0], function(x))

    async def step_by_step(self):
        (runtime, function), x = self.pick_runtime(), self.numbers(4)
        loaded = await self.executables[runtime].load()
        await loaded.set_input(0, x)
        await loaded.execute()
        self.check(await loaded.fetch_output(0), function(x))

    async def donating_chain(self):
        (runtime, function), x, step = self.pick_runtime(), self.numbers(4), self.numbers(4)
        state = await self.client.put(x)
        for _ in range(5):
            [[state]] = await self.accumulate.execution([state, step]).submit()
        self.check((await self.loaded[runtime](state))[0], function(x + 5 * step))

    async def large_call(self):
        x = self.numbers(LARGE)
        self.check((await self.large(x))[0], -x)

    async def model_call(self):
        name = self.chance.choice(list(self.models))
        x = self.numbers(4) if name == "graph" else self.numbers(self.chance.randint(1, 3), 4)
        self.check_model(name, x, np.asarray((await self.models[name](x))[0]))

    def check_model(self, name, x, y):
        factor = y.item(0) / x.item(0) if name == "moving" else -1
        assert factor in (-1, *FACTORS) and (factor == -1) == (name != "moving"), (name, x, y)
        self.check(y, x + 2 if name == "graph" else factor * x)

    async def stock_call(self):
        (protocol, client), x = self.chance.choice(self.stock), self.numbers(2, 4)
        try:
            result = await client.infer("moving", [protocol.InferInput("x", [2, 4], "FP32").set_data_from_numpy(x)])
        except InferenceServerException as error:
            if "during this call, the worker" in str(error):
                raise offrun.WorkerCrashed from error
            raise
        self.check_model("moving", x, result.as_numpy("y"))

    async def cancelled(self):
        call = asyncio.create_task(self.chance.choice([self.call, self.model_call, self.donating_chain])())
        await asyncio.sleep(self.chance.choice([0, 0, 0.001]))
        if call.cancel():
            self.counts["cancelled"] += 1
        await asyncio.wait([call])
        if not call.cancelled():
            call.result()

    async def timed_out(self):
        x = self.numbers(1, 4)
        try:
            self.check((await self.models["fixed"].with_options(timeout=0.0005)(x))[0], -x)
        except offrun.DeadlineExceeded:
            self.counts["timed out"] += 1

    async def work(self, stop):
        weights = {self.call: 40, self.model_call: 40, self.step_by_step: 3, self.donating_chain: 3}
        weights |= {self.stock_call: 3, self.cancelled: 3, self.timed_out: 1, self.large_call: 1}
        while not stop.is_set():
            for action in self.chance.choices(list(weights), list(weights.values()), k=20):
                try:
                    async with asyncio.timeout(HANG_SECONDS):
                        await action()
                except (offrun.WorkerCrashed, offrun.BufferLost) as error:
                    self.counts[type(error).__name__] += 1

    def report(self):
        print(json.dumps(self.counts), flush=True)
        self.counts.clear()


async def main(seed, grpc_address, http_address, folder):
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    # Only the SDK reconnects without loss, so the stock clients do not go through the proxy.
    direct = (Path(folder) / "address").read_text()
    async with (
        offrun.aio.connect(grpc_address, same_host=bool(int(seed) % 2), wait=HANG_SECONDS, keep_for=5) as client,
        stock_grpc.InferenceServerClient(direct) as over_grpc,
        stock_http.InferenceServerClient(http_address, conn_timeout=HANG_SECONDS) as over_http,
    ):
        caller = Caller(int(seed), client, [(stock_grpc, over_grpc), (stock_http, over_http)], Path(folder))
        while True:
            try:
                await caller.prepare()
                break
            except offrun.WorkerCrashed:
                caller.counts["WorkerCrashed"] += 1
        working = asyncio.gather(*(caller.work(stop) for _ in range(TASKS)))
        while not (await asyncio.wait([working], timeout=0.5))[0]:
            caller.report()
        working.result()
        caller.report()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
