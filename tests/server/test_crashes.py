"""Programs that kill their worker, and what that costs the others."""

import asyncio
import itertools
import json
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import offrun
from offrun._limits import Limits
from offrun_server.engine.engine import Engine
from offrun_server.runtimes import RuntimeSettings
from offrun_server.workers.pacing import Pacer
from tests.runtimes.tvm.builders import KERNELS, GraphBuilder, compile_c, floats
from tests.support.servers import Server, eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="TVM's graph libraries are ELF")

MORE_KERNELS = """
#include <stdlib.h>
#include <string.h>
KERNEL(nap) {
  usleep(FLOATS(0)[0] * 1e6);
  FLOATS(1)[0] = FLOATS(0)[0];
  return 0;
}
/* Takes this many MiB, a little at a time, and waits whenever there is none. */
void* volatile last;
KERNEL(hoard) {
  for (int taken = 0; taken < FLOATS(0)[0];) {
    if ((last = malloc(1 << 20))) memset(last, 1, 1 << 20), taken++;
    else usleep(1000);
  }
  return 0;
}
"""


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    options = "--allow-native-code", "--max-memory-bytes", 768 << 20
    with Server(tmp_path_factory.mktemp("crashes"), *options) as server:
        yield server


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """Makes a program that calls one kernel. No two are equal, so none inherits another's record."""
    folder, numbers = tmp_path_factory.mktemp("kernels"), itertools.count()
    library = compile_c(folder / "kernels.so", KERNELS + MORE_KERNELS)

    def make(name):
        graph, number = GraphBuilder(), next(numbers)
        path = folder / f"{number}.json"
        path.write_text(json.dumps(graph.finish(graph.call(name, [graph.input(f"x{number}", (1,))], (1,)))))
        return offrun.TvmGraph(library, path)

    return make


def test_a_program_that_keeps_crashing_is_refused_and_one_that_was_always_beside_it_is_not(native, kernel):
    with offrun.connect(native.address) as guilty, offrun.connect(native.address) as innocent:
        program = kernel("crash_if_negative")
        crash, nap = guilty.compile(program).load(), innocent.compile(kernel("nap")).load()
        outcomes = []
        for seconds in (60, 60, 1):
            assert (crash(floats(1))[0].tolist(), nap(floats(0))[0].tolist()) == ([1], [0])
            [[napping]] = nap.execution([floats(seconds)]).submit()
            time.sleep(0.2)
            with pytest.raises(offrun.WorkerCrashed, match=r"SIGILL|SIGTRAP"):
                crash(floats(-1))
            try:
                outcomes.append(napping.fetch().tolist())
            except offrun.WorkerCrashed:
                outcomes.append("crashed")
        assert outcomes == ["crashed", "crashed", [1]]
        assert nap(floats(0))[0].tolist() == [0]
        for attempt in (lambda: crash(floats(1)), innocent.compile(program).load):
            with pytest.raises(offrun.ResourceExhausted, match=r"crashed 3 times.*--max-crashes"):
                attempt()


@pytest.mark.slow
def test_kills_from_outside_are_held_against_nobody(tmp_path, kernel):
    options = "--allow-native-code", "--max-crashes", 1
    with Server(tmp_path, *options) as server, offrun.connect(server.address) as client, ThreadPoolExecutor() as pool:
        nap = client.compile(kernel("nap")).load()
        for kill in (signal.SIGKILL, signal.SIGTERM):
            napping = pool.submit(nap, floats(60))
            time.sleep(0.2)
            server.children("worker", "tvm")[0].send_signal(kill)
            with pytest.raises(offrun.WorkerCrashed, match=kill.name):
                napping.result(5)
            assert nap(floats(0))[0].tolist() == [0]

        # It aborts XLA.
        program = """func.func @main() -> tensor<4xf32> {
            %c = stablehlo.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf6E2M3FN>
            %b = stablehlo.optimization_barrier %c : tensor<4xf6E2M3FN>
            %y = stablehlo.convert %b : (tensor<4xf6E2M3FN>) -> tensor<4xf32>
            return %y : tensor<4xf32> }"""
        with pytest.raises(offrun.CompileError, match="killed by"):
            client.compile(program)
        with pytest.raises(offrun.ResourceExhausted, match="--max-crashes"):
            client.compile(program)


def test_a_run_that_creeps_past_the_memory_limit_is_killed_and_the_server_lives(native, kernel):
    with offrun.connect(native.address) as client:
        hoard, nap = (client.compile(kernel(name)).load() for name in ("hoard", "nap"))
        with pytest.raises(offrun.WorkerCrashed, match="--max-memory-bytes"):
            hoard(floats(2000))
        assert nap(floats(0))[0].tolist() == [0]


async def test_restarts_back_off_and_readiness_tells_the_truth():
    engine = Engine(RuntimeSettings(), Limits(), Pacer(asyncio.get_running_loop()))
    supervisor, heard, delays = engine.supervisor, [], []
    supervisor.crash_listeners.append(lambda runtime: heard.append((runtime, supervisor.ready)))
    try:
        await supervisor.describe("onnxruntime")
        for crashes in range(1, 5):
            os.kill(supervisor.worker("onnxruntime").pid, signal.SIGKILL)
            await asyncio.to_thread(eventually, lambda crashes=crashes: len(heard) == crashes)
            crashed = time.monotonic()
            replacement = psutil.Process(supervisor.worker("onnxruntime").pid)
            delays.append(float(eventually(lambda process=replacement: process.cmdline()[7:])[0]))
        await asyncio.to_thread(eventually, lambda: supervisor.ready)
        assert time.monotonic() - crashed > 0.9
        assert delays == [0, 0.25, 0.5, 1]
        assert (heard, supervisor.restarts) == ([("onnxruntime", False)] * 4, {"onnxruntime": 4})
    finally:
        engine.close()
