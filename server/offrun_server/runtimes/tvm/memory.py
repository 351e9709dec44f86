"""Arrays of the sizes and at the alignment that TVM's kernels assume."""

import itertools
import math
import os
from collections.abc import Sequence

import numpy as np

from offrun._dtypes import Array

# Kernels from TVM 0.8 assume 128 bytes without checking, which is twice what the rest of offrun gives.
ALIGNMENT = 128
PHYSICAL_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
_MAX_RANK = 64


def is_possible_shape(sizes: Sequence[int]) -> bool:
    """Whether NumPy can describe it, and its size in bytes fits an int64 in any dtype."""
    return len(sizes) <= _MAX_RANK and min(sizes, default=0) >= 0 and math.prod(filter(None, sizes)) < 1 << 59


def aligned_bytes(size: int) -> Array:
    block = np.empty(size + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size]


def aligned_parts(sizes: Sequence[int]) -> tuple[Array, list[Array]]:
    """One block, and a part of it for each size."""
    *starts, end = itertools.accumulate((size + -size % ALIGNMENT for size in sizes), initial=0)
    block = aligned_bytes(end)
    return block, [block[start : start + size] for start, size in zip(starts, sizes, strict=True)]


def aligned_clone(array: Array) -> Array:
    clone = np.ndarray(array.shape, array.dtype, aligned_bytes(array.nbytes))
    clone[...] = array
    return clone
