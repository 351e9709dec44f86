"""`offrun bench`."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from .. import aio
from .._dtypes import Array, format_type
from .._errors import InvalidArgument
from .._signature import TensorSpec
from . import common
from .inputs import by_name, read_inputs
from .options import option

_MOST_IN_FLIGHT = 4096


def bench(
    target: Annotated[str, typer.Argument(help="A published model's name, or a program file.")],
    inputs: common.Inputs = None,
    size: Annotated[
        list[str] | None, option("--size", "Of a dimension of the made-up inputs. [default: 1]", metavar="DIMENSION=N")
    ] = None,
    in_flight: Annotated[str, option("--in-flight", "The numbers of calls at once to try.")] = "1,8,32",
    seconds: Annotated[float, option("--seconds", "How long to time each.", min=0.01)] = 2,
    grpc: Annotated[bool, option("--grpc", "Stay on gRPC even on the server's own host.")] = False,
    params: common.Params = None,
    graph: common.Graph = None,
    runtime: common.Runtime = None,
    device: common.Device = None,
    server: Annotated[
        str | None,
        option("--server", f"[default: {common.DEFAULT_SERVER}, or a private one for a file]", metavar="HOST:PORT"),
    ] = None,
    as_json: common.Json = False,
    timeout: common.Timeout = None,
    tls_ca: common.TlsCa = None,
) -> None:
    """Measure the latency and throughput of a model or a program. With no input files it makes inputs up."""
    if size and inputs:
        raise InvalidArgument("--size is for made-up inputs, but input files were given")
    levels, sizes, given = _levels(in_flight), common.pairs("--size", size, int, "batch=8"), read_inputs(inputs)
    is_file = Path(target).is_file() or "/" in target
    source = common.read_source(Path(target), graph, params, runtime) if is_file else None
    if source is None and (params or graph or runtime or device):
        raise InvalidArgument(f"there is no file {target}, which --params, --graph, --runtime and --device need")
    server = server or (None if is_file else common.DEFAULT_SERVER)

    async def measure() -> list[dict[str, float]]:
        opening = aio.connect(server, tls=tls_ca, timeout=timeout, same_host=not grpc) if server else aio.local(timeout)
        async with opening as client:
            callee: Any
            if source is None:
                callee = await client.model(target)
            else:
                callee = await (await common.compile_source(client, source)).load(device)
            arguments = by_name(callee.inputs, given) if given else _made_up(callee.inputs, sizes)
            await callee(**arguments)
            if not as_json:
                types = ", ".join(f"{name}: {format_type(a.dtype, a.shape)}" for name, a in arguments.items())
                print(f"{target} on ({types}), {'same host' if (await client.info()).same_host else 'over gRPC'}")
            return [await _time(lambda: callee(**arguments), level, seconds) for level in levels]

    rows = asyncio.run(measure())
    if as_json:
        common.print_json(rows)
        return
    common.print_table(
        ["IN FLIGHT", "CALLS/S", "P50 MS", "P90 MS", "P99 MS"],
        [
            [row["in_flight"], f"{row['calls_per_second']:,.1f}", *(f"{row[f'p{p}_ms']:.3f}" for p in (50, 90, 99))]
            for row in rows
        ],
    )


def _levels(text: str) -> list[int]:
    with contextlib.suppress(ValueError):
        if all(0 < level <= _MOST_IN_FLIGHT for level in common.numbers(text)):
            return common.numbers(text)
    raise InvalidArgument(f"--in-flight is {text!r}, but must be numbers from 1 to {_MOST_IN_FLIGHT}, like 1,8,32")


def _made_up(specs: Sequence[TensorSpec], sizes: Mapping[str, int]) -> dict[str, Array]:
    """Integers are 1, which is a valid index and a valid mask."""
    axes = {size for spec in specs for size in spec.shape if isinstance(size, str)}
    for axis, size in sizes.items():
        if axis not in axes:
            raise InvalidArgument(f"--size is {axis}={size}, but the dimensions to choose are {sorted(axes) or 'none'}")
    random, arrays = np.random.default_rng(0), {}
    for spec in specs:
        if spec.dtype is None:
            raise InvalidArgument(f"the program declares no type for {spec.name!r}; give input files")
        shape = [size if isinstance(size, int) else sizes.get(size, 1) for size in spec.shape]
        try:
            values = np.ones(shape) if spec.dtype.kind in "biu" else random.random(shape)
            arrays[spec.name] = np.asarray(values, spec.dtype)
        except (MemoryError, ValueError) as error:
            raise InvalidArgument(f"cannot make up {spec.name!r} with the shape {shape}: {error}") from None
    return arrays


async def _time(call: Callable[[], Awaitable[object]], callers: int, seconds: float) -> dict[str, float]:
    async def caller(end: float) -> None:
        while (start := time.perf_counter()) < end or not latencies:
            await call()
            latencies.append(time.perf_counter() - start)

    for span in (seconds / 4, seconds):  # The first is to warm up.
        latencies: list[float] = []
        start = time.perf_counter()
        await asyncio.gather(*(caller(start + span) for _ in range(callers)))
    rate = len(latencies) / (time.perf_counter() - start)
    percentiles = {f"p{p}_ms": float(np.percentile(latencies, p)) * 1e3 for p in (50, 90, 99)}
    return {"in_flight": callers, "calls_per_second": rate, **percentiles}
