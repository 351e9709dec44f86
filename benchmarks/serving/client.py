"""Keeps calls in flight from one client. Usage: MODE ADDRESS MODEL CALLS_FILE IN_FLIGHT SECONDS. Prints JSON."""

import asyncio
import itertools
import json
import queue
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..loads import Sample

_DATATYPES = {"float32": "FP32", "int64": "INT64"}


class Job(NamedTuple):
    address: str
    model: str
    calls: Iterator[tuple[dict[str, Any], float]]
    output: str
    in_flight: int
    seconds: float

    @property
    def spans(self) -> tuple[float, float]:
        """To warm up, and to measure."""
        return self.seconds / 3, self.seconds


def check(answer: Any, expected: float) -> None:
    if not abs(answer.item(0) - expected) < 1e-3:
        raise SystemExit("a server gave a wrong answer")


async def with_tasks(job: Job, call: Callable[[dict[str, Any]], Awaitable[Any]]) -> Sample:
    async def caller(end: float) -> None:
        while (start := time.perf_counter()) < end:
            inputs, expected = next(job.calls)
            answer = await call(inputs)
            latencies.append(time.perf_counter() - start)
            check(answer, expected)

    for span in job.spans:
        latencies: list[float] = []
        start = time.perf_counter()
        await asyncio.gather(*(caller(start + span) for _ in range(job.in_flight)))
    return Sample(latencies, time.perf_counter() - start)


async def sdk_async(job: Job) -> Sample:
    import offrun

    async with offrun.aio.connect(job.address, same_host=False) as client:
        model = await client.model(job.model)

        async def call(inputs: dict[str, Any]) -> Any:
            return np.asarray((await model(**inputs))[0])

        return await with_tasks(job, call)


def sdk_threads(job: Job) -> Sample:
    import offrun

    def caller(end: float) -> None:
        while (start := time.perf_counter()) < end:
            inputs, expected = next(job.calls)
            answer = np.asarray(model(**inputs)[0])
            latencies.append(time.perf_counter() - start)
            check(answer, expected)

    with offrun.connect(job.address, same_host=False) as client, ThreadPoolExecutor(job.in_flight) as pool:
        model = client.model(job.model)
        for span in job.spans:
            latencies: list[float] = []
            start = time.perf_counter()
            list(pool.map(caller, [start + span] * job.in_flight))
        return Sample(latencies, time.perf_counter() - start)


def stock_inputs(protocol: Any, inputs: dict[str, Any], **options: bool) -> list[Any]:
    tensors = [protocol.InferInput(name, list(x.shape), _DATATYPES[x.dtype.name]) for name, x in inputs.items()]
    return [tensor.set_data_from_numpy(x, **options) for tensor, x in zip(tensors, inputs.values(), strict=True)]


async def stock_grpc(job: Job) -> Sample:
    import tritonclient.grpc.aio as grpc

    async with grpc.InferenceServerClient(job.address) as client:

        async def call(inputs: dict[str, Any]) -> Any:
            return (await client.infer(job.model, stock_inputs(grpc, inputs))).as_numpy(job.output)

        return await with_tasks(job, call)


async def stock_http(job: Job, binary: bool = True) -> Sample:
    import tritonclient.http.aio as http

    outputs = [http.InferRequestedOutput(job.output, binary_data=binary)]
    headers = None if binary else {"Content-Type": "application/json"}
    async with http.InferenceServerClient(job.address, conn_limit=job.in_flight) as client:

        async def call(inputs: dict[str, Any]) -> Any:
            tensors = stock_inputs(http, inputs, binary_data=binary)
            return (await client.infer(job.model, tensors, outputs=outputs, headers=headers)).as_numpy(job.output)

        return await with_tasks(job, call)


def stock_stream(job: Job) -> Sample:
    import tritonclient.grpc as grpc

    results: queue.SimpleQueue[Any] = queue.SimpleQueue()
    numbers = map(str, itertools.count())
    with grpc.InferenceServerClient(job.address) as client:
        client.start_stream(lambda result, error: results.put(error or result))
        for span in job.spans:
            latencies: list[float] = []
            sent: dict[str, tuple[float, float]] = {}
            start = time.perf_counter()
            while sent or not latencies:
                while len(sent) < job.in_flight and (now := time.perf_counter()) < start + span:
                    (inputs, expected), number = next(job.calls), next(numbers)
                    sent[number] = now, expected
                    client.async_stream_infer(job.model, stock_inputs(grpc, inputs), request_id=number)
                if isinstance(result := results.get(), Exception):
                    raise result
                since, expected = sent.pop(result.get_response().id)
                answer = result.as_numpy(job.output)
                latencies.append(time.perf_counter() - since)
                check(answer, expected)
        return Sample(latencies, time.perf_counter() - start)


MODES: dict[str, Callable[[Job], Sample]] = {
    "async": lambda job: asyncio.run(sdk_async(job)),
    "blocking": sdk_threads,
    "gRPC asyncio": lambda job: asyncio.run(stock_grpc(job)),
    "gRPC stream": stock_stream,
    "HTTP binary": lambda job: asyncio.run(stock_http(job)),
    "HTTP JSON": lambda job: asyncio.run(stock_http(job, binary=False)),
}


def save_calls(path: Path, calls: list[tuple[dict[str, Any], float]]) -> None:
    """As JSON, since the contestants have different versions of NumPy."""
    plain = [({name: (x.tolist(), x.dtype.name) for name, x in inputs.items()}, right) for inputs, right in calls]
    path.write_text(json.dumps(plain))


def read_calls(path: Path) -> list[tuple[dict[str, Any], float]]:
    plain = json.loads(path.read_text())
    return [({name: np.array(*x) for name, x in inputs.items()}, right) for inputs, right in plain]


def main(mode: str, address: str, model: str, file: str, in_flight: str, seconds: str) -> None:
    calls = read_calls(Path(file))
    output = "y" if "x" in calls[0][0] else "last_hidden_state"
    print(json.dumps(MODES[mode](Job(address, model, itertools.cycle(calls), output, int(in_flight), float(seconds)))))


if __name__ == "__main__":
    main(*sys.argv[1:])
