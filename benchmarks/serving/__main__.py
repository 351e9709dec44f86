"""Finds each server's best set-up for a load, and then times those in turn, several times over."""

import argparse
import contextlib
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

import offrun

from .. import report, servers
from ..loads import IN_FLIGHT, Sample
from . import requests, setups
from .client import check, read_calls
from .setups import Setup

_SDK, _GRPC, _HTTP = ["async", "blocking"], ["gRPC asyncio", "gRPC stream"], ["HTTP binary", "HTTP JSON"]
# Each load's title, and the floor for its ratio to Triton.
_LOADS = {"tiny": ("Tiny calls", 3), "mlp": ("MLP", 2.5), "minilm": ("MiniLM, mixed lengths", 1.3)}
_FLOOR_AGAINST_MLSERVER = 1.3
_FINALISTS = 3
_TURN = 16
_RESTARTS = 5


class Entry(NamedTuple):
    server: str
    setup: Setup
    mode: str

    def time(self, in_flight: int, seconds: float) -> Sample:
        python = sys.executable if self.mode in _SDK else servers.TRITON_PYTHON
        address = self.setup.http if self.mode in _HTTP else self.setup.grpc
        arguments = [self.mode, address, self.setup.model, self.setup.calls, str(in_flight), str(seconds)]
        command = [python, "-m", "benchmarks.serving.client", *arguments]
        for restarts in itertools.count():
            try:
                return Sample(*json.loads(subprocess.check_output(command, cwd=servers.ROOT, timeout=15 + 2 * seconds)))
            except subprocess.SubprocessError:
                # Triton now and then crashes or hangs under a stream with many calls in flight.
                if self.setup.restart is None or restarts == _RESTARTS:
                    raise
                print(f"{self.server} failed in the mode {self.mode}; restarting it")
                self.setup.restart()


def finalists(server: str, candidates: Sequence[Setup], modes: Sequence[str], seconds: float) -> list[Entry]:
    """One short trial is too noisy to name the best, so a few go on to the full rounds."""
    entries = [Entry(server, setup, mode) for setup in candidates for mode in modes]
    rates = {entry: report.score([entry.time(IN_FLIGHT, seconds)], True).rate for entry in entries}
    print(f"{server}:", "; ".join(f"{each.setup.label}, {each.mode} {rate:,.0f}/s" for each, rate in rates.items()))
    return sorted(entries, key=rates.__getitem__)[-_FINALISTS:]


def side_by_side(entries: Sequence[Entry], in_flight: int, options: argparse.Namespace) -> list[report.Score]:
    rounds = [[entry.time(in_flight, options.seconds) for entry in entries] for _ in range(options.rounds)]
    return [report.score(samples, in_flight > 1) for samples in zip(*rounds, strict=True)]


def lone_calls(ours: Sequence[Setup], seconds: float) -> list[float]:
    """Each one's median. They take turns every few calls, as the machine's speed changes by more than they differ."""
    calls, times = read_calls(ours[0].calls), [[] for _ in ours]
    turns = itertools.cycle(calls[start : start + _TURN] for start in range(0, len(calls), _TURN))
    with offrun.connect(ours[0].grpc, same_host=False) as client:
        models, end = [client.model(each.model) for each in ours], time.perf_counter() + seconds
        while time.perf_counter() < end:
            turn = next(turns)
            for model, own in zip(models, times, strict=True):
                for inputs, expected in turn:
                    start = time.perf_counter()
                    answer = model(**inputs)[0]
                    own.append(time.perf_counter() - start)
                    check(np.asarray(answer), expected)
    return list(map(statistics.median, times))


def best_of_each(teams: Sequence[Sequence[Entry]], options: argparse.Namespace) -> list[tuple[Entry, report.Score]]:
    entries = [entry for team in teams for entry in team]
    scores = dict(zip(entries, side_by_side(entries, IN_FLIGHT, options), strict=True))
    return [max(((entry, scores[entry]) for entry in team), key=lambda pair: pair[1].rate) for team in teams]


