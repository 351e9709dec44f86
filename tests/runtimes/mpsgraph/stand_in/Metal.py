"""Stands in for Metal: a device, its queue and its buffers."""

import ctypes
import mmap
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
from _bridge import NSObject, enum, note, require, switched_on

__getattr__ = enum

_MAX_BUFFER_BYTES = 1 << 30


class MTLBuffer(NSObject):
    def contents(self):
        """As in PyObjC, the view does not retain the buffer, so reading it after a release crashes."""
        address = np.frombuffer(self._memory, np.uint8).ctypes.data
        return SimpleNamespace(as_buffer=lambda count: memoryview((ctypes.c_ubyte * count).from_address(address)))

    def length(self):
        return len(self._memory)

    def __del__(self):
        note("MTLBuffer", "dealloc", len(self._memory))


class MTLCommandQueue(NSObject):
    pass


class MTLDevice(NSObject):
    def name(self):
        return "Stand-in GPU"

    def maxBufferLength(self):
        return _MAX_BUFFER_BYTES

    def newCommandQueue(self):
        return MTLCommandQueue(thread=ThreadPoolExecutor(1))

    def newBufferWithLength_options_(self, length, options):
        require(0 < length <= _MAX_BUFFER_BYTES, f"a buffer of {length} bytes")
        require(options == enum("MTLResourceStorageModeShared"), "only shared storage has contents")
        if switched_on("out-of-memory"):
            return None
        note("MTLBuffer", "new", length)
        memory = mmap.mmap(-1, length)
        np.frombuffer(memory, np.uint8).fill(0xA5)  # So that a result which was never written shows.
        return MTLBuffer(memory=memory)


def MTLCreateSystemDefaultDevice():
    return MTLDevice()
