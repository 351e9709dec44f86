"""TVM's own runtime libraries. Importing `tvm` would also load its compiler, which takes a second and is not needed."""

import ctypes
import importlib.metadata
from typing import Any

from tvm_ffi.libinfo import load_lib_ctypes

from offrun._dtypes import DType, Shape, all_codes

_DISTRIBUTION = importlib.metadata.distribution("apache-tvm")
VERSION = _DISTRIBUTION.version
CPU = 1
# The kinds of value in today's calling convention.
INT, BOOL, TENSOR, STRING = 1, 2, 7, 8

_OBJECT_HEADER_BYTES = 24


def _open(name: str, mode: int) -> ctypes.CDLL:
    return ctypes.CDLL(str(_DISTRIBUTION.locate_file(f"tvm/lib/{name}")), mode)


ffi: ctypes.CDLL = load_lib_ctypes("apache-tvm-ffi", "tvm_ffi", "RTLD_GLOBAL")
# Global, as kernels import its allocator, its thread pool and its float16 conversions by name.
runtime = _open("libtvm_runtime.so", ctypes.RTLD_GLOBAL)
_open("libtvm_runtime_extra.so", ctypes.RTLD_LOCAL)  # It registers tvm.contrib.sort.


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


class Value(ctypes.Structure):
    """An argument or a result in today's calling convention: TVMFFIAny."""

    _fields_ = (("kind", ctypes.c_int32), ("padding", ctypes.c_uint32), ("bits", ctypes.c_int64))


class _Text(ctypes.Structure):
    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t))


class _ErrorCell(ctypes.Structure):
    _fields_ = (("kind", _Text), ("message", _Text))


def describe_tensor(address: int, dtype: DType, shape: Shape, legacy: bool) -> DLTensor:
    code, bits = (1, 1) if legacy and dtype.kind == "b" else (all_codes()[dtype], dtype.itemsize * 8)
    return DLTensor(address, CPU, 0, len(shape), code, bits, 1, (ctypes.c_int64 * len(shape))(*shape))


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def find_function(name: str) -> int | None:
    """The handle of a function in TVM's registry."""
    encoded, handle = name.encode(), ctypes.c_void_p()
    ffi.TVMFFIFunctionGetGlobal(ctypes.byref(_Text(encoded, len(encoded))), ctypes.byref(handle))
    return handle.value


def take_error() -> str:
    """The message of the error that native code last raised on this thread, if any."""
    error = ctypes.c_void_p()
    ffi.TVMFFIErrorMoveFromRaised(ctypes.byref(error))
    if not error.value:
        return ""
    cell = _ErrorCell.from_address(error.value + _OBJECT_HEADER_BYTES)
    message: str = (cell.message.data or b"").decode(errors="replace")
    ffi.TVMFFIObjectDecRef(error)
    return message
