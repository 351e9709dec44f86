"""Makes a response's bytes the caller's own, which for a large result on the same host takes no copy."""

import ctypes
import mmap
import os
import weakref
from typing import Any

from .._dtypes import Array
from .._wire.regions import Region
from .._wire.tensors import aligned_copy

# Each result that stays in shared memory holds descriptors, so further ones are copied out.
_MAX_RESULTS_IN_REGIONS = 8
_MAP_FIXED = 0x10  # The mmap module cannot map at a given address.

_results_in_regions: weakref.WeakSet[Region] = weakref.WeakSet()


def own_memory(attachment: Any) -> Array:
    """Aligned memory that is the caller's for as long as it likes."""
    if isinstance(attachment, bytes):
        return aligned_copy(attachment)
    if not isinstance(attachment, Region):
        return attachment  # type: ignore[no-any-return]
    if len(_results_in_regions) >= _MAX_RESULTS_IN_REGIONS or attachment.size * 4 < attachment.segment.capacity:
        return aligned_copy(attachment.memory)
    _results_in_regions.add(attachment)
    return attachment.memory


def _make_results_private() -> None:
    """Or a forked child and its parent would each see what the other writes to a result."""
    for region in list(_results_in_regions):
        if region.pool is not None:  # Mapping it a second time would lose what has been written since the first.
            region.pool = None
            ctypes.CDLL(None).mmap(
                ctypes.c_void_p(region.segment.address),
                ctypes.c_size_t(region.size),
                mmap.PROT_READ | mmap.PROT_WRITE,
                mmap.MAP_PRIVATE | _MAP_FIXED,
                region.fileno(),
                ctypes.c_long(0),
            )


os.register_at_fork(before=_make_results_private)
