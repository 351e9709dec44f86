"""Turns whatever `compile` was given into a source. The server finds the format from the content."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from .._errors import InvalidArgument
from .._files import read_file
from .jax_export import source_of_export
from .package import is_package, read_package
from .source import Source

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
        return _from_bytes(read_file(path), str(path))
    if isinstance(program, bytes | bytearray | memoryview):
        return _from_bytes(bytes(program), "the program")
    if "jax" in sys.modules and isinstance(program, sys.modules["jax"].export.Exported):
        return source_of_export(program)
    raise InvalidArgument(
        f"the program is a {type(program).__name__}, but must be text, bytes, a Path or a jax.export.Exported"
    )


def _from_bytes(data: bytes, origin: str) -> Source:
    return read_package(data, origin) if is_package(data) else Source.of_bytes(data)
