"""Timers and tables."""

import asyncio
import socket
import statistics
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence

from ..report import duration

SECONDS = 0.4


def latencies(call: Callable[[], object], seconds: float = SECONDS, least: int = 3) -> list[float]:
    call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < least:
        call()
        times.append(time.perf_counter() - start)
    return times


def median(call: Callable[[], object]) -> float:
    return statistics.median(latencies(call))


async def median_async(call: Callable[[], Awaitable[object]]) -> float:
    await call()
    times: list[float] = []
    end = time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end or len(times) < 3:
        await call()
        times.append(time.perf_counter() - start)
        await asyncio.sleep(0)
    return statistics.median(times)


def once(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def socket_echo(size: int, seconds: float = SECONDS) -> list[float]:
    """So many bytes there and back over loopback TCP, between two threads."""

    def receive(sock: socket.socket, into: memoryview) -> bool:
        return sock.recv_into(into, len(into), socket.MSG_WAITALL) == len(into)

    def echo() -> None:
        held = memoryview(bytearray(size))
        with listener.accept()[0] as far:
            while receive(far, held):
                far.sendall(held)

    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as near:
        threading.Thread(target=echo, daemon=True).start()
        data = memoryview(bytearray(size))
        return latencies(lambda: (near.sendall(data), receive(near, data)), seconds)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Floats are seconds."""
    print("", f"| {' | '.join(header)} |", "|---" * len(header) + "|", sep="\n")
    for row in rows:
        print(f"| {' | '.join(duration(c) if isinstance(c, float) else str(c) for c in row)} |", flush=True)
