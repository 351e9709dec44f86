"""One StableHLO op, as a lowering rule sees it."""

import re
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from offrun import Unsupported
from offrun._dtypes import Array, DType, Shape

from ...programs.stablehlo import spec_of
from .graph import Graph, Value
from .plan import check_type

_MAX_BODY_OPS = 16


class Operation:
    """It notes which attributes a rule reads, so that any other is refused and none is dropped in silence."""

    def __init__(self, op: Any, graph: Graph) -> None:
        self.name: str = op.name
        self.graph = graph
        self._op = op
        # A name with a dot is a dialect's note, such as a sharding, and does not change what the op computes.
        self._unread = {name: op.attributes[name] for name in op.attributes if "." not in name}
        self.results = [self._type_of(result) for result in op.results]

    @property
    def dtype(self) -> DType:
        return self.results[0][0]

    @property
    def shape(self) -> Shape:
        return self.results[0][1]

    def refuse(self, what: str) -> NoReturn:
        raise Unsupported(f"runtime 'mpsgraph' does not take {self.name} {what}")

    def require_kinds(self, kinds: str, *operands: Value) -> None:
        for operand in operands:
            if operand.kind not in kinds:
                self.refuse(f"on {operand.dtype.name}")

    def attribute(self, name: str) -> Any:
        """None if the op does not have it."""
        return self._unread.pop(name, None)

    def integers(self, name: str, default: list[int] | None = None) -> list[int]:
        found = self.attribute(name)
        return (default or []) if found is None else list(found)

    def padding(self, axes: int) -> list[list[int]]:
        found = self.attribute("padding")
        return [[0, 0]] * axes if found is None else np.array(found).tolist()

    def only(self, name: str, allowed: int) -> None:
        """Refuse the attribute unless it, or each of its elements, is `allowed`."""
        found = self.attribute(name)
        values = [] if found is None else [int(found)] if isinstance(found, ir.IntegerAttr) else list(found)
        if any(value != allowed for value in values):
            self.refuse(f"with {name} = {values}")

    def ignore(self, *names: str) -> None:
        for name in names:
            self.attribute(name)

    def refuse_unread_attributes(self) -> None:
        for name, value in self._unread.items():
            self.refuse(f"with {name} = {str(value)[:200]}")

    def constant(self) -> Array:
        """The `value` attribute: a scalar if all its elements are alike."""
        value = self.attribute("value")
        if not isinstance(value, ir.DenseElementsAttr):
            self.refuse("with a value that is not a dense<...> literal")
        if value.is_splat:
            scalar = ir.RankedTensorType.get([], value.type.element_type)
            value = ir.DenseElementsAttr.get_splat(scalar, value.get_splat_value())
        array = _bfloat16s(str(value), self.dtype) if self.dtype.name == "bfloat16" else np.array(value)
        return array.reshape(value.type.shape)

    def body(self) -> str:
        """What the op's region returns, written like "add(0, 1)", where a number is one of the region's arguments."""
        block = self._op.regions[0].blocks[0]
        if len(block.operations) > _MAX_BODY_OPS:
            self.refuse(f"with a body of more than {_MAX_BODY_OPS} ops")
        terms = {argument: str(number) for number, argument in enumerate(block.arguments)}
        for op in block.operations:
            name = op.operation.name.removeprefix("stablehlo.")
            if name == "compare":
                name = comparison(op.attributes["comparison_direction"])
                name += " in total order" * ("TOTALORDER" in str(dict(op.attributes).get("compare_type")))
            operands = ", ".join(terms.get(operand, "?") for operand in op.operands)[:1000]
            terms.update((result, f"{name}({operands})") for result in op.results)
        return operands

    def _type_of(self, result: Any) -> tuple[DType, Shape]:
        what = f"the result of {self.name}"
        spec = spec_of("", result.type, what)
        if spec.dtype is None or spec.nbytes is None:
            self.refuse("with a shape that depends on values")
        shape = tuple(map(int, spec.shape))
        check_type(spec.dtype, shape, what)
        return spec.dtype, shape


Rule = Callable[..., Value | list[Value]]


def comparison(direction: Any) -> str:
    return str(stablehlo.ComparisonDirectionAttr(direction).value)


def _bfloat16s(text: str, dtype: DType) -> Array:
    """MLIR's bindings give these only as text: one hex string, or a list in which NaN and infinity are hex."""
    literal = text[len("dense<") : text.index(">")]
    if literal.startswith('"0x'):
        return np.frombuffer(bytes.fromhex(literal[3:-1]), dtype)
    bits = [
        int(word, 16) if word.startswith("0x") else np.array(float(word), dtype).view(np.uint16)
        for word in re.findall(r"[^\s,\[\]]+", literal)
    ]
    return np.array(bits, np.uint16).view(dtype)
