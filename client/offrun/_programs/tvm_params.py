"""TVM's params file, and the serialization that it shares with TVM's libraries. Nothing here needs TVM."""

import math
import struct
from typing import Any

import numpy as np

from .._dtypes import Array, Shape, dtype_for, format_type

_PARAMS_MAGIC, _TENSOR_MAGIC = 0xF7E58D4F05049CB7, 0xDD5E40F096B4A13F
_MAX_RANK = 64  # NumPy's limit.


class Reader:
    """Reads TVM's serialization, checking each length against the bytes that are left. A fault is a `ValueError`."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._data, self._position = memoryview(data), 0

    @property
    def left(self) -> int:
        return len(self._data) - self._position

    def take(self, size: int, what: str) -> memoryview:
        if size > self.left:
            raise ValueError(f"{what} needs {size} bytes at offset {self._position}, but only {self.left} are left")
        self._position += size
        return self._data[self._position - size : self._position]

    def unpack(self, layout: str, what: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout), what))

    def number(self, what: str) -> int:
        return int.from_bytes(self.take(8, what), "little")

    def count(self, what: str) -> int:
        """The length of a vector whose items take 8 bytes or more."""
        count = self.number(f"the number of {what}")
        if count * 8 > self.left:
            raise ValueError(f"it declares {count} {what}, but only {self.left} bytes are left")
        return count

    def numbers(self, what: str) -> tuple[int, ...]:
        return self.unpack(f"<{self.count(what)}Q", what)

    def sized(self, what: str) -> memoryview:
        return self.take(self.number(f"the length of {what}"), what)

    def text(self, what: str) -> str:
        try:
            return str(self.sized(what), "utf-8")
        except UnicodeDecodeError:
            raise ValueError(f"{what} is not UTF-8") from None

    def names(self) -> list[str]:
        names = [self.text("a weight's name") for _ in range(self.count("names"))]
        if len(set(names)) < len(names):
            raise ValueError("two weights have the same name")
        return names

    def raw_tensor(self, what: str) -> tuple[tuple[int, int, int], Shape, memoryview]:
        """Its dtype's code, bits and lanes, its shape, and its bytes."""
        magic, rank, code, bits, lanes = self.unpack("<Q16xiBBH", f"the header of {what}")
        if magic != _TENSOR_MAGIC:
            raise ValueError(f"{what} does not start with a tensor's magic number")
        if not 0 <= rank <= _MAX_RANK:
            raise ValueError(f"{what} has rank {rank}")
        shape = self.unpack(f"<{rank}q", f"the shape of {what}")
        if min(shape, default=0) < 0:
            raise ValueError(f"{what} has the shape {list(shape)}")
        return (code, bits, lanes), shape, self.sized(what)

    def tensor(self, name: str) -> Array:
        """A view of the data, which may be unaligned."""
        what = f"weight {name!r}"
        (code, bits, lanes), shape, data = self.raw_tensor(what)
        # In older TVM a bool is an unsigned integer of one bit, kept in a byte.
        dtype = np.dtype(bool) if (code, bits) == (1, 1) else dtype_for(code, bits)
        if dtype is None or lanes != 1:
            raise ValueError(f"{what} has dtype code {code}, {bits} bits and {lanes} lanes, which offrun cannot carry")
        if math.prod(shape) * dtype.itemsize != len(data):
            raise ValueError(f"{what} is {format_type(dtype, shape)}, but has {len(data)} bytes")
        return np.frombuffer(data, dtype).reshape(shape)


def is_params(head: bytes) -> bool:
    return int.from_bytes(head[:8], "little") == _PARAMS_MAGIC


def parse_params(data: bytes | memoryview) -> dict[str, Array]:
    """Read what TVM's `save_param_dict` wrote. A fault is a `ValueError`."""
    reader = Reader(data)
    if not is_params(bytes(reader.take(16, "the header"))):
        raise ValueError("it does not start with the magic number of TVM's params")
    names = reader.names()
    if (count := reader.count("tensors")) != len(names):
        raise ValueError(f"it has {len(names)} names, but {count} tensors")
    weights = {name: reader.tensor(name) for name in names}
    if reader.left:
        raise ValueError(f"{reader.left} bytes follow its last tensor")
    return weights
