"""Host tensors, and how a caller's values become arrays."""

import reprlib
from collections.abc import Iterable
from typing import Any, SupportsIndex, overload

import numpy as np

from . import _array_ops, _dlpack
from ._dtypes import NUMPY_CODES, Array, DType, Shape, checked_dtype, format_type
from ._errors import InvalidArgument


class Tensor:
    """Data on the host. `np.asarray`, `torch.from_dlpack` and `jnp.from_dlpack` all share its memory."""

    __slots__ = ("__weakref__", "_array")

    def __init__(self, value: Any) -> None:
        """Wrap an array or a DLPack producer without a copy, or convert a Python number or list."""
        self._array = value if type(value) is np.ndarray and value.dtype in NUMPY_CODES else as_array(value)

    @classmethod
    def from_dlpack(cls, producer: Any) -> Tensor:
        """Share the memory of anything that has `__dlpack__`."""
        if not hasattr(producer, "__dlpack__"):
            raise InvalidArgument(f"a {type(producer).__name__} has no __dlpack__ method")
        return cls(producer)

    @classmethod
    def full(cls, shape: int | Iterable[int], fill: Any, dtype: Any = None) -> Tensor:
        """A tensor of one value. With no `dtype` it has the fill's own."""
        scalar = as_scalar(fill, dtype)
        kind = WeakTensor if dtype is None and is_weak(fill) else cls
        return kind(np.full(_array_ops.checked_shape(shape), scalar, scalar.dtype))

    @property
    def shape(self) -> Shape:
        return tuple(self._array.shape)

    @property
    def strides(self) -> Shape:
        """In elements, as in DLPack."""
        return tuple(stride // self._array.itemsize for stride in self._array.strides)

    @property
    def dtype(self) -> DType:
        return self._array.dtype

    @property
    def device(self) -> str:
        return "cpu"

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._array.item()

    def tolist(self) -> Any:
        """The elements, as nested Python lists."""
        return self._array.tolist()

    def copy(self) -> Tensor:
        """A compact, writable copy."""
        return type(self)(_array_ops.compact_copy(self._array))

    def reshape(self, shape: int | Iterable[int]) -> Tensor:
        """A copy with another shape. One size may be -1."""
        return type(self)(_array_ops.reshaped(self._array, _array_ops.as_sizes(shape)).copy())

    def swap_axes(self, first: int, second: int) -> Tensor:
        """A copy with two axes exchanged."""
        return type(self)(_array_ops.with_axes_swapped(self._array, _array_ops.as_sizes((first, second)))).copy()

    def move_data(self, source: Any, movements: Iterable[Iterable[int]]) -> None:
        """Copy parts of `source` into this tensor. The first axis is samples and the last is properties.

        A movement is `(sample_in, sample_out, properties_start_in, properties_start_out, properties_length)`.
        All are checked before any is written.
        """
        _array_ops.move_data(self._array, as_array(source, self.dtype), _array_ops.as_movements(movements))

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self._array)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    # Comparisons are NumPy's, element by element, so like an array it has no hash.
    def __eq__(self, other: object) -> Any:
        return self._array == other

    def __ne__(self, other: object) -> Any:
        return self._array != other

    def __lt__(self, other: Any) -> Any:
        return self._array < other

    def __le__(self, other: Any) -> Any:
        return self._array <= other

    def __gt__(self, other: Any) -> Any:
        return self._array > other

    def __ge__(self, other: Any) -> Any:
        return self._array >= other

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return _dlpack.export(self._array, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CPU

    def __repr__(self) -> str:
        values = np.array2string(self._array, separator=", ", threshold=200)
        return f"Tensor({format_type(self.dtype, self.shape)},{chr(10) if chr(10) in values else ' '}{values})"


class WeakTensor(Tensor):
    """One that JAX treats as it does a Python number: in arithmetic it takes the other operand's dtype."""

    __slots__ = ()
    weak_type = True


def is_weak(value: Any) -> bool:
    if isinstance(value, (int, float, complex)):
        return not isinstance(value, (bool, np.generic))  # NumPy's float64 is a float too.
    return getattr(value, "weak_type", False)


class Outputs(tuple[Tensor, ...]):
    """A call's results: a tuple that is also indexed by name."""

    names: tuple[str, ...]

    @overload
    def __getitem__(self, key: SupportsIndex | str) -> Tensor: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[Tensor, ...]: ...
    def __getitem__(self, key: SupportsIndex | str | slice) -> Tensor | tuple[Tensor, ...]:
        if not isinstance(key, str):
            return tuple.__getitem__(self, key)
        if key not in self.names:
            raise InvalidArgument(f"there is no output {key!r}; the outputs are {list(self.names)}")
        return self[self.names.index(key)]

    def keys(self) -> tuple[str, ...]:
        """The names, so that `dict(outputs)` works."""
        return self.names


def as_array(value: Any, declared: DType | None = None, what: str = "the value") -> Array:
    """View `value` as an array in native byte order. Only Python numbers and lists take the declared dtype."""
    array: Array
    if type(value) is np.ndarray:
        array = value
    elif isinstance(value, Tensor):
        return value._array
    elif isinstance(value, np.ma.MaskedArray):
        raise InvalidArgument(f"{what} is a masked array, whose mask would be lost; pass its .filled()")
    elif isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
    elif isinstance(value, int | float | complex | list | tuple | range):
        array = _from_python(value, declared, what)
    else:
        array = _from_other_library(value, what)
    if array.dtype in NUMPY_CODES:
        return array
    try:
        return array.astype(checked_dtype(array.dtype), copy=False)
    except InvalidArgument as error:
        raise InvalidArgument(f"{what}: {error}") from None


def as_scalar(fill: Any, dtype: Any) -> Array:
    declared = None if dtype is None else checked_dtype(dtype)
    scalar = as_array(fill, declared, "fill")
    if scalar.ndim:
        raise InvalidArgument(f"fill is {format_type(scalar.dtype, scalar.shape)}, but must be a scalar")
    if declared is not None and scalar.dtype != declared:
        return _from_python(scalar.item(), declared, "fill")
    return scalar


def _from_other_library(value: Any, what: str) -> Array:
    try:
        if hasattr(value, "__dlpack__"):
            try:
                return _dlpack.view(value)
            except BufferError:  # DLPack cannot describe everything, such as a JAX array on several devices.
                pass
        if hasattr(value, "__array__"):
            return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgument(f"{what} cannot be read as a tensor: {error}") from None
    raise InvalidArgument(
        f"{what} is a {type(value).__name__}, but must be an array, a DLPack producer, a number or a list of numbers"
    )


def _from_python(value: Any, declared: DType | None, what: str) -> Array:
    try:
        natural = np.asarray(value)
        if declared is None:
            return natural
        if natural.dtype.kind in "US" or (natural.dtype.kind == "c" and declared.kind != "c"):
            raise TypeError("it holds text or complex numbers")
        if declared.kind in "biu" and natural.dtype.kind not in "biu":
            natural = np.array(value, object)  # Compares exactly, as float64 would not.
        elif natural.dtype.kind == "O":
            natural = natural + 0.0  # Integers past 64 bits become floats, and None fails.
            natural = np.asarray(natural, np.float64)
        with np.errstate(all="ignore"):
            array = natural.astype(declared)
            if declared.kind in "biu":
                fits = (array.astype(object) if natural.dtype.kind == "O" else array) == natural
            else:  # A float may round, but not overflow or turn into NaN.
                fits = (np.isfinite(array) & np.isfinite(natural)) | (array == natural) | (natural != natural)
    except (TypeError, ValueError, OverflowError) as error:
        target = "a tensor" if declared is None else declared.name
        raise InvalidArgument(f"{what} is {reprlib.repr(value)}, which does not fit {target}: {error}") from None
    if not np.all(fits):
        misfit = natural[~np.asarray(fits)].flat[0]
        raise InvalidArgument(f"{what} holds {misfit}, which does not fit {declared.name}")
    return array
