"""MPSGraph's ops in NumPy, by the meaning in Apple's headers. A `ValueError` is a failed assertion.

Where the headers promise nothing, or other projects report a fault, the result is unhelpful on purpose.
"""

import ml_dtypes
import numpy as np
from _bridge import enum
from numpy.lib.stride_tricks import sliding_window_view

DTYPES = {
    enum(f"MPSDataType{name}"): np.dtype(ml_dtypes.bfloat16 if name == "BFloat16" else name.lower())
    for name in [
        *("Bool", "BFloat16", "Float16", "Float32"),
        *(f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)),
    ]
}
UNDEFINED = 77


def need(holds, reason):
    if not holds:
        raise ValueError(reason)


def kind(x):
    return x.dtype.kind if x.dtype.kind in "biu" else "f"


def widened(x):
    return x.astype(np.float32, copy=False) if kind(x) == "f" else x


def alike(kinds, *operands):
    dtypes = [each.dtype.name for each in operands]
    need(len(set(dtypes)) == 1 and kind(operands[0]) in kinds, f"operands of {dtypes}")


def elementwise(kinds, function, dtype=None):
    def compute(*operands):
        alike(kinds, *operands)
        return function(*map(widened, operands)).astype(dtype or operands[0].dtype, copy=False)

    return compute


def modulo(x, y):
    """Some projects report the divisor's sign and others the dividend's."""
    return np.where((x < 0) | (y < 0), UNDEFINED, np.fmod(x, y))


