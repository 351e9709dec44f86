"""`offrun publish`, `offrun unpublish` and `offrun ls`."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from .._api.model import ModelInfo
from .._errors import NotFound
from .._programs.package import describe_spec
from . import common
from .options import option

_Name = Annotated[str, typer.Argument(help="The model's name.")]


def publish(
    name: _Name,
    program: Annotated[Path, typer.Argument(help="A program file or a saved package.")],
    params: common.Params = None,
    graph: common.Graph = None,
    batching: Annotated[bool, option("--batching", "Merge calls that wait, along their first axis.")] = False,
    max_batch_size: Annotated[int, option("--max-batch-size", "The most rows in a batch.")] = 32,
    bucket: Annotated[
        list[str] | None, option("--bucket", "The sizes that a dimension is padded to.", metavar="DIMENSION=N,N")
    ] = None,
    pad: Annotated[list[str] | None, option("--pad", "An input's padding, if not 0.", metavar="INPUT=VALUE")] = None,
    no_check_batching: Annotated[bool, option("--no-check-batching", "Batch even if results change.")] = False,
    instances: Annotated[int, option("--instances", "How many runs may go on at once.")] = 1,
    runtime: common.Runtime = None,
    device: common.Device = None,
    server: common.Server = common.DEFAULT_SERVER,
    timeout: common.Timeout = None,
    tls_ca: common.TlsCa = None,
) -> None:
    """Store a program on a server as a model's next version."""
    buckets = common.pairs("--bucket", bucket, common.numbers, "tokens=32,64")
    pads = common.pairs("--pad", pad, float, "input_ids=1")
    source = common.read_source(program, graph, params, runtime)
    with common.open_client(server, tls_ca, timeout) as client:
        executable = common.compile_source(client, source)
        with common.progress("Loading and warming"):
            version = client.publish(
                name, executable, batching, max_batch_size, buckets, pads, not no_check_batching, device, instances
            )
    print(f"{name} version {version} is serving")


def unpublish(
    name: _Name,
    version: Annotated[int | None, typer.Argument(help="Left out, every version.")] = None,
    server: common.Server = common.DEFAULT_SERVER,
    timeout: common.Timeout = None,
    tls_ca: common.TlsCa = None,
) -> None:
    """Delete a model, or one version of it."""
    with common.open_client(server, tls_ca, timeout) as client:
        client.unpublish(name, version)


def ls(
    name: Annotated[str | None, typer.Argument(help="Only this model.")] = None,
    server: common.Server = common.DEFAULT_SERVER,
    as_json: common.Json = False,
    timeout: common.Timeout = None,
    tls_ca: common.TlsCa = None,
) -> None:
    """List a server's models, with their signatures and state."""
    with common.open_client(server, tls_ca, timeout) as client:
        models = [info for info in client.models() if name in (None, info.name)]
    if name is not None and not models:
        raise NotFound(f"there is no model {name!r}")
    if as_json:
        common.print_json([as_plain(info) for info in models])
    else:
        print_models(models)


def as_plain(info: ModelInfo) -> dict[str, Any]:
    specs = {role: [describe_spec(spec) for spec in getattr(info, role)] for role in ("inputs", "outputs")}
    return dataclasses.asdict(info) | specs


def print_models(models: Iterable[ModelInfo]) -> None:
    rows = []
    for info in models:
        signature = " -> ".join(f"({', '.join(map(str, specs))})" for specs in (info.inputs, info.outputs))
        details = "; ".join(filter(None, [info.runtime and signature, info.reason]))
        batching = info.runtime and ("on" if info.batching else "off")
        rows.append([info.name, info.version or "", info.state, info.runtime, info.device, batching, details])
    common.print_table(["MODEL", "VERSION", "STATE", "RUNTIME", "DEVICE", "BATCHING", "SIGNATURE"], rows)
