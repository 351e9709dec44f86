"""Runs each load on both servers in turn, several times over, and reports the ratios."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import jax

from . import report, servers
from .loads import LOADS, Sample, function

_CONFIG = """
input [{name: "x" data_type: TYPE_FP32 dims: [-1]}]
output [{name: "y" data_type: TYPE_FP32 dims: [-1]}]
"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("loads", nargs="*", default=list(LOADS), help=f"some of {', '.join(LOADS)}")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=0.75, help="for each mode, in each round")
    parser.add_argument("--chart", type=Path, default=Path("build/benchmark.png"))
    options = parser.parse_args()
    servers.install_triton()
    servers.isolate_network()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for model, instances in (("one", 1), ("two", 2)):
            servers.add_triton_model(folder, model, Path(__file__).with_name("triton_model.py"), _CONFIG, instances)
        with servers.triton_server(folder) as triton, servers.offrun_server(folder) as (offrun, _):
            rows = [measure(key, options.rounds, options.seconds, triton, offrun, folder) for key in options.loads]

    print(f"\nTriton {servers.TRITON_VERSION} with its Python backend, and offrun, on the same jitted function:\n")
    print(report.table(rows), *report.shortfalls(rows), sep="\n\n")
    options.chart.parent.mkdir(parents=True, exist_ok=True)
    report.chart(rows, options.chart)
    print(f"\nThe chart is {options.chart}")


def measure(key: str, rounds: int, seconds: float, triton: tuple[str, str], offrun: str, folder: Path) -> report.Row:
    load, program = LOADS[key], folder / "program"
    program.write_bytes(jax.export.export(jax.jit(function), platforms=["cpu"])(load.input()).serialize())
    commands = {
        "triton": [servers.TRITON_PYTHON, "-m", "benchmarks.triton_client", key, str(seconds), *triton],
        "offrun": [sys.executable, "-m", "benchmarks.offrun_client", key, str(seconds), offrun, program],
    }
    samples: dict[str, dict[str, list[Sample]]] = {server: defaultdict(list) for server in commands}
    for _ in range(rounds):
        for server, command in commands.items():
            output = subprocess.run(command, cwd=servers.ROOT, stdout=subprocess.PIPE, check=True, timeout=600).stdout
            for mode, sample in json.loads(output).items():
                samples[server][mode].append(Sample(*sample))

    theirs, ours = (
        {mode: report.score(each, load.concurrent) for mode, each in modes.items()} for modes in samples.values()
    )
    rates = ", ".join(f"{mode} {result.rate:,.1f}" for mode, result in theirs.items())
    print(f"{load.title}. Triton's calls a second: {rates}", flush=True)
    best = max(theirs, key=lambda mode: theirs[mode].rate)
    return report.Row(load, best, theirs[best], ours)


if __name__ == "__main__":
    main()
