"""The elementwise ops that are more than one call, because MPSGraph lacks them or leaves their edges undefined."""

import math
import operator
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from .graph import BOOL, FLOAT32, INT32, Operand, Value, kind_of
from .operation import Operation, comparison

_COMPARISONS = {
    "EQ": Value.equals,
    "NE": Value.differs,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}


def add(x: Value, y: Value) -> Value:
    return x | y if x.dtype == BOOL else x + y


def multiply(x: Value, y: Value) -> Value:
    if x.dtype.itemsize == 8:
        # MPSGraph turns a product of operands that it finds alike into a square, which has no 64-bit kernel.
        x, y = maximum(x, x), minimum(y, y)
    return x & y if x.dtype == BOOL else x * y


def negate(x: Value) -> Value:
    return ~x + 1 if x.kind == "u" else x.apply("negativeWithTensor_name_")


def maximum(x: Value, y: Operand) -> Value:
    if x.kind == "f":
        return x.apply("maximumWithNaNPropagationWithPrimaryTensor_secondaryTensor_name_", y)
    return x | y if x.dtype == BOOL else x.apply("maximumWithPrimaryTensor_secondaryTensor_name_", y)


def minimum(x: Value, y: Operand) -> Value:
    if x.kind == "f":
        return x.apply("minimumWithNaNPropagationWithPrimaryTensor_secondaryTensor_name_", y)
    return x & y if x.dtype == BOOL else x.apply("minimumWithPrimaryTensor_secondaryTensor_name_", y)


def clamp(low: Operand, x: Value, high: Operand) -> Value:
    return minimum(maximum(x, low), high)


def divide(x: Value, y: Value) -> Value:
    """As in XLA, an integer over zero has every bit set."""
    quotient = x.apply("divisionWithPrimaryTensor_secondaryTensor_name_", _safe_divisor(x, y))
    return quotient if x.kind == "f" else y.equals(0).choose(~x.graph.scalar(0, x.dtype), quotient)


def remainder(x: Value, y: Value) -> Value:
    """It has the sign of `x`. MPSGraph's modulo is reported to floor, so it never sees a negative operand."""
    if x.kind == "f":
        rest = abs(x).apply("moduloWithPrimaryTensor_secondaryTensor_name_", abs(y))
        return (abs(x) < abs(y)).choose(x, (x < 0).choose(negate(rest), rest))
    dtype = x.dtype
    if dtype.itemsize == 1:  # MPSGraph is reported to simplify the formula below wrongly for int8.
        x, y = x.cast(INT32), y.cast(INT32)
    return (x - divide(x, y) * y).cast(dtype)


def _safe_divisor(x: Value, y: Value) -> Value:
    if x.kind == "f":
        return y
    undefined = y.equals(0) if x.kind == "u" else y.equals(0) | (x.equals(np.iinfo(x.dtype).min) & y.equals(-1))
    return undefined.choose(1, y)


def sign(x: Value) -> Value:
    """NaN and -0 are their own signs, but MPSGraph is reported to give +0 for both."""
    signs = x.apply("signWithTensor_name_")
    return (x.is_nan() | x.equals(0)).choose(x, signs) if x.kind == "f" else signs


def round_away_from_zero(x: Value) -> Value:
    """Apple does not say how roundWithTensor breaks ties."""
    whole = x.apply("truncateWithTensor_name_")
    return (abs(x - whole) >= 0.5).choose(whole + x.apply("signWithTensor_name_"), whole)


def rsqrt(x: Value) -> Value:
    """In two calls: the old single op is deprecated, and the new one would keep a package from macOS 14."""
    return x.cast(FLOAT32).apply("squareRootWithTensor_name_").apply("reciprocalWithTensor_name_").cast(x.dtype)


def cbrt(x: Value) -> Value:
    root = abs(x.cast(FLOAT32)).apply("powerWithPrimaryTensor_secondaryTensor_name_", 1 / 3)
    return root.cast(x.dtype) * sign(x)


def expm1(x: Value) -> Value:
    wide = x.cast(FLOAT32)
    series = [1 / math.factorial(power) for power in range(1, 9)]
    return _near_zero(wide, series, wide.apply("exponentWithTensor_name_") - 1).cast(x.dtype)


