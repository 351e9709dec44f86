"""`offrun run`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from .._blocking import connect, local
from .._dtypes import Array, format_type
from .._errors import InvalidArgument
from .._programs.reading import read_program
from .._programs.weights import SUFFIXES, read_tensors, write_tensors
from .._signature import Specs
from .options import option


def run(
    program: Annotated[Path, typer.Argument(help="A program file or a saved package.")],
    inputs: Annotated[
        list[str] | None,
        typer.Argument(help="A .npy file is the next input, or NAME=FILE.npy; .npz and .safetensors go by name."),
    ] = None,
    output: Annotated[Path | None, option("--output", "Save to a .npy, .npz or .safetensors file.", "-o")] = None,
    params: Annotated[Path | None, option("--params", "Weights, in a .safetensors or .npz file.")] = None,
    server: Annotated[str | None, option("--server", "Run there, not here.", metavar="HOST:PORT")] = None,
    runtime: Annotated[str | None, option("--runtime", "The runtime, if not the format's default.")] = None,
    device: Annotated[str | None, option("--device", "Such as cpu or cuda:0.")] = None,
    timeout: Annotated[float | None, option("--timeout", "Seconds to allow each step.")] = None,
    tls_ca: Annotated[Path | None, option("--tls-ca", "Reach the server over TLS, trusting this PEM file.")] = None,
) -> None:
    """Run a program on input files, and print or save its outputs."""
    # Whatever can be found wrong without a server is found before one starts.
    if output is not None and output.suffix.lower() not in SUFFIXES:
        raise InvalidArgument(f"--output is {output}, but must end in one of {', '.join(SUFFIXES)}")
    read_program(program)
    arguments = [argument for text in inputs or [] for argument in _read_input(text)]

    with connect(server, tls=tls_ca, timeout=timeout) if server else local(timeout) as client:
        loaded = client.compile(program, runtime, params).load(device)
        if output is not None and output.suffix.lower() == ".npy" and len(loaded.outputs) != 1:
            raise InvalidArgument(f"a .npy file holds one array, but there are {len(loaded.outputs)} outputs; use .npz")
        results = loaded(_by_name(Specs("input", loaded.inputs), arguments))

    arrays = {name: np.asarray(tensor) for name, tensor in zip(results.names, results, strict=True)}
    if output is not None:
        write_tensors(output, arrays)
    for name, array in arrays.items():
        print(f"{name}: {format_type(array.dtype, array.shape)}")
        if output is None:
            print(np.array2string(array, separator=", "))


def _read_input(text: str) -> list[tuple[str | int | None, Array]]:
    name, separator, file = text.partition("=")
    if not separator or Path(text).exists():
        name, file = "", text
    tensors = read_tensors(Path(file).expanduser())
    if not isinstance(tensors, dict):
        return [(name or None, tensors)]
    if not name:
        return list(tensors.items())
    if len(tensors) != 1:
        raise InvalidArgument(f"{file} holds {len(tensors)} arrays, so it cannot be the one input {name!r}")
    return [(name, array) for array in tensors.values()]


def _by_name(inputs: Specs, arguments: list[tuple[str | int | None, Array]]) -> dict[str, Array]:
    """Unnamed arrays fill, in order, the inputs that no name has taken."""
    named = inputs.indices(key for key, _ in arguments if key is not None)
    indices = inputs.bind([key for key, _ in arguments], named)
    return {inputs.names[index]: array for index, (_, array) in zip(indices, arguments, strict=True)}
