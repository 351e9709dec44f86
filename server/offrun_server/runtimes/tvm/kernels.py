"""Finds a library's kernels, and binds them to their arguments in either of TVM's calling conventions."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from ctypes import addressof, byref, c_int, c_int64
from typing import Any

import numpy as np

from offrun import CompileError
from offrun._dtypes import Array

from . import callbacks, native
from .graph import COPY, Entry
from .library import FFI_PREFIX, Library

# Returns 0 unless it failed.
type BoundKernel = Callable[[], int]

_LINKED_WEIGHTS = "_lookup_linked_param"


def find_kernel(library: Library, name: str) -> Any:
    if name == COPY:
        return None
    symbol = name if library.legacy else FFI_PREFIX + name
    if symbol not in library.functions:
        raise CompileError(f"the graph calls {name!r}, which is not in it; both must come from the same build")
    return library.symbol(symbol)


def bind(kernel: Any, tensors: Sequence[native.DLTensor], legacy: bool, nbytes: int) -> BoundKernel:
    """All that a call needs is made here, once. With no `argtypes`, ctypes has nothing left to convert."""
    count, addresses = len(tensors), [addressof(tensor) for tensor in tensors]
    if kernel is None:
        return functools.partial(_copy, tensors[0], tensors[1], nbytes)
    if legacy:
        values, codes = (c_int64 * count)(*addresses), (c_int * count)(*[callbacks.TENSOR] * count)
        return functools.partial(kernel, byref(values), byref(codes), count, byref(c_int64()), byref(c_int()), None)
    arguments = (native.Value * count)(*[native.Value(native.TENSOR, 0, address) for address in addresses])
    return functools.partial(kernel, None, byref(arguments), count, byref(native.Value()))


def _copy(source: native.DLTensor, target: native.DLTensor, nbytes: int) -> int:
    ctypes.memmove(target.data, source.data, nbytes)
    return 0


def linked_weight(library: Library, entry: Entry) -> Array | None:
    """TVM 0.8's link-params leaves a weight in the graph, and its value in the library under its storage id."""
    if _LINKED_WEIGHTS not in library.functions:
        return None
    result, code = c_int64(), c_int(callbacks.NULL)
    lookup = library.symbol(_LINKED_WEIGHTS)
    status = lookup(byref(c_int64(entry.storage)), byref(c_int(callbacks.INT)), 1, byref(result), byref(code), None)
    if status or code.value == callbacks.NULL or not result.value:
        return None
    return np.ndarray(entry.shape, entry.dtype, ctypes.string_at(result.value, entry.nbytes))