def log1p(x: Value) -> Value:
    wide = x.cast(FLOAT32)
    series = [-((-1) ** power) / power for power in range(1, 13)]
    return _near_zero(wide, series, (wide + 1).apply("logarithmWithTensor_name_")).cast(x.dtype)


def _near_zero(x: Value, series: Sequence[float], elsewhere: Value) -> Value:
    """Near zero the plain formula loses its digits. `series` are the coefficients of x, x^2 and so on."""
    total = x * series[-1]
    for coefficient in reversed(series[:-1]):
        total = (total + coefficient) * x
    return (abs(x) < 0.25).choose(total, elsewhere)


def _bits(x: Value) -> Value:
    return x.bitcast(np.dtype(f"u{x.dtype.itemsize}"))


def _width(x: Value) -> int:
    return x.dtype.itemsize * 8


def shift_left(x: Value, count: Value) -> Value:
    """MPSGraph takes a count modulo the width, but in StableHLO a large one shifts every bit out."""
    count = _bits(count)
    return (count < _width(x)).choose(_bits(x) << count, 0).bitcast(x.dtype)


def shift_right_logical(x: Value, count: Value) -> Value:
    count = _bits(count)
    return (count < _width(x)).choose(_bits(x) >> count, 0).bitcast(x.dtype)


def shift_right_arithmetic(x: Value, count: Value) -> Value:
    negative = _bits(x) >= 1 << (_width(x) - 1)
    shifted = shift_right_logical(negative.choose(~x, x), count)
    return negative.choose(~shifted, shifted)


def popcnt(x: Value) -> Value:
    return _bits(x).apply("bitwisePopulationCountWithTensor_name_").bitcast(x.dtype)


def count_leading_zeros(x: Value) -> Value:
    smeared = _bits(x)
    for power in range(_width(x).bit_length() - 1):
        smeared |= smeared >> 2**power
    return popcnt(~smeared).bitcast(x.dtype)


def compare(op: Operation, x: Value, y: Value) -> Value:
    if "TOTALORDER" in str(op.attribute("compare_type")):
        op.refuse("with compare_type = TOTALORDER")
    if x.dtype == BOOL:
        x, y = x.cast(INT32), y.cast(INT32)
    return _COMPARISONS[comparison(op.attribute("comparison_direction"))](x, y)  # type: ignore[no-any-return]


def convert(op: Operation, x: Value) -> Value:
    """As in XLA, a float saturates at an integer type's limits, and NaN becomes 0."""
    if op.dtype == BOOL and x.dtype != BOOL:
        return x.differs(0)
    if x.kind != "f" or kind_of(op.dtype) == "f":
        return x.cast(op.dtype)
    x, limits = x.cast(FLOAT32), np.iinfo(op.dtype)
    low, high = x <= float(limits.min), x >= float(limits.max)
    inside = (low | high | x.is_nan()).choose(0, x).cast(op.dtype)
    return low.choose(limits.min, high.choose(limits.max, inside))


def bitcast_convert(op: Operation, x: Value) -> Value:
    return x.bitcast(op.dtype).reshape(op.shape)


def reduce_precision(op: Operation, x: Value) -> Value:
    own, bits = ml_dtypes.finfo(x.dtype), _bits(x)
    exponent_bits, dropped = int(op.attribute("exponent_bits")), own.nmant - int(op.attribute("mantissa_bits"))
    if dropped > 0:  # To the nearest, with ties to even.
        bits = (bits + ((bits >> dropped) & 1) + (2 ** (dropped - 1) - 1)) >> dropped << dropped
    if exponent_bits < own.nexp:
        bias, reach = 2 ** (own.nexp - 1) - 1, 2 ** (exponent_bits - 1) - 1
        infinity = (2**own.nexp - 1) << own.nmant
        exponent, zero = (bits & infinity) >> own.nmant, bits & (1 << (own.bits - 1))
        bits = (exponent > bias + reach).choose(zero | infinity, (exponent <= bias - reach).choose(zero, bits))
    return x.is_nan().choose(x, bits.bitcast(x.dtype))
