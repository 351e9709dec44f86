"""Shared memory for large attachments, reused because fresh pages are nine times slower to fill."""

import mmap
import os
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import _platform
from .._dtypes import Array
from .._sweeper import Sweeper

# Up to this size, copying bytes through a socket is quicker than passing a region.
INLINE_BYTES = 64 << 10
_IDLE_SECONDS = 2.0
_MAX_IDLE = 64


class Segment:
    """One shared memory file. It takes over the descriptor, and maps it on first use."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        status = os.fstat(descriptor)
        self.capacity = status.st_size
        self.identity = (status.st_dev, status.st_ino, status.st_size)
        self._mapped: tuple[mmap.mmap, int] | None = None

    @classmethod
    def create(cls, size: int) -> Segment:
        return cls(_platform.create_shared_memory(_capacity_for(size)))

    def fill(self, pieces: Iterable[memoryview]) -> None:
        """For a new segment, whose pages fill twice as fast through the file as through a mapping."""
        with open(self.descriptor, "wb", closefd=False) as file:
            file.writelines(pieces)

    @property
    def address(self) -> int:
        if self._mapped is None:
            mapping = mmap.mmap(self.descriptor, self.capacity)
            self._mapped = mapping, np.frombuffer(mapping, np.uint8).ctypes.data
        return self._mapped[1]

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.descriptor)


def _capacity_for(size: int) -> int:
    """A power of two, so that similar sizes share segments. Pages that are never touched cost nothing."""
    return 1 << (max(size, INLINE_BYTES) - 1).bit_length()


# Each region's segment, by the region's id. Were the region to hold it, and die in a reference cycle, the collector
# would close the segment as well, and the pool would then lend a descriptor that had come to mean some other file.
_segments: dict[int, Segment] = {}


class Region:
    """The first `size` bytes of a segment, held for one use.

    Every array from `memory` keeps it alive. When the last is gone the segment returns to `pool`, if there is one.
    """

    __slots__ = ("__weakref__", "pool", "size")

    def __init__(self, segment: Segment, size: int, pool: RegionPool | None = None) -> None:
        self.segment = segment
        self.size = size
        self.pool = pool

    @property
    def segment(self) -> Segment:
        return _segments[id(self)]

    @segment.setter
    def segment(self, segment: Segment) -> None:
        _segments[id(self)] = segment

    def __len__(self) -> int:
        return self.size

    def fileno(self) -> int:
        return self.segment.descriptor

    @property
    def memory(self) -> Array:
        return np.asarray(_Mapped(self))

    def __del__(self, take: Callable[[int], Segment] = _segments.pop) -> None:
        segment = take(id(self))
        if self.pool is not None:
            self.pool.give_back(segment)


class _Mapped:
    def __init__(self, region: Region) -> None:
        self.region = region
        self.__array_interface__: dict[str, Any] = {
            "version": 3,
            "typestr": "|u1",
            "shape": (region.size,),
            "data": (region.segment.address, False),
        }


class RegionPool:
    """Keeps segments mapped between uses, and lets go of those that sit idle. Safe from any thread."""

    def __init__(self) -> None:
        self._idle: dict[Segment, float] = {}
        self._known: weakref.WeakValueDictionary[object, Segment] = weakref.WeakValueDictionary()
        self._sweeper = Sweeper(self._sweep, _IDLE_SECONDS)

    def take(self, size: int) -> Segment:
        """A segment that nobody else is using."""
        self._sweeper.start()
        capacity = _capacity_for(size)
        for segment in reversed(list(self._idle)):
            if segment.capacity == capacity and self._idle.pop(segment, None) is not None:
                return segment
        return Segment.create(size)

    def recognize(self, segment: Segment) -> Segment:
        """The mapping that this process already has of a segment that a peer sent again."""
        self._sweeper.start()
        return self._known.setdefault(segment.identity, segment)

    def give_back(self, segment: Segment) -> None:
        # This runs in finalizers, so it must take no lock.
        if len(self._idle) < _MAX_IDLE or segment in self._idle:
            self._idle[segment] = time.monotonic()
            self._sweeper.wake()

    def _sweep(self) -> None:
        stale = time.monotonic() - _IDLE_SECONDS / 2
        for segment, since in self._idle.copy().items():
            if since < stale:
                self._idle.pop(segment, None)
        if self._idle:
            self._sweeper.wake()
