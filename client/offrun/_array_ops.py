"""The array operations, on NumPy arrays. `Tensor` and the server's buffers both use these."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ._dtypes import Array, Shape, format_type
from ._errors import InvalidArgument

MAX_RANK = 64
_MANY_RUNS = 64
_STRIP = 16


def as_sizes(shape: int | Iterable[int]) -> Shape:
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        raise InvalidArgument(f"{shape!r} must hold only integers") from None
    if len(sizes) > MAX_RANK:
        raise InvalidArgument(f"the shape has {len(sizes)} axes, but the most is {MAX_RANK}")
    # Zeros are left out since NumPy refuses even an empty array whose other sizes overflow.
    if math.prod(abs(size) for size in sizes if size) >= 1 << 59:
        raise InvalidArgument(f"the sizes {list(sizes)} overflow")
    return sizes


def checked_shape(shape: int | Iterable[int]) -> Shape:
    sizes = as_sizes(shape)
    if sizes and min(sizes) < 0:
        raise InvalidArgument(f"the shape {list(sizes)} has a negative size")
    return sizes


def reshaped(array: Array, shape: Shape) -> Array:
    try:
        if shape and min(shape) < -1:  # NumPy would take any negative size as -1.
            raise ValueError
        return array.reshape(shape)
    except ValueError:
        raise InvalidArgument(f"cannot reshape {format_type(array.dtype, array.shape)} to {list(shape)}") from None


def with_axes_swapped(array: Array, axes: Shape) -> Array:
    if len(axes) != 2 or not all(-array.ndim <= axis < array.ndim for axis in axes):
        raise InvalidArgument(f"cannot swap axes {list(axes)} of {format_type(array.dtype, array.shape)}")
    return array.swapaxes(axes[0], axes[1])


def copy_into(target: Array, source: Array) -> None:
    """NumPy reads a transposed source one element to a cache line. In narrow strips, each line is used whole."""
    if source.nbytes < 1 << 20 or abs(source.strides[-1]) < 512 or source.size < 128 * source.shape[-1]:
        target[...] = source
        return
    for start in range(0, source.shape[-1], _STRIP):
        target[..., start : start + _STRIP] = source[..., start : start + _STRIP]


def compact_copy(source: Array) -> Array:
    copy_into(target := np.empty(source.shape, source.dtype), source)
    return target


def compact(source: Array) -> Array:
    return source if source.flags.c_contiguous else compact_copy(source)


def as_movements(movements: Any) -> Array:
    """Return int64[n, 5], in memory of its own."""
    try:
        table = np.array(movements if hasattr(movements, "__array__") else list(movements))
    except TypeError, ValueError:
        table = np.array(None)
    if table.shape == (0,):
        return np.empty((0, 5), np.int64)
    if table.dtype.kind not in "iu" or table.shape[1:] != (5,):
        raise InvalidArgument(
            "each movement must be five integers: "
            "(sample_in, sample_out, properties_start_in, properties_start_out, properties_length)"
        )
    return table.astype(np.int64, copy=False)


def move_data(target: Array, source: Array, movements: Array) -> None:
    """Every movement reads the source as it was before the first. Where two write one place, the later wins."""
    _check_movements(target, source, movements)
    if not len(movements):
        return
    continues_run = np.logical_and.reduce([np.diff(movements[:, n]) == step for n, step in enumerate((1, 1, 0, 0, 0))])
    starts = np.flatnonzero(np.concatenate([[True], ~continues_run]))
    if len(starts) > _MANY_RUNS and _write_apart(movements, target.shape[-1]):
        _scatter(target, source, movements)
    else:
        move_runs(target, source, np.column_stack([movements[starts], np.diff(starts, append=len(movements))]).tolist())


def move_runs(target: Array, source: Array, runs: Sequence[Sequence[int]]) -> None:
    """`move_data` without its checks. A run is a movement, and the number of samples in a row that make it."""
    pieces: Iterable[Array] = (
        source[sample : sample + count, ..., start : start + length] for sample, _, start, _, length, count in runs
    )
    if np.may_share_memory(source, target):
        pieces = [piece.copy() for piece in pieces]
    for (_, sample, _, start, length, count), piece in zip(runs, pieces, strict=True):
        target[sample : sample + count, ..., start : start + length] = piece


def _write_apart(movements: Array, width: int) -> bool:
    """Whether no two write one place, so that their order does not matter."""
    firsts = movements[:, 1] * width + movements[:, 3]
    return bool((np.sort(firsts)[1:] >= np.sort(firsts + movements[:, 4])[:-1]).all())


def _scatter(target: Array, source: Array, movements: Array) -> None:
    """One indexed copy for all the movements of each length."""
    lengths = movements[:, 4]
    groups = [movements]
    if lengths.min() < lengths.max():
        ordered = movements[np.argsort(lengths)]
        groups = np.split(ordered, np.flatnonzero(np.diff(ordered[:, 4])) + 1)
    pieces = [_windows(source, group[0, 4])[group[:, 0], ..., group[:, 2], :] for group in groups]
    for group, piece in zip(groups, pieces, strict=True):
        _windows(target, group[0, 4])[group[:, 1], ..., group[:, 3], :] = piece


def _windows(array: Array, length: int) -> Array:
    return np.lib.stride_tricks.sliding_window_view(array, length, axis=-1, writeable=array.flags.writeable)


def _check_movements(target: Array, source: Array, movements: Array) -> None:
    between = f"from {format_type(source.dtype, source.shape)} to {format_type(target.dtype, target.shape)}"
    if source.dtype != target.dtype or min(source.ndim, target.ndim) < 2 or source.shape[1:-1] != target.shape[1:-1]:
        raise InvalidArgument(
            f"cannot move data {between}: both need one dtype, at least two axes, and the same middle axes"
        )
    if not target.flags.writeable:
        raise InvalidArgument("cannot move data into a read-only tensor; copy it first")
    sample_in, sample_out, start_in, start_out, length = movements.T
    outside = (
        ((sample_in | sample_out | start_in | start_out | length) < 0)
        | (sample_in >= len(source))
        | (sample_out >= len(target))
    )
    # Subtracting cannot overflow, as adding two of the caller's numbers could.
    outside |= (start_in > source.shape[-1] - length) | (start_out > target.shape[-1] - length)
    if outside.any():
        first = int(outside.argmax())
        raise InvalidArgument(f"movement {first}, {tuple(movements[first].tolist())}, is out of range {between}")
