"""The dtypes that offrun carries, and their DLPack codes."""

import functools
from typing import Any

import numpy as np

from ._errors import InvalidArgument
from .v1 import tensor_pb2

type Array = np.ndarray[Any, np.dtype[Any]]
type DType = np.dtype[Any]
type Shape = tuple[int, ...]
type Types = tuple[tuple[DType, Shape], ...]

NUMPY_CODES: dict[DType, int] = {
    **{np.dtype(f"i{size}"): 0 for size in (1, 2, 4, 8)},
    **{np.dtype(f"u{size}"): 1 for size in (1, 2, 4, 8)},
    **{np.dtype(f"f{size}"): 2 for size in (2, 4, 8)},
    **{np.dtype(f"c{size}"): 5 for size in (8, 16)},
    np.dtype(bool): 6,
}
_FLOAT8 = ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
_NARROW_FLOATS = {(4, 16): "bfloat16", **{(code, 8): f"float8_{name}" for code, name in enumerate(_FLOAT8, 7)}}
_NUMPY_DTYPES = {(code, dtype.itemsize * 8): dtype for dtype, code in NUMPY_CODES.items()}


@functools.cache
def all_codes() -> dict[DType, int]:
    """NumPy's dtypes and the narrow floats. Importing those can take longer than all the rest of the client."""
    import ml_dtypes

    return NUMPY_CODES | {np.dtype(getattr(ml_dtypes, name)): code for (code, _), name in _NARROW_FLOATS.items()}


def code_of(dtype: DType) -> int | None:
    return NUMPY_CODES[dtype] if dtype in NUMPY_CODES else all_codes().get(dtype)


def dtype_for(code: int, bits: int) -> DType | None:
    name = _NARROW_FLOATS.get((code, bits))
    return _NUMPY_DTYPES.get((code, bits)) if name is None else checked_dtype(name)


def is_narrow_float(dtype: DType) -> bool:
    """bfloat16 or an 8-bit float, which NumPy's own DLPack, buffer and file code does not know."""
    return dtype not in NUMPY_CODES and dtype in all_codes()


def checked_dtype(dtype: Any) -> DType:
    """Take whatever NumPy takes as a dtype, and return it in native byte order if offrun carries it."""
    if isinstance(dtype, str) and dtype in _NARROW_FLOATS.values():
        all_codes()  # This teaches NumPy their names.
    try:
        found: DType = np.dtype(dtype)
    except TypeError:
        raise InvalidArgument(f"{dtype!r} is not a dtype") from None
    if not found.isnative:
        found = found.newbyteorder()
    if code_of(found) is None:
        raise InvalidArgument(
            f"dtype {found} cannot be a tensor's; use bool, an integer or float of 8 to 64 bits, or complex"
        )
    return found


def dtype_to_proto(dtype: DType) -> tensor_pb2.DataType:
    code = code_of(checked_dtype(dtype))
    return tensor_pb2.DataType(code=code, bits=dtype.itemsize * 8, lanes=1)


def dtype_from_proto(message: tensor_pb2.DataType) -> DType:
    if message.lanes > 1:
        raise InvalidArgument(f"the dtype has {message.lanes} lanes, but only 1 is supported")
    dtype = dtype_for(message.code, message.bits)
    if dtype is None:
        raise InvalidArgument(
            f"no supported dtype has DLPack code {message.code} and {message.bits} bits; float32 is code 2, 32 bits"
        )
    return dtype


def format_type(dtype: DType | None, shape: tuple[int | str, ...]) -> str:
    return "any tensor" if dtype is None else f"{dtype.name}[{', '.join(map(str, shape))}]"


def check_booleans(array: Array, what: object) -> None:
    """Runtimes assume 0 or 1, and give wrong sums and negations for any other byte."""
    if array.view(np.uint8).max(initial=0) > 1:
        raise InvalidArgument(f"{what} has a byte that is neither 0 nor 1")
