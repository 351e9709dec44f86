"""Tensors on the wire: descriptions in the message, and all their bytes in one attachment."""

import ctypes
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._array_ops import checked_shape, compact, copy_into
from .._dtypes import Array, DType, Shape, Types, dtype_from_proto, dtype_to_proto, format_type
from .._errors import InvalidArgument
from ..v1 import tensor_pb2

# XLA reads an input in place only at this alignment, and JAX imports one without a copy only at it.
ALIGNMENT = 64
ANY_LENGTH = 1 << 63  # For a description whose bytes have been checked already, or that has none.
_REMEMBERED_BYTES = 256


class Layout(NamedTuple):
    """A checked description. Its tensor lies within the first `end` bytes."""

    dtype: DType
    shape: Shape
    offset: int
    strides: Shape | None  # In bytes.
    end: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def view(self, memory: Array | bytes) -> Array:
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)


def read_layout(tensor: tensor_pb2.Tensor, available: int, what: str = "the tensor") -> Layout:
    """Check a description from the wire against the number of bytes that came with it."""
    try:
        serialized = tensor.SerializeToString()
        if len(serialized) <= _REMEMBERED_BYTES:  # A loop sends the same descriptions each time.
            return _read_serialized(serialized, available)
        return _read_layout(tensor, available)
    except InvalidArgument as error:
        raise InvalidArgument(f"{what}: {error}") from None


@functools.lru_cache(4096)
def _read_serialized(serialized: bytes, available: int) -> Layout:
    return _read_layout(tensor_pb2.Tensor.FromString(serialized), available)


def _read_layout(tensor: tensor_pb2.Tensor, available: int) -> Layout:
    dtype, shape = dtype_from_proto(tensor.dtype), checked_shape(tensor.shape)
    if tensor.device.device_type not in (0, 1):
        raise InvalidArgument(f"its device type is {tensor.device.device_type}, but must be the CPU, 1")
    if tensor.strides and len(tensor.strides) != len(shape):
        raise InvalidArgument(f"it has {len(shape)} axes, but {len(tensor.strides)} strides")
    if 0 in shape:
        return Layout(dtype, shape, 0, None, 0)

    strides = None
    start = offset = tensor.byte_offset
    end = offset + math.prod(shape) * dtype.itemsize
    if tensor.strides:
        # An axis of size 1 may have any stride, even one that would overflow.
        strides = tuple(step * dtype.itemsize * (size > 1) for size, step in zip(shape, tensor.strides, strict=True))
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        start += sum(reach for reach in reaches if reach < 0)
        end = offset + sum(reach for reach in reaches if reach > 0) + dtype.itemsize
    if start < 0 or end > available:
        raise InvalidArgument(f"{format_type(dtype, shape)} spans bytes {start} to {end}, but there are {available}")
    return Layout(dtype, shape, offset, strides, end)


def describe(dtype: DType, shape: Shape, offset: int = 0) -> tensor_pb2.Tensor:
    return tensor_pb2.Tensor(dtype=dtype_to_proto(dtype), shape=shape, byte_offset=offset)


class Packing(NamedTuple):
    """Where compact tensors of some types go in an attachment. The descriptions are shared, so copy to change."""

    tensors: list[tensor_pb2.Tensor]
    offsets: list[int]
    gaps: list[bytes]  # The padding before each.
    size: int


@functools.lru_cache(1024)
def packing_for(types: Types) -> Packing:
    tensors, offsets, gaps, size = [], [], [], 0
    for dtype, shape in types:
        gaps.append(bytes(-size % ALIGNMENT))
        offsets.append(size + len(gaps[-1]))
        tensors.append(describe(dtype, shape, offsets[-1]))
        size = offsets[-1] + math.prod(shape) * dtype.itemsize
    return Packing(tensors, offsets, gaps, size)


class Payload:
    """Arrays on their way into an attachment. It refers to them, so that each is copied once, to where it goes."""

    __slots__ = ("arrays", "packing", "sent", "shareable", "size")

    def __init__(self, arrays: Sequence[Array], packing: Packing | None = None) -> None:
        self.arrays = arrays
        self.packing = packing or packing_for(tuple([(array.dtype, array.shape) for array in arrays]))
        self.size = self.packing.size
        self.sent = 0  # As far as its chunks have gone, for whoever shows progress.
        self.shareable = True  # Whether it may go in shared memory.

    @classmethod
    def of_bytes(cls, data: bytes | Array) -> Payload:
        return cls([np.frombuffer(data, np.uint8)])

    def values(self, keys: Iterable[str | int]) -> list[tensor_pb2.Value]:
        """The descriptions, each under its name or index."""
        return [
            tensor_pb2.Value(name=key, tensor=tensor)
            if isinstance(key, str)
            else tensor_pb2.Value(index=key, tensor=tensor)
            for key, tensor in zip(keys, self.packing.tensors, strict=True)
        ]

    def tobytes(self) -> bytes:
        if len(self.arrays) == 1:
            return self.arrays[0].tobytes()
        return b"".join([gap + array.tobytes() for gap, array in zip(self.packing.gaps, self.arrays, strict=True)])

    def write(self, memory: Array) -> None:
        for array, offset, gap in zip(self.arrays, self.packing.offsets, self.packing.gaps, strict=True):
            if gap:
                memory[offset - len(gap) : offset] = 0  # Reused memory holds another caller's data.
            copy_into(np.ndarray(array.shape, array.dtype, memory, offset), array)

    def pieces(self) -> Iterator[memoryview]:
        """The attachment's bytes in order."""
        for gap, array in zip(self.packing.gaps, self.arrays, strict=True):
            yield memoryview(gap)
            yield compact(array).reshape(-1).view(np.uint8).data


NOTHING = Payload(())


def allocate(size: int) -> Array:
    """Aligned, uninitialized bytes."""
    block = np.empty(size + ALIGNMENT, np.uint8)
    start = _misalignment(block.data)
    return block[start : start + size]


def aligned_copy(data: bytes | Array) -> Array:
    if isinstance(data, bytes):  # For a small result, a bytearray is twice as quick as NumPy.
        block = bytearray(len(data) + ALIGNMENT)
        start = _misalignment(block)
        block[start : start + len(data)] = data
        return np.frombuffer(block, np.uint8, len(data), start)
    memory = allocate(len(data))
    memory[:] = data
    return memory


def _misalignment(block: bytearray | memoryview) -> int:
    return -ctypes.addressof(ctypes.c_char.from_buffer(block)) % ALIGNMENT
