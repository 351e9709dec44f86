"""The Metal device, and buffers in the memory that it shares with the CPU."""

import math
from collections.abc import Sequence
from typing import Any

import Foundation
import Metal
import MetalPerformanceShadersGraph as mps
import numpy as np

from offrun import ResourceExhausted, Unsupported
from offrun._dtypes import Array, DType

from .options import OLDEST_MACOS, require_macos


class Buffer:
    """Dropping it, and every array from `view`, releases the MTLBuffer."""

    def __init__(self, metal: Any, dtype: DType, shape: Sequence[int]) -> None:
        self.metal, self.dtype, self.shape = metal, dtype, tuple(shape)
        # PyObjC's view of the contents does not retain the buffer. An array made through this interface does.
        contents = metal.contents().as_buffer(metal.length())
        self.__array_interface__ = np.frombuffer(contents, np.uint8).__array_interface__

    def view(self) -> Array:
        return np.ndarray(self.shape, self.dtype, np.asarray(self))


class Gpu:
    """Like every call into the frameworks, these need an autorelease pool around them."""

    def __init__(self) -> None:
        version = Foundation.NSProcessInfo.processInfo().operatingSystemVersion()
        # macOS 26 calls itself 16 to a Python that was built with an older SDK.
        self.macos = (
            26 if version.majorVersion == 16 else version.majorVersion,
            version.minorVersion,
            version.patchVersion,
        )
        require_macos("it", (OLDEST_MACOS,), self.macos)
        self._metal = Metal.MTLCreateSystemDefaultDevice()
        self.queue = None if self._metal is None else self._metal.newCommandQueue()
        if self.queue is None:
            raise Unsupported("this Mac gives the server no Metal device")
        self.device = mps.MPSGraphDevice.deviceWithMTLDevice_(self._metal)
        self.name = str(self._metal.name())
        self._max_bytes = self._metal.maxBufferLength()

    def allocate(self, dtype: DType, shape: Sequence[int]) -> Buffer:
        size = math.prod(shape) * dtype.itemsize
        # Metal has no empty buffers, and MPSGraph may round a row up to 16 bytes.
        length = max(size + -size % 16, 16)
        if length > self._max_bytes:
            raise ResourceExhausted(f"a tensor is {size} bytes, but a buffer on {self.name} holds {self._max_bytes}")
        metal = self._metal.newBufferWithLength_options_(length, Metal.MTLResourceStorageModeShared)
        if metal is None:
            raise ResourceExhausted(f"{self.name} has no memory left for a tensor of {size} bytes")
        return Buffer(metal, dtype, shape)
