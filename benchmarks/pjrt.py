"""A chain of dependent steps over a slow link, and the C API driver beside jaxlib."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import offrun
from tests.support import programs
from tests.support.proxy import Proxy

from . import servers

X = np.ones(4, np.float32)
DELAY, STEPS = 0.005, 100


def medians(contestants: dict[str, Callable[[], object]], rounds: int, each: int) -> dict[str, float]:
    """They take turns, so that all meet the same noise."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, work in contestants.items():
            for _ in range(each):
                start = time.perf_counter()
                work()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(found) for name, found in times.items()}


def chains(client: offrun.Client) -> dict[str, Callable[[], object]]:
    loaded, start = client.compile(programs.accumulate()).load(), client.put(X)
    jitted = client.jit(lambda state, x: state + x, donate_argnums=0, fetch=False)
    first = client.jit(lambda state: state + 1, fetch=False)

    def chain(step: Callable[[offrun.Buffer], offrun.Buffer]) -> Callable[[], None]:
        def run() -> None:
            state = first(start)
            for _ in range(STEPS - 1):
                state = step(state)
            if state.fetch().tolist() != [STEPS + 1] * 4:
                raise SystemExit("the chain gave a wrong answer")

        return run

    return {
        "One call": lambda: loaded(X, X),
        f"{STEPS} steps by `submit`": chain(lambda state: loaded.execution([state, X]).submit()[0][0]),
        f"{STEPS} steps by `jit`": chain(lambda state: jitted(state, X)),
        f"{STEPS} steps, each waited for": chain(lambda state: loaded.execution([state, X]).run_sync()[0][0]),
    }


def drivers(address: str, same_host: bool) -> dict[str, float]:
    with offrun.connect(address, same_host=same_host) as client:
        loaded = {name: client.compile(programs.negate([4]), name).load() for name in ("pjrt", "pjrt:cpu")}
        return medians({name: lambda call=call: call(X) for name, call in loaded.items()}, rounds=10, each=1000)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, servers.offrun_server(Path(folder)) as (address, _):
        print(f"\n| Work | No delay | {DELAY * 1e3:.0f} ms each way | Round trips added |\n|---|---|---|---|")
        port = int(address.rpartition(":")[2])
        # Both go through a proxy, so that its own work is no part of the difference.
        with (
            Proxy(port) as quick,
            Proxy(port, DELAY) as slow,
            offrun.connect(quick.address, same_host=False) as first,
            offrun.connect(slow.address, same_host=False) as second,
        ):
            far_chains = chains(second)
            for name, near_chain in chains(first).items():
                near, far = medians({"near": near_chain, "far": far_chains[name]}, rounds=21, each=1).values()
                print(f"| {name} | {near * 1e3:.1f} ms | {far * 1e3:.1f} ms | {(far - near) / (2 * DELAY):.1f} |")

        print("\n| Tiny call | jaxlib | C API | Ratio |\n|---|---|---|---|")
        for link, same_host in (("Same host", True), ("gRPC", False)):
            jaxlib, c_api = drivers(address, same_host).values()
            print(f"| {link} | {jaxlib * 1e6:.0f} µs | {c_api * 1e6:.0f} µs | {c_api / jaxlib:.2f} |")


if __name__ == "__main__":
    main()
