"""`offrun run`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from .._dtypes import format_type
from .._errors import InvalidArgument
from .._programs.weights import SUFFIXES, write_tensors
from . import common
from .inputs import by_name, read_inputs
from .options import option


def run(
    program: Annotated[Path, typer.Argument(help="A program file or a saved package.")],
    inputs: common.Inputs = None,
    output: Annotated[Path | None, option("--output", "Save to a .npy, .npz or .safetensors file.", "-o")] = None,
    params: common.Params = None,
    graph: common.Graph = None,
    server: Annotated[str | None, option("--server", "Run there, not here.", metavar="HOST:PORT")] = None,
    runtime: common.Runtime = None,
    device: common.Device = None,
    timeout: common.Timeout = None,
    tls_ca: common.TlsCa = None,
) -> None:
    """Run a program on input files, and print or save its outputs."""
    if output is not None and output.suffix.lower() not in SUFFIXES:
        raise InvalidArgument(f"--output is {output}, but must end in one of {', '.join(SUFFIXES)}")
    source, arguments = common.read_source(program, graph, params, runtime), read_inputs(inputs)

    with common.open_client(server, tls_ca, timeout) as client:
        loaded = common.compile_source(client, source).load(device)
        if output is not None and output.suffix.lower() == ".npy" and len(loaded.outputs) != 1:
            raise InvalidArgument(f"a .npy file holds one array, but there are {len(loaded.outputs)} outputs; use .npz")
        with common.progress("Running"):
            results = loaded(by_name(loaded.inputs, arguments))

    arrays = {name: np.asarray(tensor) for name, tensor in zip(results.names, results, strict=True)}
    if output is not None:
        write_tensors(output, arrays)
    for name, array in arrays.items():
        print(f"{name}: {format_type(array.dtype, array.shape)}")
        if output is None:
            print(np.array2string(array, separator=", "))
