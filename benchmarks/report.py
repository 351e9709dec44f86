"""The benchmark's table and chart."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from .loads import Load, Sample


class Score(NamedTuple):
    p50: float
    p99: float
    rate: float  # Calls a second: in all if several are in flight, and otherwise at the median.


def score(rounds: Sequence[Sample], concurrent: bool) -> Score:
    latencies = np.concatenate([sample.latencies for sample in rounds])
    p50, p99 = np.percentile(latencies, [50, 99])
    return Score(p50, p99, len(latencies) / sum(sample.seconds for sample in rounds) if concurrent else 1 / p50)


class Row(NamedTuple):
    load: Load
    triton_mode: str
    triton: Score
    ours: dict[str, Score]

    def ratio(self, client: str) -> float:
        return self.ours[client].rate / self.triton.rate


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1e6:.0f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"


def throughput(result: Score) -> str:
    return f"{result.rate:,.0f}/s (p99 {duration(result.p99)})"


def _cell(load: Load, result: Score) -> str:
    if load.concurrent:
        return throughput(result)
    headline = f"{load.floats * 4 * result.rate / 1e6:,.0f} MB/s" if load.bulk else duration(result.p50)
    return f"{headline} (p99 {duration(result.p99)})"


def table(rows: list[Row]) -> str:
    lines = [
        "| Load | Triton's best mode | Triton | offrun, blocking | offrun, async | Ratio, blocking | Ratio, async |",
        "|---|---|---|---|---|---|---|",
    ]
    for row in rows:
        cells = [_cell(row.load, result) for result in (row.triton, *row.ours.values())]
        ratios = [f"{row.ratio(client):.1f}x" for client in row.ours]
        lines.append("| " + " | ".join([row.load.title, row.triton_mode, *cells, *ratios]) + " |")
    return "\n".join(lines)


def shortfalls(rows: list[Row]) -> list[str]:
    return [
        f"{row.load.title}, {client}: {row.ratio(client):.2f}x, below the floor of {row.load.must}x"
        for row in rows
        for client in row.ours
        if row.ratio(client) < row.load.must
    ]


def chart(rows: list[Row], path: Path) -> None:
    figure = Figure(figsize=(9, 1.2 + 0.6 * len(rows)), layout="constrained")
    axes = figure.subplots()
    places = np.arange(len(rows))
    for shift, client, colour in ((-0.19, "blocking", "#1f5fa8"), (0.19, "async", "#7fb2e5")):
        bars = axes.barh(
            places + shift, [row.ratio(client) for row in rows], 0.36, label=f"offrun, {client}", color=colour
        )
        axes.bar_label(bars, fmt="%.1fx", padding=3)
    axes.axvline(1, color="#444444", linestyle="--", label="Triton, Python backend")
    axes.set_yticks(places, [row.load.title for row in rows])
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.set_xlabel("Speed relative to Triton's best stock mode")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)
