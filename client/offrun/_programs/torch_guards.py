"""Puts torch's conditions on the inputs' sizes into the ONNX graph.

Where one fails, the program would take a branch that was never traced, and the exporter removes torch's own checks.
"""

import ast
import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

from .._errors import Unsupported
from .torch_signature import dim_names, dynamic_sizes, input_names, leaf_names

_NO_LIMIT = 2**63 - 1
# As torch writes an input, or one of its sizes: L['batch']['ids'].size()[0].
_SOURCE = re.compile(r"\bL((?:\['[^']*'\]|\[\d+\]|\.(?!size\()\w+)+)(?:\.size\(\)\[(\d+)\])?")
# ONNX's operator for each of Python's, by the name of its class in `ast` or of its function.
_OPERATORS = {
    **{"Add": "Add", "Sub": "Sub", "Mult": "Mul", "Div": "Div", "Pow": "Pow", "USub": "Neg"},
    **{"Eq": "Equal", "Lt": "Less", "LtE": "LessOrEqual", "Gt": "Greater", "GtE": "GreaterOrEqual"},
    **{"And": "And", "Or": "Or", "Not": "Not", "max": "Max", "min": "Min", "abs": "Abs", "round": "Round"},
    **{"math.floor": "Floor", "math.ceil": "Ceil", "torch._sym_sqrt": "Sqrt", "torch.sym_float": "Identity"},
}


def enforce_guards(graph: Any, exported: Any) -> None:
    builder = _Builder(graph)
    for condition, message in (*_ranges(exported), *_guards(exported)):
        try:
            builder.require(condition, message)
        except KeyError, SyntaxError:
            raise Unsupported(f"{message}, which cannot be checked; export it with those sizes fixed") from None


def _ranges(exported: Any) -> Iterator[tuple[str, str]]:
    """Each condition and its message. In a condition, `size(1, 0)` is axis 0 of input 1."""
    inputs, named = input_names(exported), dim_names(exported)
    for index, axis, symbolic in dynamic_sizes(exported):
        expression, size = symbolic.node.expr, f"size({index}, {axis})"
        subject = f"axis {axis} of input {inputs[index]} was exported for sizes of"
        if (bounds := exported.range_constraints.get(expression)) is None:
            continue
        # torch traces as if each size were at least 2, and yet takes 0 and 1. Only a named Dim's 2 is the user's.
        low = int(bounds.lower) if bounds.lower > (0 if str(expression) in named else 2) else 0
        if bounds.upper < _NO_LIMIT:
            yield f"{low} <= {size} and {size} <= {bounds.upper}", f"{subject} {low} to {bounds.upper}"
        elif low:
            yield f"{low} <= {size}", f"{subject} {low} or more"
        offset, multiple = expression.as_coeff_Add()
        if (step := multiple.as_coeff_Mul()[0]) > 1:
            yield f"({size} - {offset}) % {step} == 0", f"{subject} the form {step}*n{f' + {offset}' * (offset != 0)}"


def _guards(exported: Any) -> Iterator[tuple[str, str]]:
    """The same for what the tracer assumed on its way, such as that a size is even."""
    inputs, leaves = input_names(exported), leaf_names(exported)

    def name_of(source: re.Match[str]) -> str:
        first, *rest = ("".join(key) for key in re.findall(r"\['([^']*)'\]|(\w+)", source[1]))
        if first == "flat_args":  # A strict export.
            return leaves[int(rest[0])]
        plain, in_args, in_kwargs = ".".join([first, *rest]), f"{first}_{'.'.join(rest)}", ".".join(rest)
        return next((name for name in (plain, in_args, in_kwargs) if name in inputs), plain)

    def as_condition(source: re.Match[str]) -> str:
        return f"size({inputs.index(name)}, {source[2]})" if (name := name_of(source)) in inputs else "unknown"

    def as_words(source: re.Match[str]) -> str:
        return name_of(source) + f".shape[{source[2]}]" * bool(source[2])

    for code in dict.fromkeys(exported._guards_code):
        if ".stride()" not in code and ".storage_offset()" not in code:  # How an input is stored changes no value.
            yield _SOURCE.sub(as_condition, code), f"the program was exported for {_SOURCE.sub(as_words, code)}"


class _Builder:
    """Turns Python's arithmetic into nodes, in float64, which holds every size exactly."""

    def __init__(self, graph: Any) -> None:
        self._graph, self._numbers = graph, itertools.count()

    def require(self, condition: str, message: str) -> None:
        """ONNX has no assertion, so this indexes out of bounds, in a node whose name is the message."""
        from onnx import TensorProto

        fails = self._node("Not", self._value(ast.parse(condition, mode="eval").body))
        table = self._node("Constant", value_ints=[0])
        self._node("Gather", table, self._node("Cast", fails, to=TensorProto.INT64), name=message)

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        from onnx.helper import make_node

        self._graph.node.append(make_node(operator, inputs, [f"offrun/{next(self._numbers)}"], **attributes))
        return self._graph.node[-1].output[0]  # type: ignore[no-any-return]

    def _value(self, tree: ast.expr) -> str:
        from onnx import TensorProto, helper

        match tree:
            case ast.Constant(int(number) | float(number)):
                return self._node("Constant", value=helper.make_tensor("", TensorProto.DOUBLE, [], [number]))
            case ast.Call(ast.Name("size"), [ast.Constant(int(index)), ast.Constant(axis)]):
                size = self._graph.input[index].name  # With no axis, the input is itself an integer.
                if isinstance(axis, int):
                    size = self._node("Shape", size, start=axis, end=axis + 1)
                return self._node("Cast", size, to=TensorProto.DOUBLE)
            case ast.Call(function, operands):
                name = ast.unparse(function)
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                name, operands = type(operator).__name__, [left, right]
            case ast.BoolOp(operator, operands):
                name = type(operator).__name__
            case ast.UnaryOp(operator, operand):
                name, operands = type(operator).__name__, [operand]
            case _:
                raise KeyError(tree)
        return self._apply(name, *map(self._value, operands))

    def _apply(self, name: str, first: str, *rest: str) -> str:
        node, apply = self._node, self._apply
        match name:
            case "NotEq":
                return node("Not", node("Equal", first, *rest))
            case "FloorDiv":
                return node("Floor", node("Div", first, *rest))
            case "Mod":
                return node("Sub", first, node("Mul", apply("FloorDiv", first, *rest), *rest))
            case "math.trunc":
                return node("Mul", node("Sign", first), node("Floor", node("Abs", first)))
        operator = functools.partial(node, _OPERATORS[name])
        return functools.reduce(operator, rest, first) if rest else operator(first)
