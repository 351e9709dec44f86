"""DLPack exchange on top of NumPy's.

NumPy refuses bfloat16 and the 8-bit floats. Those cross as unsigned integers of the same width, with the dtype
code rewritten inside the capsule, so NumPy and the other library still own every capsule and deleter.
"""

import ctypes
from typing import Any

import numpy as np

from ._dtypes import Array, DType, code_of, dtype_for, is_narrow_float

CPU = (1, 0)
_UNSIGNED = 1

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _TensorHead(ctypes.Structure):
    """DLTensor, as far as its dtype."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _VersionedHead(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _TensorHead),
    )


def _head(capsule: object) -> Any:
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _TensorHead.from_address(address)
    if name != b"dltensor_versioned":
        raise BufferError(f"the capsule is named {name!r}, so it is not an unused DLPack tensor")
    versioned = _VersionedHead.from_address(address)
    if versioned.version[0] != 1:
        raise BufferError(f"DLPack version {versioned.version[0]} is not supported; version 1 is")
    return versioned.tensor


def export(
    array: Array, stream: object, max_version: tuple[int, int] | None, device: tuple[int, int] | None, copy: bool | None
) -> object:
    if stream is not None:
        raise BufferError(f"stream is {stream!r}, but a tensor on the CPU takes only None")
    if device is not None and tuple(device) != CPU:
        raise BufferError(f"cannot export to DLPack device {tuple(device)}; a Tensor is on the CPU, {CPU}")
    if max_version is not None and (len(max_version) != 2 or min(max_version) < 0):
        raise BufferError(f"max_version is {max_version!r}, but must be (major, minor)")

    legacy = max_version is None or max_version[0] < 1
    # torch aborts on a negative stride, and a legacy capsule cannot say that it is read-only.
    unsafe = any(stride < 0 or stride % array.itemsize for stride in array.strides)
    unsafe |= legacy and not array.flags.writeable
    if unsafe and copy is False:
        raise BufferError("this tensor is reversed or read-only, and cannot be exported so without a copy")
    if unsafe:
        array, copy = array.copy(), None

    code = code_of(array.dtype) if is_narrow_float(array.dtype) else None
    carrier = array if code is None else array.view(f"u{array.itemsize}")
    capsule = carrier.__dlpack__(max_version=max_version, copy=copy)
    if code is not None:
        _head(capsule).code = code
    return capsule


class _Relabeller:
    """Stands between a producer and NumPy, and remembers the dtype that it hid."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.hidden: DType | None = None

    def __dlpack_device__(self) -> Any:
        return self._producer.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options)
        head = _head(capsule)
        dtype = dtype_for(head.code, head.bits)
        if dtype is not None and is_narrow_float(dtype):
            self.hidden, head.code = dtype, _UNSIGNED
        return capsule


def view(producer: Any) -> Array:
    """The producer's memory as an array. Memory on another device is copied to the host."""
    if hasattr(producer, "resolve_neg"):
        # torch refuses to export a tensor with gradients, and drops a pending negation or conjugation.
        producer = producer.detach().resolve_conj().resolve_neg()
    relabeller = _Relabeller(producer)
    on_host = producer.__dlpack_device__()[0] == CPU[0]
    array = np.from_dlpack(relabeller) if on_host else np.from_dlpack(relabeller, device="cpu")
    return array if relabeller.hidden is None else array.view(relabeller.hidden)