def line(title: str, ours: tuple[Entry, report.Score], theirs: tuple[Entry, report.Score], floor: float) -> str:
    (mine, my_score), (peer, peer_score) = ours, theirs
    ratio = my_score.rate / peer_score.rate
    cells = [f"{title}, {mine.mode}", report.throughput(my_score)]
    cells += [f"{peer.server}: {peer.mode}, {peer.setup.label}", report.throughput(peer_score)]
    return f"| {' | '.join(cells)} | {ratio:.2f}x{f' (below {floor}x)' * (ratio < floor)} |"


def measure(load: str, folder: Path, options: argparse.Namespace) -> tuple[list[str], list[str]]:
    (title, floor), trial = _LOADS[load], options.seconds / 2
    if load == "minilm":  # A call takes 0.1 s, so a short round would be mostly its start and its end.
        options = argparse.Namespace(**vars(options) | {"seconds": 3 * options.seconds})
    setups.write_calls(folder, load)
    with contextlib.ExitStack() as running:
        *batched, unbatched = running.enter_context(setups.ours(folder, load))
        theirs = running.enter_context(setups.triton(folder, load))
        over_grpc = finalists("Triton", theirs, _GRPC, trial)
        sdk = [[Entry("offrun", setup, mode) for setup in batched] for mode in _SDK]
        *ours, triton = best_of_each([*sdk, over_grpc], options)
        lines = [line(title, each, triton, floor) for each in ours]

        on, off = lone_calls([batched[0], unbatched], options.rounds * options.seconds)
        times = f"{report.duration(on)} with batching and {report.duration(off)} without"
        notes = [f"{title}, one in flight: {times} ({on / off - 1:+.1%})"]
        if load == "mlp":
            draw_curves([ours[0][0], triton[0]], options)
            slower = running.enter_context(setups.mlserver(folder))
            # MLServer has neither Triton's stream nor binary tensors in HTTP.
            for modes, its_mode in ((_GRPC, "gRPC asyncio"), (_HTTP, "HTTP JSON")):
                teams = [[Entry("offrun", batched[0], mode)] for mode in modes]
                teams.append(finalists("MLServer", slower, [its_mode], trial)[-2:])
                teams.append(over_grpc if modes is _GRPC else finalists("Triton", theirs, modes[:1], trial))
                *ours, mlserver, triton = best_of_each(teams, options)
                stock = f"{title} from tritonclient"
                lines += [line(stock, each, mlserver, _FLOOR_AGAINST_MLSERVER) for each in ours]
                lines.append(line(stock, max(ours, key=lambda pair: pair[1].rate), triton, 0))
    return lines, notes


def draw_curves(entries: Sequence[Entry], options: argparse.Namespace) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes, levels = figure.subplots(), [1, 2, 4, 8, 16, 32, 64, 128]
    by_level = [[report.score([each.time(level, options.seconds)], True) for each in entries] for level in levels]
    for entry, scores, colour in zip(entries, zip(*by_level, strict=True), ("#1f5fa8", "#666666"), strict=True):
        rates = [score.rate for score in scores]
        axes.plot(rates, [score.p50 * 1e3 for score in scores], "o-", color=colour, label=f"{entry.server}, median")
        axes.plot(rates, [score.p99 * 1e3 for score in scores], ":", color=colour, label=f"{entry.server}, p99")
        for level, score in zip(levels, scores, strict=True):
            axes.annotate(level, (score.rate, score.p50 * 1e3), (5, -9), textcoords="offset points", color=colour)
    axes.set(xlabel="Calls a second", ylabel="Latency, ms", yscale="log", title="The MLP, by calls in flight")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    options.chart.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.chart, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("loads", nargs="*", default=list(_LOADS), help=f"some of {', '.join(_LOADS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each contestant, in each round")
    parser.add_argument("--chart", type=Path, default=Path("build/serving.png"))
    options = parser.parse_args()
    servers.install_triton()
    setups.install_mlserver()
    requests.minilm_file(), requests.minilm_file("tokenizer.json")  # While there is still a network.
    servers.isolate_network()

    lines = ["| Load, 32 in flight | offrun | Peer's best set-up | Peer | Ratio |", "|---|---|---|---|---|"]
    notes = []
    for load in options.loads:
        with tempfile.TemporaryDirectory() as folder:
            more_lines, more_notes = measure(load, Path(folder), options)
        lines, notes = lines + more_lines, notes + more_notes
    print("", *lines, "", *notes, sep="\n")


if __name__ == "__main__":
    main()