def division(x, y):
    if kind(x) == "f":
        return x / y
    undefined = (y == 0) | ((x == np.iinfo(x.dtype).min) & (y == -1))
    return np.where(undefined, UNDEFINED, (x - np.fmod(x, y)) // y)


def multiplication(x, y):
    need(x is not y or x.itemsize < 8, "a kernel that squares 64-bit integers")
    return x * y


def sign(x):
    return np.where(x > 0, 1, np.where(x < 0, -1, np.where(x == 0, 0, UNDEFINED)))


def select(predicate, if_true, if_false):
    alike("b", predicate)
    alike("biuf", if_true, if_false)
    return np.where(predicate, if_true, if_false)


def cast(x, data_type):
    dtype, x = DTYPES[data_type], widened(x)
    if kind(x) == "f" and dtype.kind in "iu":
        whole = np.trunc(x.astype(np.float64))
        x = np.where((whole >= np.iinfo(dtype).min) & (whole < np.iinfo(dtype).max + 1), whole, UNDEFINED)
    return x.astype(dtype)


def reinterpret(x, data_type):
    need(x.ndim, "reinterpretCast at rank 0")
    return np.ascontiguousarray(x).view(DTYPES[data_type])


def constant(data, shape, data_type):
    return np.frombuffer(data, DTYPES[data_type]).reshape(shape)


def coordinates(axis, shape):
    return np.indices(shape, np.int32)[axis]


def strided_slice(x, starts, ends, strides):
    need(len(starts) == len(ends) == len(strides) == x.ndim, "one bound for each axis")
    return x[tuple(map(slice, starts, ends, strides, strict=True))]


def gather(updates, indices, axis, batch_dimensions):
    need(indices.dtype == np.int32 and not batch_dimensions, "int32 indices, and no batch dimensions")
    need(((indices >= 0) & (indices < updates.shape[axis])).all(), "indices in range")
    taken = np.take(updates, indices, axis)
    return taken.astype(np.float32).astype(taken.dtype) if kind(taken) in "iu" else taken


def reduction(kinds, ufunc):
    def compute(x, axis):
        alike(kinds, x)
        wide = widened(x)
        return ufunc.reduce(wide, axis, wide.dtype, keepdims=True).astype(x.dtype)

    return compute


def matrix_product(x, y):
    alike("f", x, y)
    need(min(x.ndim, y.ndim) >= 2, "matrices")
    return (widened(x) @ widened(y)).astype(x.dtype)


def windows(x, height, width, settings, padding_value):
    """[N, C, rows, columns, height, width]"""
    need(x.ndim == 4 and settings["dataLayout"] == enum("MPSGraphTensorNamedDataLayoutNCHW"), "an NCHW source")
    need(settings["paddingStyle"] == enum("MPSGraphPaddingStyleExplicit"), "explicit padding")
    pads = [(settings["paddingTop"], settings["paddingBottom"]), (settings["paddingLeft"], settings["paddingRight"])]
    padded = np.pad(widened(x), [(0, 0), (0, 0), *pads], constant_values=padding_value)
    down, across = settings["dilationRateInY"], settings["dilationRateInX"]
    every = sliding_window_view(padded, ((height - 1) * down + 1, (width - 1) * across + 1), (2, 3))
    return every[:, :, :: settings["strideInY"], :: settings["strideInX"], ::down, ::across]


def convolution(x, weights, settings):
    alike("f", x, weights)
    need(weights.ndim == 4 and settings["weightsLayout"] == enum("MPSGraphTensorNamedDataLayoutOIHW"), "OIHW weights")
    need(x.shape[1] == weights.shape[1] and settings["groups"] == 1, "as many channels as the weights, in one group")
    patches = windows(x, *weights.shape[2:], settings, 0)
    return np.einsum("nchwyx,ocyx->nohw", patches, widened(weights), optimize=True).astype(x.dtype)


def max_pooling(x, settings):
    alike("f", x)
    patches = windows(x, settings["kernelHeight"], settings["kernelWidth"], settings, -np.inf)
    return np.fmax.reduce(patches, (4, 5)).astype(x.dtype)


_UNARY = {
    "absolute": ("if", np.abs),
    "bitwiseNOT": ("iu", np.invert),
    "bitwisePopulationCount": ("u", np.bitwise_count),
    "ceil": ("f", np.ceil),
    "cos": ("f", np.cos),
    "exponent": ("f", np.exp),
    "floor": ("f", np.floor),
    "identity": ("biuf", np.copy),
    "isFinite": ("f", np.isfinite, bool),
    "isNaN": ("f", np.isnan, bool),
    "logarithm": ("f", np.log),
    "negative": ("if", np.negative),
    "not": ("b", np.logical_not),
    "reciprocal": ("f", np.reciprocal),
    "rint": ("f", np.rint),
    "sigmoid": ("f", lambda x: 1 / (1 + np.exp(-x))),
    "sign": ("if", sign),
    "sin": ("f", np.sin),
    "squareRoot": ("f", np.sqrt),
    "tan": ("f", np.tan),
    "tanh": ("f", np.tanh),
    "truncate": ("f", np.trunc),
}
_BINARY = {
    "addition": ("iuf", np.add),
    "atan2": ("f", np.arctan2),
    "bitwiseAND": ("iu", np.bitwise_and),
    "bitwiseLeftShift": ("iu", lambda x, count: x << count % (8 * x.itemsize)),
    "bitwiseOR": ("iu", np.bitwise_or),
    "bitwiseRightShift": ("u", lambda x, count: x >> count % (8 * x.itemsize)),
    "bitwiseXOR": ("iu", np.bitwise_xor),
    "division": ("iuf", division),
    "equal": ("iuf", np.equal, bool),
    "greaterThan": ("iuf", np.greater, bool),
    "greaterThanOrEqualTo": ("iuf", np.greater_equal, bool),
    "lessThan": ("iuf", np.less, bool),
    "lessThanOrEqualTo": ("iuf", np.less_equal, bool),
    "logicalAND": ("b", np.logical_and),
    "logicalOR": ("b", np.logical_or),
    "logicalXOR": ("b", np.logical_xor),
    "maximum": ("iuf", np.fmax),
    "maximumWithNaNPropagation": ("f", np.maximum),
    "minimum": ("iuf", np.fmin),
    "minimumWithNaNPropagation": ("f", np.minimum),
    "modulo": ("f", modulo),
    "multiplication": ("iuf", multiplication),
    "notEqual": ("iuf", np.not_equal, bool),
    "power": ("f", np.power),
    "subtraction": ("iuf", np.subtract),
}
OPS = {
    **{f"{name}WithTensor_name_": elementwise(*how) for name, how in _UNARY.items()},
    **{f"{name}WithPrimaryTensor_secondaryTensor_name_": elementwise(*how) for name, how in _BINARY.items()},
    "broadcastTensor_toShape_name_": np.broadcast_to,
    "castTensor_toType_name_": cast,
    "constantWithData_shape_dataType_": constant,
    "convolution2DWithSourceTensor_weightsTensor_descriptor_name_": convolution,
    "coordinateAlongAxis_withShape_name_": coordinates,
    "gatherWithUpdatesTensor_indicesTensor_axis_batchDimensions_name_": gather,
    "matrixMultiplicationWithPrimaryTensor_secondaryTensor_name_": matrix_product,
    "maxPooling2DWithSourceTensor_descriptor_name_": max_pooling,
    "reductionMaximumPropagateNaNWithTensor_axis_name_": reduction("f", np.maximum),
    "reductionMaximumWithTensor_axis_name_": reduction("if", np.fmax),
    "reductionMinimumWithTensor_axis_name_": reduction("if", np.fmin),
    "reductionSumWithTensor_axis_name_": reduction("if", np.add),
    "reinterpretCastTensor_toType_name_": reinterpret,
    "reshapeTensor_withShape_name_": np.reshape,
    "selectWithPredicateTensor_truePredicateTensor_falsePredicateTensor_name_": select,
    "sliceTensor_starts_ends_strides_name_": strided_slice,
    "transposeTensor_permutation_name_": np.transpose,
}
