"""The table of StableHLO ops. A rule takes the `Operation` and its operands, and returns its results."""

import operator
from collections.abc import Callable

from . import elementwise, indexing, reducing
from .graph import BOOL, Value
from .operation import Operation, Rule

# NumPy's letters for kinds of dtype.
FLOATS, SIGNED, INTEGERS, NUMBERS, BITS, ANY = "f", "if", "iu", "iuf", "biu", "biuf"


def _each(kinds: str, how: str | Callable[..., Value]) -> Rule:
    """An elementwise op on these kinds of dtype: one selector, or a function of the operands."""

    def rule(op: Operation, first: Value, *others: Value) -> Value:
        op.require_kinds(kinds, first, *others)
        return first.apply(how, *others) if isinstance(how, str) else how(first, *others)

    return rule


RULES: dict[str, Rule] = {
    "stablehlo.abs": _each(SIGNED, abs),
    "stablehlo.add": _each(ANY, elementwise.add),
    "stablehlo.and": _each(BITS, operator.and_),
    "stablehlo.atan2": _each(FLOATS, "atan2WithPrimaryTensor_secondaryTensor_name_"),
    "stablehlo.bitcast_convert": elementwise.bitcast_convert,
    "stablehlo.cbrt": _each(FLOATS, elementwise.cbrt),
    "stablehlo.ceil": _each(FLOATS, "ceilWithTensor_name_"),
    "stablehlo.clamp": _each(ANY, elementwise.clamp),
    "stablehlo.compare": elementwise.compare,
    "stablehlo.convert": elementwise.convert,
    "stablehlo.cosine": _each(FLOATS, "cosWithTensor_name_"),
    "stablehlo.count_leading_zeros": _each(INTEGERS, elementwise.count_leading_zeros),
    "stablehlo.divide": _each(NUMBERS, elementwise.divide),
    "stablehlo.exponential": _each(FLOATS, "exponentWithTensor_name_"),
    "stablehlo.exponential_minus_one": _each(FLOATS, elementwise.expm1),
    "stablehlo.floor": _each(FLOATS, "floorWithTensor_name_"),
    "stablehlo.is_finite": _each(FLOATS, lambda x: x.apply("isFiniteWithTensor_name_", dtype=BOOL)),
    "stablehlo.log": _each(FLOATS, "logarithmWithTensor_name_"),
    "stablehlo.log_plus_one": _each(FLOATS, elementwise.log1p),
    "stablehlo.logistic": _each(FLOATS, "sigmoidWithTensor_name_"),
    "stablehlo.maximum": _each(ANY, elementwise.maximum),
    "stablehlo.minimum": _each(ANY, elementwise.minimum),
    "stablehlo.multiply": _each(ANY, elementwise.multiply),
    "stablehlo.negate": _each(NUMBERS, elementwise.negate),
    "stablehlo.not": _each(BITS, operator.invert),
    "stablehlo.or": _each(BITS, operator.or_),
    "stablehlo.popcnt": _each(INTEGERS, elementwise.popcnt),
    "stablehlo.power": _each(FLOATS, "powerWithPrimaryTensor_secondaryTensor_name_"),
    "stablehlo.reduce_precision": elementwise.reduce_precision,
    "stablehlo.remainder": _each(NUMBERS, elementwise.remainder),
    "stablehlo.round_nearest_afz": _each(FLOATS, elementwise.round_away_from_zero),
    "stablehlo.round_nearest_even": _each(FLOATS, "rintWithTensor_name_"),
    "stablehlo.rsqrt": _each(FLOATS, elementwise.rsqrt),
    "stablehlo.select": _each(ANY, Value.choose),
    "stablehlo.shift_left": _each(INTEGERS, elementwise.shift_left),
    "stablehlo.shift_right_arithmetic": _each(INTEGERS, elementwise.shift_right_arithmetic),
    "stablehlo.shift_right_logical": _each(INTEGERS, elementwise.shift_right_logical),
    "stablehlo.sign": _each(SIGNED, elementwise.sign),
    "stablehlo.sine": _each(FLOATS, "sinWithTensor_name_"),
    "stablehlo.sqrt": _each(FLOATS, "squareRootWithTensor_name_"),
    "stablehlo.subtract": _each(NUMBERS, operator.sub),
    "stablehlo.tan": _each(FLOATS, "tanWithTensor_name_"),
    "stablehlo.tanh": _each(FLOATS, "tanhWithTensor_name_"),
    "stablehlo.xor": _each(BITS, operator.xor),
    # What MiniLM, ResNet-18 and a decode step need.
    "stablehlo.broadcast_in_dim": indexing.broadcast_in_dim,
    "stablehlo.constant": indexing.constant,
    "stablehlo.convolution": reducing.convolution,
    "stablehlo.dot_general": reducing.dot_general,
    "stablehlo.dynamic_slice": indexing.dynamic_slice,
    "stablehlo.dynamic_update_slice": indexing.dynamic_update_slice,
    "stablehlo.gather": indexing.gather,
    "stablehlo.iota": indexing.iota,
    "stablehlo.reduce": reducing.reduce,
    "stablehlo.reduce_window": reducing.reduce_window,
    "stablehlo.reshape": lambda op, x: x.reshape(op.shape),
    "stablehlo.scatter": indexing.scatter,
    "stablehlo.slice": indexing.static_slice,
    "stablehlo.transpose": lambda op, x: x.transpose(op.integers("permutation")),
}
