"""Turns whatever `compile` was given into a source. The server finds the format from the content."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from .._errors import InvalidArgument
from .._files import read_file
from .jax_export import source_of_export
from .mpsgraph import is_mpsgraph_package, source_of_mpsgraph_package
from .onnx_files import is_onnx, source_of_onnx
from .package import is_package, read_package
from .source import Source
from .torch_export import is_torch_archive, source_of_torch_export
from .tvm import TvmGraph

_LOOKS_LIKE_A_PATH = re.compile(r"[^\n{}()%]*(\.\w{1,16}|[/\\][^\s/\\]+)")


def read_program(program: Any) -> Source:
    if isinstance(program, str):
        if len(program) < 4096 and _LOOKS_LIKE_A_PATH.fullmatch(program):
            raise InvalidArgument(
                f"the program {program!r} looks like a path, but a str is the program's text; pass Path({program!r})"
            )
        return Source.of_bytes(program.encode(errors="replace"))
    if isinstance(program, os.PathLike):
        path = Path(program)
        if is_mpsgraph_package(path):
            return source_of_mpsgraph_package(path)
        data = read_file(path)
        return source_of_onnx(data, path) if is_onnx(data) else _from_bytes(data, str(path), path.name)
    if isinstance(program, bytes | bytearray | memoryview):
        return _from_bytes(bytes(program), "the program")
    if "jax" in sys.modules and isinstance(program, sys.modules["jax"].export.Exported):
        return source_of_export(program)
    if "torch" in sys.modules and isinstance(program, sys.modules["torch"].export.ExportedProgram):
        return source_of_torch_export(program)
    if isinstance(program, TvmGraph):
        return program.to_source()
    raise InvalidArgument(
        f"the program is a {type(program).__name__}, but must be text, bytes, a Path, a jax.export.Exported, "
        "a torch.export.ExportedProgram or an offrun.TvmGraph"
    )


def _from_bytes(data: bytes, origin: str, name: str = "program") -> Source:
    if is_torch_archive(data):
        raise InvalidArgument(
            f"{origin} is a PyTorch archive, which can run code when it is opened, so no server takes one; "
            "if you trust it, load it yourself and pass a torch.export.ExportedProgram, as from torch.export.load"
        )
    return read_package(data, origin) if is_package(data) else Source.of_bytes(data, name)
