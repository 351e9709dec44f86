"""The loads, and how each is timed. Both contestants use this file, each in its own environment."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

IN_FLIGHT = 32


class Load(NamedTuple):
    title: str
    floats: int
    same_host: bool
    concurrent: bool
    must: float
    aim: float

    @property
    def bulk(self) -> bool:
        return self.floats >= 1 << 20

    def input(self) -> Any:
        return np.random.default_rng(0).standard_normal(self.floats, np.float32)


LOADS = {
    "tiny": Load("Tiny call over gRPC", 16, False, False, 1.3, 2),
    "tiny-local": Load("Tiny call on the same host", 16, True, False, 3, 6),
    "in-flight": Load(f"Tiny calls over gRPC, {IN_FLIGHT} in flight", 16, False, True, 2, 4),
    "16mib": Load("16 MiB in and out over gRPC", 4 << 20, False, False, 2.5, 5),
    "64mib": Load("64 MiB in and out over gRPC", 16 << 20, False, False, 5, 8),
    "64mib-local": Load("64 MiB in and out on the same host", 16 << 20, True, False, 2, 4),
}


def function(x: Any) -> Any:
    """What both servers run, jitted. It is exact in float32, so answers can be compared for equality."""
    return x * 2 + 1


class Sample(NamedTuple):
    latencies: list[float]
    seconds: float


def check(x: Any, answer: Any) -> None:
    if not np.array_equal(answer, function(x)):
        raise SystemExit("a server gave a wrong answer")


def time_blocking(call: Callable[[Any], Any], x: Any, seconds: float) -> Sample:
    """One call at a time. Each gets a new input, and its answer is checked outside the timed part."""
    latencies: list[float] = []
    for measuring, span in ((False, seconds / 4), (True, seconds)):
        end, count = time.perf_counter() + span, 0
        while time.perf_counter() < end or count < 3:
            x[0] = count = count + 1
            start = time.perf_counter()
            answer = call(x)
            latencies += [time.perf_counter() - start] * measuring
            check(x, answer)
            del answer
    return Sample(latencies, sum(latencies))


async def time_async(call: Callable[[Any], Awaitable[Any]], x: Any, seconds: float, callers: int = 1) -> Sample:
    async def caller(x: Any, end: float, latencies: list[float]) -> None:
        count = 0
        while time.perf_counter() < end or count < 3:
            x[0] = count = count + 1
            start = time.perf_counter()
            answer = await call(x)
            latencies.append(time.perf_counter() - start)
            check(x, answer) if callers == 1 else check_quickly(x, answer)
            del answer

    for span in (seconds / 4, seconds):
        latencies: list[float] = []
        start = time.perf_counter()
        await asyncio.gather(*(caller(x.copy(), start + span, latencies) for _ in range(callers)))
    return Sample(latencies, sum(latencies) if callers == 1 else time.perf_counter() - start)


def check_quickly(x: Any, answer: Any) -> None:
    """With many calls in flight no time is outside the measurement, so only the element that changes is checked."""
    if answer.item(0) != function(x.item(0)):
        raise SystemExit("a server gave a wrong answer")


def time_threads(call: Callable[[Any], Any], x: Any, seconds: float) -> Sample:
    def caller(x: Any, end: float) -> list[float]:
        latencies: list[float] = []
        while (start := time.perf_counter()) < end:
            x[0] = len(latencies)
            answer = call(x)
            latencies.append(time.perf_counter() - start)
            check_quickly(x, answer)
        return latencies

    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        for span in (seconds / 4, seconds):
            start = time.perf_counter()
            each = list(pool.map(caller, [x.copy() for _ in range(IN_FLIGHT)], [start + span] * IN_FLIGHT))
    return Sample([latency for latencies in each for latency in latencies], time.perf_counter() - start)
