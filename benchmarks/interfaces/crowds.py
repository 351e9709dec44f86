"""A tiny call beside other traffic, and under TLS."""

import asyncio
import multiprocessing
import subprocess
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import offrun

from .. import servers
from ..report import duration
from .timing import latencies, median, print_table, socket_echo

TINY, LARGE = np.ones(5, np.float32), np.ones(64 << 20, np.float32)


def negation(x: Any) -> bytes:
    return bytes(jax.export.export(jax.jit(lambda x: -x))(x).serialize())


async def many_clients(address: str, count: int, same_host: bool) -> str:
    async def caller(loaded: Any, end: float) -> None:
        while (start := time.perf_counter()) < end:
            await loaded(TINY)
            times.append(time.perf_counter() - start)

    program, clients = negation(TINY), [await offrun.aio.connect(address, same_host=same_host) for _ in range(count)]
    all_loaded = [await (await client.compile(program)).load() for client in clients]
    for seconds in (0.3, 1):
        times: list[float] = []
        start = time.perf_counter()
        await asyncio.gather(*(caller(loaded, start + seconds) for loaded in all_loaded))
    rate = len(times) / (time.perf_counter() - start)
    await asyncio.gather(*(client.close() for client in clients))
    return f"{rate:,.0f}/s (p99 {duration(np.percentile(times, 99))})"


def transfer(address: str, same_host: bool, program: bytes, started: Any, stop: Any) -> None:
    with offrun.connect(address, same_host=same_host) as client:
        loaded = client.compile(program).load()
        while not stop.is_set():
            loaded(LARGE)
            started.set()


def beside_a_transfer(address: str, link: str, same_host: bool) -> list[list[Any]]:
    """Medians and p99s on an idle server, and then while another process moves 256 MiB each way."""
    spawn = multiprocessing.get_context("spawn")
    started, stop = spawn.Event(), spawn.Event()
    with offrun.connect(address, same_host=same_host) as client:
        loaded = client.compile(negation(TINY)).load()
        idle = latencies(lambda: loaded(TINY), 2), socket_echo(TINY.nbytes, 2)
        other = spawn.Process(target=transfer, args=(address, same_host, negation(LARGE), started, stop))
        other.start()
        started.wait()
        busy = latencies(lambda: loaded(TINY), 3), socket_echo(TINY.nbytes, 3)
        stop.set()
        other.join()
    return [
        [title, *(float(np.percentile(times, rank)) for times in pair for rank in (50, 99))]
        for title, *pair in zip((f"A tiny call, {link}", "Its floor, a raw TCP echo"), idle, busy, strict=True)
    ]


def cost_of_tls(folder: Path, plain: str) -> list[list[Any]]:
    key, certificate, token = (folder / name for name in ("key.pem", "certificate.pem", "token"))
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=offrun", "-days", "1"]
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request, *files], check=True, capture_output=True)
    token.write_text("bench")
    options = f"--tls-cert={certificate}", f"--tls-key={key}", f"--token-file={token}"
    with (
        servers.offrun_server(folder, *options) as (secure, _),
        offrun.connect(plain, same_host=False) as first,
        offrun.connect(secure, "bench", certificate, same_host=False) as second,
    ):
        rows = []
        for title, x in (("A tiny call", TINY), ("16 MiB in and out", LARGE[: 4 << 20])):
            pair = [client.compile(negation(x)).load() for client in (first, second)]
            rounds = [[median(lambda loaded=loaded, x=x: loaded(x)) for loaded in pair] for _ in range(5)]
            rows.append([title, *np.median(rounds, axis=0).tolist()])
        return rows


def measure(folder: Path, addresses: tuple[str, str]) -> None:
    address, links = addresses[0], (True, False)
    rows = ([count, *(asyncio.run(many_clients(address, count, near)) for near in links)] for count in (1, 4, 32, 256))
    print_table(["Clients, each with one tiny call in flight", "Same host", "gRPC"], rows)
    beside = [*beside_a_transfer(address, "same host", True), *beside_a_transfer(address, "gRPC", False)]
    print_table(["Work", "Idle, median", "Idle, p99", "Beside 256 MiB, median", "Beside 256 MiB, p99"], beside)
    print_table(["Over gRPC", "Plain", "With TLS and a token"], cost_of_tls(folder, address))
