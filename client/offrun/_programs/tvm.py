"""TVM's graph-executor artifacts. Nothing here needs TVM."""

import dataclasses
import os
from pathlib import Path

import numpy as np

from .._errors import CompileError, InvalidArgument
from .._files import read_file
from .source import Source


@dataclasses.dataclass(frozen=True)
class TvmGraph:
    """The paths of a model built for TVM's graph executor, to give to `compile`.

    `library` is a `.so` or a `.tar`. A factory library holds its own graph and weights. Any other needs `graph`, the
    JSON file. `params` is TVM's params file, whose weights `load_params` can replace later.
    """

    library: str | os.PathLike[str]
    graph: str | os.PathLike[str] | None = None
    params: str | os.PathLike[str] | None = None

    def to_source(self) -> Source:
        """Each file is named ROLE/NAME, so that the server knows what it is for and what to call it in an error."""
        source = Source({})
        for role, given in (("library", self.library), ("graph", self.graph), ("params", self.params)):
            if given is None and role != "library":
                continue
            if not isinstance(given, str | os.PathLike):
                raise InvalidArgument(f"TvmGraph's {role} is a {type(given).__name__}, but must be a path")
            path = Path(given)
            data = read_file(path)
            if role == "library" and not (is_elf(data) or is_archive(data)):
                raise CompileError(
                    f"library {path.name!r} starts with {data[:12]!r}, but must be a Linux .so or a .tar"
                )
            source.files[f"{role}/{path.name}"] = np.frombuffer(data, np.uint8)
        return source


def is_elf(head: bytes) -> bool:
    return head.startswith(b"\x7fELF")


def is_gzip(head: bytes) -> bool:
    return head.startswith(b"\x1f\x8b")


def is_archive(head: bytes) -> bool:
    """TVM compresses the archives that it names `.tar`."""
    return is_gzip(head) or head[257:263] in (b"ustar\0", b"ustar ")
