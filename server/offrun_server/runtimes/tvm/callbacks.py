"""The runtime that kernels from TVM 0.8 to 0.19 call back into, made from today's."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_void_p
from typing import Any

from . import native

# These have kept their arguments and their meaning, so today's serve.
SERVED = tuple(f"tvm.contrib.sort.{name}" for name in ("argsort", "argsort_nms", "sort", "topk"))
# The old type codes of arguments.
INT, NULL, TENSOR, _STRING, _NDARRAY, _BOOL = 0, 4, 7, 11, 13, 15
_KINDS = {
    INT: native.INT,
    _BOOL: native.BOOL,
    TENSOR: native.TENSOR,
    _NDARRAY: native.TENSOR,
    _STRING: native.STRING,
}
_HANDLES = {name.encode(): native.find_function(name) for name in SERVED}
# Changes whenever a kernel reports a failure, on any thread.
failures = 0


def _note_failure() -> None:
    global failures
    failures += 1


def _set_error(message: bytes) -> None:
    _note_failure()
    native.ffi.TVMFFIErrorSetRaisedFromCStr(b"RuntimeError", message)


def _get_function(_module: int, name: bytes, result: Any) -> int:
    result[0] = _HANDLES.get(name)
    if not result[0]:
        _set_error(b"it calls the function '%s', which this server lacks" % name)
        return -1
    return 0


def _call(function: int, values: Any, codes: Any, count: int, _result: int, result_code: Any) -> int:
    arguments = (native.Value * count)()
    for index, code in enumerate(codes[:count]):
        if code not in _KINDS:
            _set_error(b"argument %d of its call to the runtime has the unknown type code %d" % (index, code))
            return -1
        # Some versions write only one byte of a bool.
        arguments[index] = native.Value(_KINDS[code], 0, values[index] & 1 if code == _BOOL else values[index])
    result_code[0] = NULL
    status: int = native.ffi.TVMFFIFunctionCall(c_void_p(function), arguments, count, ctypes.byref(native.Value()))
    if status:
        _note_failure()
    return status


_FUNCTIONS = {
    "TVMAPISetLastError": CFUNCTYPE(None, c_char_p)(_set_error),
    "TVMBackendGetFuncFromEnv": CFUNCTYPE(c_int, c_void_p, c_char_p, POINTER(c_void_p))(_get_function),
    "TVMFuncCall": CFUNCTYPE(c_int, c_void_p, POINTER(c_int64), POINTER(c_int), c_int, c_void_p, POINTER(c_int))(_call),
    **{
        f"TVMBackend{name}": native.runtime[f"TVMBackend{name}"]
        for name in ("AllocWorkspace", "FreeWorkspace", "ParallelLaunch", "ParallelBarrier")
    },
}
ADDRESSES = {name: native.address_of(function) for name, function in _FUNCTIONS.items()}
