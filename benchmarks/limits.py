"""How quickly each limit refuses, and how cost grows below the limits. Run: python -m benchmarks.limits"""

import asyncio
import contextlib
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import offrun
from offrun._limits import flag_for
from tests.server import hard_programs
from tests.server.test_resources import memory, processes
from tests.support import programs
from tests.support.servers import Server, eventually

MIB = 1 << 20
X = np.ones(4, np.float32)
SMALL = {
    "max_memory_bytes": 1024 * MIB,
    "max_request_bytes": 2048 * MIB,
    "max_rank": 8,
    "max_program_bytes": 16 * MIB,
    "max_lease_bytes": 64 * MIB,
    "max_handles": 1000,
    "max_leases": 1,
    "max_lease_calls": 100,
    "max_lease_call_bytes": 3 * MIB,
    "max_compile_bytes": 350 * MIB,
    "max_compile_seconds": 4,
    "max_run_seconds": 4,
}


def refusals(folder):
    options = [part for name, value in SMALL.items() for part in (flag_for(name), value)]
    with Server(folder, *options) as server, offrun.connect(server.address) as client:
        spin, scratch = (client.compile(p).load() for p in (programs.SPIN, hard_programs.large_scratch(256 * MIB)))

        def queue(count, size):
            waits = client.compile(programs.identity("tensor<f32>", programs.tensor_type([size]))).load()
            [[_, late]] = spin.execution([30_000_000]).submit()
            results = [waits.execution([late, np.ones(size, np.float32)]).submit() for _ in range(count)]
            results[-1][0][0].wait()

        def is_warm():
            """A compiler is running, and the last queue has gone."""
            with contextlib.suppress(offrun.ResourceExhausted):
                return client.compile(programs.negate([time.monotonic_ns() % 1000]))

        attempts = [
            lambda: client.full(4096 * MIB, 0, np.uint8),
            lambda: client.full([1] * 9, 0),
            lambda: client.compile(" " * 17 * MIB),
            lambda: client.compile("[" * 15 * MIB),
            lambda: client.full(1024 * MIB, 0, np.uint8),
            lambda: scratch(1),
            lambda: client.full(65 * MIB, 0, np.uint8),
            lambda: client.put([X] * 1001),
            lambda: offrun.connect(server.address),
            lambda: client.compile(hard_programs.doubling_calls(40)),
            lambda: client.compile(hard_programs.slow_to_compile(0)),
            lambda: spin(programs.FOR_EVER),
            lambda: queue(3, MIB // 2),
            lambda: queue(110, 1),
        ]
        for attempt in attempts:
            eventually(is_warm)
            started = time.perf_counter()
            try:
                attempt()
            except offrun.ResourceExhausted as error:
                print(f"{time.perf_counter() - started:7.3f} s  {error}")
            else:
                raise AssertionError("it was not refused")


def cpu_seconds(server):
    return sum(sum(process.cpu_times()[:2]) for process in processes(server))


@contextlib.contextmanager
def cost(server, label):
    time.sleep(3)  # The server gives back what it kept for reuse.
    samples, done = [memory(server)], threading.Event()

    def sample():
        while not done.wait(0.02):
            samples.append(memory(server))

    (sampler := threading.Thread(target=sample)).start()
    spent = cpu_seconds(server)
    yield
    seconds = cpu_seconds(server) - spent
    done.set()
    sampler.join()
    print(f"{seconds:7.2f} CPU s {(max(*samples, memory(server)) - samples[0]) / MIB:7.1f} MiB  {label}")


async def growth(folder):
    with Server(folder, "--max-memory-bytes", 2048 * MIB) as server:
        async with offrun.aio.connect(server.address, same_host=False) as client:
            negate = await (await client.compile(programs.negate([4]))).load()
            for scale in (1, 10):
                array, text = np.ones(40 * MIB * scale, np.uint8), hard_programs.chain(1000 * scale)
                with cost(server, f"a tensor of {40 * scale} MiB"):
                    held = await client.put(array)
                del held
                with cost(server, f"{5000 * scale} handles"):
                    held = await client.put([X] * 5000 * scale)
                del held
                with cost(server, f"{5000 * scale} calls at once"):
                    await asyncio.gather(*(negate(X) for _ in range(5000 * scale)))
                with cost(server, f"a program of {1000 * scale} operations"):
                    await client.compile(text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_folder:
        refusals(Path(scratch_folder))
        asyncio.run(growth(Path(scratch_folder)))
