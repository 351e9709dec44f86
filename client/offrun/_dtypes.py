"""The dtypes that offrun carries, and their DLPack codes."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from ._errors import InvalidArgument
from .v1 import tensor_pb2

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

_FLOAT8 = ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]

# NumPy's own DLPack code refuses these.
EXTENDED: dict[DType, int] = {
    np.dtype(ml_dtypes.bfloat16): 4,
    **{np.dtype(getattr(ml_dtypes, f"float8_{name}")): code for code, name in enumerate(_FLOAT8, 7)},
}
CODES: dict[DType, int] = {
    **{np.dtype(f"i{size}"): 0 for size in (1, 2, 4, 8)},
    **{np.dtype(f"u{size}"): 1 for size in (1, 2, 4, 8)},
    **{np.dtype(f"f{size}"): 2 for size in (2, 4, 8)},
    **{np.dtype(f"c{size}"): 5 for size in (8, 16)},
    np.dtype(bool): 6,
    **EXTENDED,
}
BY_CODE_AND_BITS = {(code, dtype.itemsize * 8): dtype for dtype, code in CODES.items()}


def checked_dtype(dtype: Any) -> DType:
    """Take whatever NumPy takes as a dtype, and return it in native byte order if offrun carries it."""
    try:
        found: DType = np.dtype(dtype)
    except TypeError:
        raise InvalidArgument(f"{dtype!r} is not a dtype") from None
    if not found.isnative:
        found = found.newbyteorder()
    if found not in CODES:
        raise InvalidArgument(
            f"dtype {found} cannot be a tensor's; use bool, an integer or float of 8 to 64 bits, or complex"
        )
    return found


def dtype_to_proto(dtype: DType) -> tensor_pb2.DataType:
    return tensor_pb2.DataType(code=CODES[dtype], bits=dtype.itemsize * 8, lanes=1)


def dtype_from_proto(message: tensor_pb2.DataType) -> DType:
    if message.lanes > 1:
        raise InvalidArgument(f"the dtype has {message.lanes} lanes, but only 1 is supported")
    try:
        return BY_CODE_AND_BITS[message.code, message.bits]
    except KeyError:
        raise InvalidArgument(
            f"no supported dtype has DLPack code {message.code} and {message.bits} bits; float32 is code 2, 32 bits"
        ) from None


def format_type(dtype: DType | None, shape: tuple[int | str, ...]) -> str:
    return "any tensor" if dtype is None else f"{dtype.name}[{', '.join(map(str, shape))}]"
