"""Prometheus metrics. They are read from the server's own counters at each scrape, so a call pays nothing for them."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

import psutil
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from offrun import Error, NotFound, Unavailable

from ..engine.engine import Engine
from ..models.models import Models
from ..models.stats import BOUNDS_NS, Times
from ..models.version import Version

_LABELS = ["model", "version"]
_REASONS = [Error.reason, *(kind.reason for kind in Error.__subclasses__())]
_BATCH_BOUNDS = [1 << power for power in range(11)]

_Buckets = tuple[Sequence[tuple[str, float]], float]


def _seconds(times: Times) -> _Buckets:
    bounds = [*(str(bound / 1e9) for bound in BOUNDS_NS), "+Inf"]
    return list(zip(bounds, itertools.accumulate(times.counts), strict=True)), times.total_ns / 1e9


def _batch_sizes(version: Version) -> _Buckets:
    sizes = version.stats.by_batch_size.items()
    buckets = [(f"{bound}.0", sum(runs.count for size, runs in sizes if size <= bound)) for bound in _BATCH_BOUNDS]
    return [*buckets, ("+Inf", version.stats.runs)], sum(size * runs.count for size, runs in sizes)


_COUNTERS: dict[str, tuple[str, Callable[[Version], int]]] = {
    "calls": ("Calls that got a result.", lambda version: version.stats.calls),
    "rows": ("The rows in those calls.", lambda version: version.stats.rows),
}
_HISTOGRAMS: dict[str, tuple[str, Callable[[Version], _Buckets]]] = {
    "queue_seconds": ("How long a call waited for its run.", lambda version: _seconds(version.stats.queue)),
    "run_seconds": ("How long a call's run took.", lambda version: _seconds(version.stats.run)),
    "batch_size": ("The rows in a run, without padding.", _batch_sizes),
}


class Metrics(Collector):
    def __init__(self, engine: Engine, models: Models, is_ready: Callable[[], bool]) -> None:
        self._engine, self._models, self._is_ready = engine, models, is_ready

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """As an ASGI app."""
        page = Response("only /metrics is here", 404)
        if scope["path"].endswith("/metrics"):
            page = Response(generate_latest(self), headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})
        await page(scope, receive, send)

    def collect(self) -> Iterator[Metric]:
        yield from self._of_models()
        yield from self._of_server()

    def _of_models(self) -> Iterator[Metric]:
        versions = [([version.name, str(version.number)], version) for version in self._models.loaded()]
        for name, (meaning, count) in _COUNTERS.items():
            counter = CounterMetricFamily(f"offrun_{name}", meaning, labels=_LABELS)
            for labels, version in versions:
                counter.add_metric(labels, count(version))
            yield counter
        for name, (meaning, read) in _HISTOGRAMS.items():
            histogram = HistogramMetricFamily(f"offrun_{name}", meaning, labels=_LABELS)
            for labels, version in versions:
                histogram.add_metric(labels, *read(version))
            yield histogram

        errors = CounterMetricFamily("offrun_errors", "Calls that failed.", labels=[*_LABELS, "reason"])
        queued = GaugeMetricFamily("offrun_queued_calls", "Calls that wait for a run.", labels=_LABELS)
        for labels, version in versions:
            queued.add_metric(labels, version.scheduler.waiting)
            for reason in _REASONS:  # Each starts at 0, or a rate would miss the first errors.
                errors.add_metric([*labels, reason], version.stats.errors[reason])
        for name, counts in self._models.errors().items():
            for reason in sorted({NotFound.reason, Unavailable.reason, *counts}):
                errors.add_metric([name, "", reason], counts[reason])
        ready = GaugeMetricFamily("offrun_model_ready", "1 if it takes calls; 0 if it loads or failed.", labels=_LABELS)
        for info in self._models.describe_all():
            if info.state != "stored":
                ready.add_metric([info.name, str(info.version)], info.state == "ready")
        yield from (errors, queued, ready)

        compiles = CounterMetricFamily("offrun_compiles", "Compiles. Clients' own have no model.", labels=_LABELS)
        hits = CounterMetricFamily("offrun_cache_hits", "Compiles that the cache on disk saved.", labels=_LABELS)
        compiles.add_metric(["", ""], self._engine.supervisor.compiles)
        hits.add_metric(["", ""], self._engine.supervisor.cache_hits)
        for labels, version in versions:
            compiles.add_metric(labels, version.builds.compiles)
            hits.add_metric(labels, version.builds.cache_hits)
        yield from (compiles, hits)

    def _of_server(self) -> Iterator[Metric]:
        engine = self._engine
        yield GaugeMetricFamily("offrun_ready", "1 if the server is ready.", self._is_ready())
        yield GaugeMetricFamily("offrun_leases", "Leases that clients and frontends hold.", len(engine.leases))
        in_buffers = sum(supervisor.bytes_in_use for supervisor in engine.supervisors)
        yield GaugeMetricFamily("offrun_buffer_bytes", "Bytes in buffers, stored tensors and weights.", in_buffers)
        yield GaugeMetricFamily("offrun_resident_memory_bytes", "Of the server and its workers.", _resident_bytes())
        restarts = CounterMetricFamily("offrun_worker_restarts", "Workers that died.", labels=["runtime", "pool"])
        for pool, supervisor in (("clients", engine.supervisor), ("models", self._models.engine.supervisor)):
            for runtime in supervisor.installed:
                restarts.add_metric([runtime, pool], supervisor.restarts[runtime])
        yield restarts


def _resident_bytes() -> int:
    total = 0
    for process in [psutil.Process(), *psutil.Process().children()]:
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total
