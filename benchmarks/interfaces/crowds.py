"""A tiny call beside other traffic, and under TLS."""

import asyncio
import contextlib
import multiprocessing
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import offrun

from .. import servers
from ..report import duration
from .timing import latencies, median, print_table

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


@contextlib.contextmanager
def transferring(address: str, same_host: bool) -> Iterator[None]:
    spawn = multiprocessing.get_context("spawn")
    started, stop = spawn.Event(), spawn.Event()
    other = spawn.Process(target=transfer, args=(address, same_host, negation(LARGE), started, stop))
    other.start()
    started.wait()
    yield
    stop.set()
    other.join()


def beside_a_transfer(address: str, elsewhere: str, same_host: bool) -> list[str]:
    """When idle, and while another process moves 256 MiB each way to this server or, as a floor, to another."""
    cells = []
    with offrun.connect(address, same_host=same_host) as client:
        loaded = client.compile(negation(TINY)).load()
        for beside in (contextlib.nullcontext(), transferring(address, same_host), transferring(elsewhere, same_host)):
            with beside:
                usual, worst = np.percentile(latencies(lambda: loaded(TINY), 4), [50, 99])
            cells.append(f"{duration(usual)} (p99 {duration(worst)})")
    return ["Same host" if same_host else "gRPC", *cells]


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
    with tempfile.TemporaryDirectory() as empty, servers.offrun_server(Path(empty)) as (elsewhere, _):
        beside = [beside_a_transfer(address, elsewhere, near) for near in links]
    print_table(["A tiny call", "Idle", "Beside 256 MiB", "Floor: the 256 MiB go to another server"], beside)
    print_table(["Over gRPC", "Plain", "With TLS and a token"], cost_of_tls(folder, address))
