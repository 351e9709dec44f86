"""The ops that combine elements. Operands are folded to three or four axes, which is what MPSGraph's kernels have."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxlib.mlir.dialects import stablehlo

from .elementwise import maximum
from .graph import FLOAT32, INT32, Value, check
from .operation import Operation

_SUMS, _MAXIMA = ("add(0, 1)", "add(1, 0)"), ("maximum(0, 1)", "maximum(1, 0)")
# As JAX writes it: the greatest wins, a NaN beats any number, and of equals the first wins.
_ARGMAX = "select(or(GT(0, 2), NE(0, 0)), 0, 2), select(or(or(GT(0, 2), NE(0, 0)), and(EQ(0, 2), LT(1, 3))), 1, 3)"
# PyTorch keeps convolutions past these sizes from MPSGraph, whose results are then reported to be wrong.
_MAX_CHANNELS = _MAX_SIDE = 2**16  # Before macOS 15.1.
_MAX_BATCH, _MAX_KERNEL_SIDE = 2**16 - 1, 255
# On an M1 or M2, a longer sum reads past its operands, if the product has this many rows and columns.
_MAX_TERMS, _TILED_FROM = 2**15 - 2, 16

_EXPLICIT = {"enum": "MPSGraphPaddingStyleExplicit"}
_NCHW, _OIHW = {"enum": "MPSGraphTensorNamedDataLayoutNCHW"}, {"enum": "MPSGraphTensorNamedDataLayoutOIHW"}


def dot_general(op: Operation, x: Value, y: Value) -> Value:
    op.ignore("precision_config")  # The most that it can ask for is what is always done.
    x, y = _in_one_float_type(op, x, y)
    numbers = stablehlo.DotDimensionNumbers(op.attribute("dot_dimension_numbers"))
    x_batch, x_summed = numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions
    y_batch, y_summed = numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions
    x = _grouped(x, x_batch, _other_axes(x, [*x_batch, *x_summed]), x_summed)
    y = _grouped(y, y_batch, y_summed, _other_axes(y, [*y_batch, *y_summed]))
    check((x.shape[0], x.shape[2]) == y.shape[:2], "multiply matrices", x, y)
    if x.shape[2] > _MAX_TERMS and min(x.shape[1], y.shape[2]) >= _TILED_FROM:
        op.refuse(f"that sums {x.shape[2]} terms; some Macs get more than {_MAX_TERMS} wrong, so split the sum")
    selector = "matrixMultiplicationWithPrimaryTensor_secondaryTensor_name_"
    product = op.graph.call(selector, x, y, dtype=x.dtype, shape=[*x.shape[:2], y.shape[2]])
    return product.reshape(op.shape).cast(op.dtype)


def convolution(op: Operation, x: Value, kernel: Value) -> Value:
    if len(x.shape) != 4:
        op.refuse(f"over {len(x.shape) - 2} spatial axes; it takes 2")
    op.ignore("precision_config")
    for name in ("lhs_dilation", "rhs_dilation", "feature_group_count", "batch_group_count"):
        op.only(name, 1)
    op.only("window_reversal", False)
    x, kernel = _in_one_float_type(op, x, kernel)
    axes = stablehlo.ConvDimensionNumbers(op.attribute("dimension_numbers"))
    x = x.transpose([axes.input_batch_dimension, axes.input_feature_dimension, *axes.input_spatial_dimensions])
    kernel = kernel.transpose(
        [axes.kernel_output_feature_dimension, axes.kernel_input_feature_dimension, *axes.kernel_spatial_dimensions]
    )
    if max(kernel.shape[:2]) > _MAX_CHANNELS:
        op.refuse(f"with more than {_MAX_CHANNELS} channels")
    if x.shape[0] > _MAX_BATCH:
        op.refuse(f"with a batch of more than {_MAX_BATCH}")
    if max(kernel.shape[2:]) > _MAX_KERNEL_SIDE:
        op.refuse(f"with a kernel of {list(kernel.shape[2:])}; it takes up to {_MAX_KERNEL_SIDE} a side")
    check(x.shape[1] == kernel.shape[1], "convolve", x, kernel)
    strides, padding = op.integers("window_strides", [1, 1]), op.padding(2)
    shape = [x.shape[0], kernel.shape[0], *_window_counts(op, x, kernel.shape[2:], strides, padding)]
    if max(shape[2:]) > _MAX_SIDE:
        op.refuse(f"with a result of more than {_MAX_SIDE} rows or columns")
    descriptor = _descriptor(
        "MPSGraphConvolution2DOpDescriptor",
        "descriptorWithStrideInX_strideInY_dilationRateInX_dilationRateInY_groups_paddingLeft_paddingRight_paddingTop_paddingBottom_paddingStyle_dataLayout_weightsLayout_",
        [strides[1], strides[0], 1, 1, 1, *padding[1], *padding[0], _EXPLICIT, _NCHW, _OIHW],
    )
    selector = "convolution2DWithSourceTensor_weightsTensor_descriptor_name_"
    result = op.graph.call(selector, x, kernel, descriptor, dtype=x.dtype, shape=shape)
    places = [axes.output_batch_dimension, axes.output_feature_dimension, *axes.output_spatial_dimensions]
    return result.transpose(np.argsort(places).tolist()).cast(op.dtype)


def reduce_window(op: Operation, *operands: Value) -> Value:
    """Max pooling over two of four axes."""
    if (body := op.body()) not in _MAXIMA:
        op.refuse(f"with the body {body}; it takes only a maximum")
    x, initial = operands
    op.require_kinds("f", x)
    op.only("base_dilations", 1)
    op.only("window_dilations", 1)
    rank = len(x.shape)
    window, strides = op.integers("window_dimensions"), op.integers("window_strides", [1] * rank)
    padding = op.padding(rank)
    pooled = [(window[axis], strides[axis], padding[axis]) != (1, 1, [0, 0]) for axis in range(rank)]
    if rank != 4 or sum(pooled) > 2 or initial.fill != -math.inf:
        op.refuse(f"with window_dimensions = {window}; it pools over two of four axes, starting from -inf")
    order = sorted(range(rank), key=pooled.__getitem__)
    x = x.cast(op.dtype).transpose(order)
    window, strides = [window[axis] for axis in order[2:]], [strides[axis] for axis in order[2:]]
    padding = [padding[axis] for axis in order[2:]]
    if any(max(ends) >= size for ends, size in zip(padding, window, strict=True)):
        op.refuse(f"with padding = {padding}, which fills a whole window")
    shape = [*x.shape[:2], *_window_counts(op, x, window, strides, padding)]
    descriptor = _descriptor(
        "MPSGraphPooling2DOpDescriptor",
        "descriptorWithKernelWidth_kernelHeight_strideInX_strideInY_dilationRateInX_dilationRateInY_paddingLeft_paddingRight_paddingTop_paddingBottom_paddingStyle_dataLayout_",
        [window[1], window[0], strides[1], strides[0], 1, 1, *padding[1], *padding[0], _EXPLICIT, _NCHW],
    )
    # Apple does not promise that pooling keeps a NaN, so NaNs are pooled apart.
    greatest, has_nan = (
        op.graph.call("maxPooling2DWithSourceTensor_descriptor_name_", each, descriptor, dtype=x.dtype, shape=shape)
        for each in (x, x.is_nan().cast(x.dtype))
    )
    return (has_nan > 0).choose(math.nan, greatest).transpose(np.argsort(order).tolist())


def reduce(op: Operation, *operands: Value) -> Value | list[Value]:
    body, axes = op.body(), sorted(op.integers("dimensions"))
    if body not in (*_SUMS, *_MAXIMA, _ARGMAX):
        op.refuse(f"with the body {body}; it takes a sum, a maximum or JAX's argmax")
    if body == _ARGMAX:
        return _argmax(op, axes, *operands)
    x, initial = (operand.cast(op.dtype) for operand in operands)
    if x.kind != "f" and x.dtype != INT32:
        op.refuse(f"on {x.dtype.name}")
    if body in _MAXIMA:
        return maximum(_greatest(_around(x, axes)).reshape(op.shape), initial)
    wide = _around(x, axes).cast(FLOAT32 if x.kind == "f" else INT32)
    return _reduced("reductionSumWithTensor_axis_name_", wide).cast(x.dtype).reshape(op.shape) + initial


def _argmax(op: Operation, axes: list[int], x: Value, places: Value, initial: Value, first: Value) -> list[Value]:
    """Not by reductionArgMaximum, since Apple does not say which of equals it takes, or what a NaN does."""
    if x.kind != "f":
        op.refuse(f"as an argmax of {x.dtype.name}; it takes floats")
    usual = (x.dtype, places.dtype) == tuple(dtype for dtype, _ in op.results)
    if places.kind == "f" or places.dtype.itemsize < 4:
        op.refuse(f"as an argmax with indices of {places.dtype.name}")
    if [places.counts_along] != axes or (initial.fill, first.fill) != (-math.inf, 0) or not usual:
        op.refuse("as an argmax whose indices are not an iota, or that does not start from -inf and 0")
    x = _around(x, axes)
    greatest, size = _greatest(x), x.shape[1]
    candidates = (x.equals(greatest) | x.is_nan()).choose(op.graph.count_to(size).reshape([size, 1]), size)
    place = _reduced("reductionMinimumWithTensor_axis_name_", candidates)
    return [greatest.reshape(op.shape), place.cast(places.dtype).reshape(op.shape)]


def _greatest(x: Value) -> Value:
    if x.kind == "f":
        return _reduced("reductionMaximumPropagateNaNWithTensor_axis_name_", x)
    return _reduced("reductionMaximumWithTensor_axis_name_", x)


def _reduced(selector: str, x: Value) -> Value:
    check(len(x.shape) == 3, "reduce the middle axis", x)
    return x.graph.call(selector, x, 1, dtype=x.dtype, shape=[x.shape[0], 1, x.shape[2]])


def _around(x: Value, axes: Sequence[int]) -> Value:
    """Three axes, with `axes` in the middle one."""
    others, first = _other_axes(x, axes), min(axes, default=0)
    return _grouped(x, others[:first], axes, others[first:])


def _grouped(x: Value, *groups: Sequence[int]) -> Value:
    """One axis for each group of axes."""
    ordered = x.transpose([axis for group in groups for axis in group])
    return ordered.reshape([math.prod(x.shape[axis] for axis in group) for group in groups])


def _other_axes(x: Value, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(len(x.shape)) if axis not in axes]


def _in_one_float_type(op: Operation, x: Value, y: Value) -> tuple[Value, Value]:
    op.require_kinds("f", x, y)
    if op.dtype.kind in "biu":
        op.refuse(f"with a result of {op.dtype.name}")
    return (x, y) if x.dtype == y.dtype == op.dtype else (x.cast(FLOAT32), y.cast(FLOAT32))


def _window_counts(
    op: Operation, x: Value, window: Sequence[int], strides: Sequence[int], padding: list[list[int]]
) -> list[int]:
    if any(min(ends) < 0 for ends in padding):
        op.refuse(f"with padding = {padding}, which is negative")
    room = [size + sum(ends) - length for size, ends, length in zip(x.shape[2:], padding, window, strict=True)]
    check(min(room) >= 0 and min(strides) > 0, f"slide a window of {list(window)} by {list(strides)}", x)
    return [spare // stride + 1 for spare, stride in zip(room, strides, strict=True)]


def _descriptor(class_name: str, selector: str, arguments: list[Any]) -> dict[str, Any]:
    return {"descriptor": [class_name, selector, arguments]}
