"""How deep a program nests. MLIR and XLA recurse on that, and would overflow the stack or take minutes."""

import re
from typing import Any

import numpy as np

from offrun._limits import Limits

# Strings, comments, and the signs that look like a closing bracket. No branch can fail, so the time is linear.
_NOT_BRACKETS = re.compile(rb'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"?|//[^\n]*|->|>=')
_OPEN, _CLOSE = b"([{<", b")]}>"
_STEPS = bytes.maketrans(_OPEN + _CLOSE, b"\x01" * 4 + b"\xff" * 4)
_OTHERS = bytes(set(range(256)).difference(_OPEN + _CLOSE))


def check_text(text: bytes, limit: int) -> None:
    steps = np.frombuffer(_NOT_BRACKETS.sub(b"", text).translate(_STEPS, _OTHERS), np.int8)
    _check(int(steps.cumsum(dtype=np.int32).max(initial=0)), limit)


def check_regions(module: Any, limit: int) -> None:
    """For the binary formats, once they have been read."""
    level, depth = [module.operation], 0
    while level := [
        op for outer in level for region in outer.regions for block in region for op in block if op.regions
    ]:
        depth += 1
    _check(depth, limit)


def _check(depth: int, limit: int) -> None:
    Limits(max_program_nesting=limit).check("max_program_nesting", depth, "the program nests {} deep")
