"""The ops that move elements. Indices are clamped first, since MPSGraph does not say what a bad one does."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np
from jaxlib.mlir.dialects import stablehlo

from .elementwise import clamp
from .graph import BOOL, INT32, Value, check
from .operation import Operation


def constant(op: Operation) -> Value:
    array = op.constant()
    return op.graph.constant(array) if array.ndim else op.graph.scalar(array, op.dtype).broadcast(op.shape)


def iota(op: Operation) -> Value:
    axis = int(op.attribute("iota_dimension"))
    counts = _along(op.graph.count_to(op.shape[axis]), axis, len(op.shape))
    return dataclasses.replace(counts.cast(op.dtype).broadcast(op.shape), counts_along=axis)


def broadcast_in_dim(op: Operation, x: Value) -> Value:
    axes = op.integers("broadcast_dimensions")
    if not axes:
        return x.broadcast(op.shape)
    sizes = dict(zip(axes, x.shape, strict=True))
    ordered = x.transpose(np.argsort(axes).tolist())
    return ordered.reshape([sizes.get(axis, 1) for axis in range(len(op.shape))]).broadcast(op.shape)


def static_slice(op: Operation, x: Value) -> Value:
    return x.slice(op.integers("start_indices"), op.integers("limit_indices"), op.integers("strides"))


def dynamic_slice(op: Operation, x: Value, *starts: Value) -> Value:
    for axis, (start, size) in enumerate(zip(starts, op.integers("slice_sizes"), strict=True)):
        if size < x.shape[axis]:
            x = _take(x, axis, op.graph.count_to(size) + _index(start, 0, x.shape[axis] - size))
    return x


def dynamic_update_slice(op: Operation, x: Value, update: Value, *starts: Value) -> Value:
    room = [whole - part for whole, part in zip(x.shape, update.shape, strict=True)]
    return _overwrite(x, update, {axis: _index(starts[axis], 0, spare) for axis, spare in enumerate(room) if spare})


def gather(op: Operation, x: Value, indices: Value) -> Value:
    """A lookup of whole slices along one axis, as in an embedding."""
    op.ignore("indices_are_sorted")
    numbers, sizes = stablehlo.GatherDimensionNumbers(op.attribute("dimension_numbers")), op.integers("slice_sizes")
    axes = list(numbers.start_index_map)
    if len(axes) != 1 or list(numbers.collapsed_slice_dims) != axes or numbers.operand_batching_dims:
        op.refuse(f"with dimension_numbers = {numbers}; it looks up along one collapsed axis, with no batching")
    [axis] = axes
    if sizes != [*x.shape[:axis], 1, *x.shape[axis + 1 :]]:
        op.refuse(f"with slice_sizes = {sizes} of {x}; it looks up whole slices")
    taken = _take(x, axis, _index(indices.reshape([indices.size]), 0, x.shape[axis] - 1))
    offsets = list(numbers.offset_dims)
    places = [*offsets[:axis], *(place for place in range(len(op.shape)) if place not in offsets), *offsets[axis:]]
    return taken.reshape([op.shape[place] for place in places]).transpose(np.argsort(places).tolist())


def scatter(op: Operation, *operands: Value) -> Value:
    """Sets the slice at one position, as in a key-value cache. A position out of range changes nothing."""
    op.ignore("indices_are_sorted", "unique_indices")
    numbers = stablehlo.ScatterDimensionNumbers(op.attribute("scatter_dimension_numbers"))
    if (body := op.body()) != "1" or operands[0].dtype != op.dtype:
        op.refuse(f"with the body {body}; it only sets elements")
    x, indices, update = operands
    axes, inserted = list(numbers.scattered_dims_to_operand_dims), list(numbers.inserted_window_dims)
    if indices.size != len(axes) or numbers.input_batching_dims or not set(axes) <= set(inserted):
        op.refuse(f"with indices {indices} and {numbers}; it sets one slice, at one position")
    window = iter(update.shape[axis] for axis in numbers.update_window_dims)
    update = update.reshape([1 if axis in inserted else next(window) for axis in range(len(x.shape))])
    starts = {axis: op.graph.scalar(0, INT32) for axis, size in enumerate(x.shape) if update.shape[axis] < size}
    for number, axis in enumerate(axes):
        starts[axis] = _index(indices.reshape([len(axes)]).slice([number], [number + 1], [1]), -1, x.shape[axis])
    return _overwrite(x, update, starts)


def _index(x: Value, low: int, high: int) -> Value:
    limits = np.iinfo(x.dtype)
    return clamp(max(low, limits.min), x, min(high, limits.max)).cast(INT32)


def _along(vector: Value, axis: int, rank: int) -> Value:
    return vector.reshape([vector.size if each == axis else 1 for each in range(rank)])


def _take(x: Value, axis: int, indices: Value) -> Value:
    check(indices.dtype == INT32 and len(indices.shape) == 1, "gather", x, indices)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    table = x.reshape([math.prod(before), x.shape[axis], math.prod(after)])
    if x.dtype == BOOL:
        table = table.cast(np.dtype(np.uint8))
    elif x.kind != "f" and x.dtype.itemsize > 2:  # MPSGraph's gather rounds integers above 2^24.
        table = table.bitcast(np.dtype(np.uint16))
    selector, shape = "gatherWithUpdatesTensor_indicesTensor_axis_batchDimensions_name_", list(table.shape)
    shape[1] = indices.size
    taken = x.graph.call(selector, table, indices, 1, 0, dtype=table.dtype, shape=shape)
    return (taken.cast(BOOL) if x.dtype == BOOL else taken.bitcast(x.dtype)).reshape([*before, indices.size, *after])


def _overwrite(x: Value, update: Value, starts: Mapping[int, Value]) -> Value:
    """By selection, which is exact for every dtype. On an axis with no start, the update is as long as `x`."""
    inside = None
    for axis, start in starts.items():
        offsets, size = x.graph.count_to(x.shape[axis]) - start, update.shape[axis]
        covered = _along((offsets >= 0) & (offsets < size), axis, len(x.shape))
        inside = covered if inside is None else inside & covered
        if size > 1:
            update = _take(update, axis, clamp(0, offsets, size - 1))
    return update if inside is None else inside.choose(update, x)
