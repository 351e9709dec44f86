"""Times one load in each of tritonclient's stock modes. Usage: LOAD SECONDS GRPC_ADDRESS HTTP_ADDRESS. Prints JSON."""

import asyncio
import contextlib
import functools
import json
import os
import queue
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import tritonclient.grpc as grpc
import tritonclient.grpc.aio as aio
import tritonclient.http as http
from tritonclient.utils import shared_memory

from .loads import IN_FLIGHT, LOADS, Load, Sample, check_quickly, time_async, time_blocking


def inputs_for(x: Any, protocol: Any = grpc) -> list[Any]:
    tensor = protocol.InferInput("x", list(x.shape), "FP32")
    tensor.set_data_from_numpy(x)
    return [tensor]


@contextlib.contextmanager
def streaming(client: Any, model: str) -> Iterator[tuple[queue.SimpleQueue[Any], Any]]:
    """Yields the queue of results, and a function that sends one request and waits for it."""
    results: queue.SimpleQueue[Any] = queue.SimpleQueue()
    client.start_stream(lambda result, error: results.put(error or result))

    def infer(inputs: list[Any], **options: Any) -> Any:
        client.async_stream_infer(model, inputs, **options)
        return results.get()

    try:
        yield results, infer
    finally:
        client.stop_stream()


def in_flight_on_stream(client: Any, model: str, x: Any, seconds: float) -> Sample:
    with streaming(client, model) as (results, _):
        for span in (seconds / 4, seconds):
            latencies: list[float] = []
            sent: dict[str, tuple[float, Any]] = {}
            start, count = time.perf_counter(), 0
            while sent or not count:
                while len(sent) < IN_FLIGHT and time.perf_counter() < start + span:
                    x[0] = count = count + 1
                    sent[str(count)] = time.perf_counter(), x.copy()
                    client.async_stream_infer(model, inputs_for(x), request_id=str(count))
                result = results.get()
                since, given = sent.pop(result.get_response().id)
                answer = result.as_numpy("y")
                latencies.append(time.perf_counter() - since)
                check_quickly(given, answer)
        return Sample(latencies, time.perf_counter() - start)


async def with_asyncio(address: str, model: str, x: Any, seconds: float, callers: int) -> Sample:
    async with aio.InferenceServerClient(address) as client:

        async def call(x: Any) -> Any:
            return (await client.infer(model, inputs_for(x))).as_numpy("y")

        return await time_async(call, x, seconds, callers)


def in_shared_memory(client: Any, send: Any, x: Any, seconds: float) -> Sample:
    """The regions are registered once. A call copies the caller's array in, and reads the answer in place."""
    regions = {}
    for name in "xy":
        key = f"/offrun-bench-{os.getpid()}-{name}"
        regions[name] = shared_memory.create_shared_memory_region(name, key, x.nbytes)
        client.register_system_shared_memory(name, key, x.nbytes)
    given, wanted = grpc.InferInput("x", list(x.shape), "FP32"), grpc.InferRequestedOutput("y")
    given.set_shared_memory("x", x.nbytes)
    wanted.set_shared_memory("y", x.nbytes)
    # Quicker than set_shared_memory_region, which copies twice.
    views = {name: shared_memory.get_contents_as_numpy(region, np.float32, x.shape) for name, region in regions.items()}

    def call(x: Any) -> Any:
        views["x"][...] = x
        send([given], outputs=[wanted])
        return views["y"]

    try:
        return time_blocking(call, x, seconds)
    finally:
        client.unregister_system_shared_memory()
        views.clear()
        for region in regions.values():
            shared_memory.destroy_shared_memory_region(region)


def measure(load: Load, seconds: float, address: str, http_address: str) -> dict[str, Sample]:
    x, client, samples = load.input(), grpc.InferenceServerClient(address), {}
    if load.concurrent:
        for model, instances in (("one", "1 instance"), ("two", "2 instances")):
            samples[f"stream, {instances}"] = in_flight_on_stream(client, model, x, seconds)
            samples[f"asyncio, {instances}"] = asyncio.run(with_asyncio(address, model, x, seconds, IN_FLIGHT))
        return samples

    unary = functools.partial(client.infer, "one")
    with streaming(client, "one") as (_, streamed):
        for mode, send in (("unary", unary), ("stream", streamed)):
            if not (load.same_host and load.bulk):  # Shared memory is many times faster there.
                samples[mode] = time_blocking(lambda x, send=send: send(inputs_for(x)).as_numpy("y"), x, seconds)
            if load.same_host:
                samples[f"{mode}, shared memory"] = in_shared_memory(client, send, x, seconds)
    if not load.same_host:
        samples["asyncio"] = asyncio.run(with_asyncio(address, "one", x, seconds, 1))
    elif not load.bulk:
        web = http.InferenceServerClient(http_address)
        samples["HTTP"] = time_blocking(lambda x: web.infer("one", inputs_for(x, http)).as_numpy("y"), x, seconds)
    return samples


if __name__ == "__main__":
    print(json.dumps(measure(LOADS[sys.argv[1]], float(sys.argv[2]), *sys.argv[3:])))
