"""What the commands that act as a client share."""

import contextlib
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from .._api.client import Client
from .._api.executable import Executable
from .._blocking import connect, local
from .._errors import InvalidArgument
from .._programs.reading import read_program
from .._programs.source import Source
from .._programs.tvm import TvmGraph
from .._wire.tensors import Payload
from .options import option

DEFAULT_SERVER = "127.0.0.1:8001"

Server = Annotated[str, option("--server", "The server's gRPC address.", metavar="HOST:PORT")]
Timeout = Annotated[float | None, option("--timeout", "Seconds to allow each step.")]
TlsCa = Annotated[Path | None, option("--tls-ca", "Reach the server over TLS, trusting this PEM file.")]
Json = Annotated[bool, option("--json", "Print JSON.")]
Params = Annotated[Path | None, option("--params", "Weights: a .safetensors, .npz or TVM params file.")]
Graph = Annotated[Path | None, option("--graph", "The JSON graph of a TVM library that holds none.")]
Runtime = Annotated[str | None, option("--runtime", "The runtime, if not the format's default.")]
Device = Annotated[str | None, option("--device", "Such as cpu or cuda:0.")]
Inputs = Annotated[
    list[str] | None,
    typer.Argument(help="A .npy file is the next input, or NAME=FILE.npy; .npz and .safetensors go by name."),
]


def open_client(server: str | None, tls_ca: Path | None, timeout: float | None) -> Client:
    return connect(server, tls=tls_ca, timeout=timeout) if server else local(timeout)


def read_source(program: Path, graph: Path | None, params: Path | None, runtime: str | None) -> Source:
    """Call this first, so that a mistake in a file is found before a server starts."""
    if graph is not None:
        return TvmGraph(program, graph, params).to_source().amended(runtime, None, None, None, None)
    return read_program(program).amended(runtime, params, None, None, None)


def compile_source(client: Client[Any], source: Source) -> Any:
    """Like one of the client's own methods, it gives the async client's caller something to await."""

    async def compile() -> Executable[Any]:
        request, payload = source.to_request()
        with progress("Compiling", payload):
            return await client._compile(request, payload)

    return client._session.driver.run(compile())


@contextlib.contextmanager
def progress(doing: str, upload: Payload | None = None) -> Iterator[None]:
    """Show on a terminal what is going on and for how long, and leave nothing behind."""
    if not sys.stderr.isatty():
        yield
        return
    from rich import console, filesize, text
    from rich import progress as bars

    class Doing(bars.ProgressColumn):
        def render(self, task: bars.Task) -> text.Text:
            if upload is None or not 0 < upload.sent < upload.size:
                return text.Text(doing)
            return text.Text(f"Uploading {filesize.decimal(upload.sent)} of {filesize.decimal(upload.size)}")

    columns = bars.SpinnerColumn(), Doing(), bars.TimeElapsedColumn()
    with bars.Progress(*columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False) as shown:
        shown.add_task(doing)
        yield


def pairs(flag: str, given: Iterable[str] | None, parse: Any, example: str) -> dict[str, Any]:
    """Options of the form NAME=VALUE."""
    found = {}
    for each in given or ():
        name, _, value = each.rpartition("=")
        if name in found:
            raise InvalidArgument(f"{flag} gives {name!r} twice; give it once, like {example}")
        try:
            if not name:
                raise ValueError
            found[name] = parse(value)
        except ValueError:
            raise InvalidArgument(f"{flag} is {each!r}, but must be like {example}") from None
    return found


def numbers(text: str) -> list[int]:
    return [int(each) for each in text.split(",")]


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line a row however narrow the terminal, so that it can be piped."""
    # A cell may come from a program or another client, and must not drive the terminal.
    cells = [["".join(c if c.isprintable() else " " for c in str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())
