"""Tells formats apart by their first bytes, which is all that the front process ever reads of a program."""

import re
from collections.abc import Callable
from typing import NamedTuple

from offrun import CompileError

HEAD_BYTES = 4096
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


class Format(NamedTuple):
    """`matches` gets a program's first `HEAD_BYTES`. A `native` format is machine code, so clients may not send it."""

    name: str
    matches: Callable[[bytes], object]
    native: bool = False


def _is_text(head: bytes) -> bool:
    if head.startswith(_LFS_POINTER):  # It would pass for MLIR, whose parser names the wrong cause.
        raise CompileError("the program is a Git LFS pointer, not the file that it stands for; run `git lfs pull`")
    return not re.search(rb"[\x00-\x08\x0e-\x1f]", head)


STABLEHLO_ARTIFACT = Format("stablehlo-artifact", lambda head: head.startswith(b"ML\xefR"))
STABLEHLO_TEXT = Format("stablehlo-text", _is_text)
# A flatbuffer starts with the small offset of its root table, and this one has no identifier.
JAX_EXPORT = Format("jax-export", re.compile(rb"[\x08-\xfc]\x00\x00\x00").match)
# Fields 1 and 2: the module's name, and its entry computation's.
HLO_PROTO = Format("hlo-proto", re.compile(rb"\x0a[\x01-\xff]\x01?[ -~]+\x12").match)
# All that programs.stablehlo reads.
STABLEHLO = (STABLEHLO_ARTIFACT, STABLEHLO_TEXT, JAX_EXPORT, HLO_PROTO)
