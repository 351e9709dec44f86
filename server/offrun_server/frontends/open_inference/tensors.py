"""The protocol's datatypes, and its two forms of a tensor: raw bytes, and a list of numbers."""

import functools
import itertools
import math
import operator
import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from offrun import InvalidArgument, Unsupported
from offrun._array_ops import MAX_RANK, checked_shape
from offrun._dtypes import Array, DType, Shape, checked_dtype

from ...models.triton import DATATYPES

_NAMES = {numpy_name: datatype for datatype, numpy_name in DATATYPES.items()}
# Past this, a number that was written with a point may already have been rounded to another integer.
_EXACT_FLOATS = 1 << 53

_brief = reprlib.Repr()
_brief.maxstring, _brief.maxlevel = 100, 2
brief = _brief.repr


def datatype_of(dtype: DType, what: str) -> str:
    if dtype.name not in _NAMES:
        raise Unsupported(f"{what} is {dtype.name}, which the Open Inference Protocol cannot carry; use offrun's SDK")
    return _NAMES[dtype.name]


class Input(NamedTuple):
    name: str
    datatype: str
    dtype: DType
    shape: Shape
    nbytes: int

    def __str__(self) -> str:
        return f"input {brief(self.name)}, {self.datatype}{list(self.shape)},"

    def pack(self, values: list[Any]) -> bytes:
        """The bytes for a list, flat or nested. A number that does not fit is refused."""
        if values and type(values[0]) is list:
            values = self._flatten(values)
        self._check_count(len(values))
        kinds, allowed = set(map(type, values)), {int, bool if self.datatype == "BOOL" else float}
        if not kinds <= allowed:
            raise self._misfit(next(value for value in values if type(value) not in allowed))
        if self.datatype.startswith(("FP", "BF")):
            return self._pack_floats(values)
        if float in kinds:
            for value in values:
                if type(value) is float and not (value.is_integer() and abs(value) < _EXACT_FLOATS):
                    raise self._misfit(value)
        try:
            return self.pack_array(np.fromiter(values, np.uint64 if self.dtype.kind == "u" else np.int64, len(values)))
        except OverflowError:
            self._check_range(min(values), max(values))
            raise

    def pack_array(self, values: Array) -> bytes:
        """The same for a flat array of this kind of number, which may be wider."""
        self._check_count(len(values))
        if self.dtype.kind in "biu":
            self._check_range(int(values.min(initial=0)), int(values.max(initial=0)))
        return values.astype(self.dtype, copy=False).tobytes()

    def _check_count(self, count: int) -> None:
        if count != math.prod(self.shape):
            raise InvalidArgument(f"{self} needs {math.prod(self.shape)} values, but has {count}")

    def _check_range(self, *values: float) -> None:
        least, most = _range_of(self.dtype)
        for value in values:
            if not least <= value <= most:
                raise self._misfit(value)

    def _pack_floats(self, values: list[Any]) -> bytes:
        try:
            wide = np.fromiter(values, np.float64, len(values))
        except OverflowError:
            raise self._misfit(max((value for value in values if type(value) is int), key=abs)) from None
        with np.errstate(over="ignore", invalid="ignore"):
            narrow = wide.astype(self.dtype)
            if (infinite := np.isinf(narrow)).any() and (overflowed := infinite & np.isfinite(wide)).any():
                raise self._misfit(values[overflowed.argmax()])
        return narrow.tobytes()

    def _flatten(self, rows: list[Any]) -> list[Any]:
        """Axes may be merged or of size 1, but lists that are 3 by 2 are no tensor of 2 by 3."""
        counts = {1, *itertools.accumulate(self.shape, operator.mul)}
        while rows and type(rows[0]) is list:
            if len(rows) not in counts or set(map(type, rows)) != {list} or len(set(map(len, rows))) != 1:
                raise InvalidArgument(f"{self} has nested lists that do not have its shape")
            rows = rows[0] if len(rows) == 1 else list(itertools.chain.from_iterable(rows))
        return rows

    def _misfit(self, value: object) -> InvalidArgument:
        return InvalidArgument(f"{self} has the value {brief(value)}, which does not fit {self.datatype}")


def checked_input(name: str, datatype: str, shape: Sequence[Any]) -> Input:
    if not name:
        raise InvalidArgument("an input has no name")
    if datatype not in DATATYPES:
        raise InvalidArgument(
            f"input {brief(name)} has the datatype {brief(datatype)}, but it must be one of {', '.join(DATATYPES)}"
        )
    if len(shape) > MAX_RANK or any(type(size) is not int for size in shape):
        raise InvalidArgument(f"input {brief(name)} has the shape {brief(shape)}, but needs up to {MAX_RANK} integers")
    try:
        sizes = checked_shape(shape)
    except InvalidArgument as error:
        raise InvalidArgument(f"input {brief(name)}: {error}") from None
    dtype = checked_dtype(DATATYPES[datatype])
    return Input(name, datatype, dtype, sizes, math.prod(sizes) * dtype.itemsize)


@functools.cache
def _range_of(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
