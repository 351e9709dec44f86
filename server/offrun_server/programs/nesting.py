"""How deep a program nests. MLIR and XLA recurse on that, and would overflow the stack or take minutes."""

import re
from typing import Any

import numpy as np

from offrun._limits import Limits

# Strings, comments, and the signs that look like a closing bracket. No branch can fail, so the time is linear.
_NOT_BRACKETS = re.compile(rb'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"?|//[^\n]*|->|>=')
# Whole strings and comments, a few thousand at a time, since a substitution takes memory for each.
_PIECE = re.compile(rb'(?:[^"/>-]{1,256}+|%b|.){1,4096}+' % _NOT_BRACKETS.pattern)
_OPEN, _CLOSE = b"([{<", b")]}>"
_STEPS = bytes.maketrans(_OPEN + _CLOSE, b"\x01" * 4 + b"\xff" * 4)
_OTHERS = bytes(set(range(256)).difference(_OPEN + _CLOSE))


def check_text(text: bytes, limit: int) -> None:
    depth = 0
    for piece in _PIECE.finditer(text):
        if steps := _NOT_BRACKETS.sub(b"", piece[0]).translate(_STEPS, _OTHERS):
            depths = depth + np.frombuffer(steps, np.int8).cumsum()
            _check(int(depths.max()), limit)
            depth = int(depths[-1])


def check_regions(module: Any, limit: int) -> None:
    """For the binary formats, once they have been read."""
    level, depth = [module.operation], 0
    while level := [
        op for outer in level for region in outer.regions for block in region for op in block if op.regions
    ]:
        depth += 1
    _check(depth, limit)


def _check(depth: int, limit: int) -> None:
    Limits(max_program_nesting=limit).check("max_program_nesting", depth, "the program nests at least {} deep")
