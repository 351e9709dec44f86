"""Records calls on an MPSGraph. A bad shape would abort the process, so each call's operands are checked here."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from offrun import CompileError, Unsupported
from offrun._dtypes import Array, DType, Shape, format_type

from .plan import DATA_TYPES, Step, check_type, sizes_of

BOOL, INT32, FLOAT32 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.float32)

type Operand = Value | float


def check(holds: object, what: str, *operands: Value) -> None:
    if not holds:
        raise CompileError(f"MPSGraph cannot {what}, given {', '.join(map(str, operands))}")


def kind_of(dtype: DType) -> str:
    """NumPy's letter, with "f" for bfloat16 too."""
    return dtype.kind if dtype.kind in "biu" else "f"


class Graph:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.files: dict[str, Array] = {}
        self._numbers = itertools.count()
        self._scalars: dict[tuple[DType, bytes], Value] = {}

    def tensor(self, dtype: DType, shape: Sequence[int]) -> Value:
        """The next tensor: an input before the first step, and after that a step's result."""
        check_type(dtype, tuple(shape), "a tensor")
        return Value(self, next(self._numbers), dtype, tuple(shape))

    def record(self, selector: str, arguments: list[Any], types: Sequence[tuple[DType, Shape]]) -> list[Value]:
        results = [self.tensor(dtype, shape) for dtype, shape in types]
        self.steps.append(Step(selector, _encoded(arguments), [(r.dtype.name, sizes_of(r.shape)) for r in results]))
        return results

    def call(self, selector: str, *arguments: Any, dtype: DType, shape: Sequence[int]) -> Value:
        """For a selector that ends with `name:`, which is left nil."""
        return self.record(selector, [*arguments, None], [(dtype, tuple(shape))])[0]

    def constant(self, array: Array) -> Value:
        check_type(array.dtype, array.shape, "a constant")
        name = str(len(self.files))
        self.files[name] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        arguments = [{"data": name}, sizes_of(array.shape), array.dtype]
        [value] = self.record("constantWithData_shape_dataType_", arguments, [(array.dtype, array.shape)])
        return value if array.ndim else dataclasses.replace(value, fill=array.item())

    def scalar(self, number: Any, dtype: DType) -> Value:
        """As data, since constantWithScalar takes a double, which cannot hold every int64."""
        array = np.array(number, dtype)
        key = dtype, array.tobytes()
        if key not in self._scalars:
            self._scalars[key] = self.constant(array)
        return self._scalars[key]

    def count_to(self, size: int) -> Value:
        return self.call("coordinateAlongAxis_withShape_name_", 0, [size], dtype=INT32, shape=[size])


def _encoded(argument: Any) -> Any:
    if isinstance(argument, Value):
        return {"tensor": argument.number}
    if isinstance(argument, np.dtype):
        return {"enum": DATA_TYPES[argument.name]}
    return list(map(_encoded, argument)) if isinstance(argument, list | tuple) else argument


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """A tensor in the graph. Operators are MPSGraph's own, and a Python number takes the other operand's dtype.

    `fill` is every element's value, if that is known. `counts_along` is an iota's axis.
    """

    graph: Graph
    number: int
    dtype: DType
    shape: Shape
    fill: float | None = None
    counts_along: int | None = None

    def __str__(self) -> str:
        return format_type(self.dtype, self.shape)

    @property
    def kind(self) -> str:
        return kind_of(self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def apply(self, selector: str, *others: Operand, dtype: DType | None = None) -> Value:
        """An elementwise op on operands of one dtype."""
        operands = [self, *map(self._like, others)]
        check(all(each.dtype == self.dtype for each in operands), f"mix dtypes in {selector}", *operands)
        return self.graph.call(
            selector, *operands, dtype=self.dtype if dtype is None else dtype, shape=_common(operands)
        )

    def choose(self, if_true: Operand, if_false: Operand) -> Value:
        """One of the two must be a tensor."""
        model = next(each for each in (if_true, if_false) if isinstance(each, Value))
        operands = [self, model._like(if_true), model._like(if_false)]
        check(self.dtype == BOOL and operands[1].dtype == operands[2].dtype, "select", *operands)
        selector = "selectWithPredicateTensor_truePredicateTensor_falsePredicateTensor_name_"
        return self.graph.call(selector, *operands, dtype=model.dtype, shape=_common(operands))

    def cast(self, dtype: DType) -> Value:
        if dtype == self.dtype:
            return self
        return self.graph.call("castTensor_toType_name_", self, dtype, dtype=dtype, shape=self.shape)

    def bitcast(self, dtype: DType) -> Value:
        """With another width, the last axis grows or shrinks."""
        if dtype == self.dtype:
            return self
        if BOOL in (dtype, self.dtype):
            raise Unsupported("runtime 'mpsgraph' cannot reinterpret the bits of bool")
        last, spare = divmod(sizes_of(self.shape)[-1] * self.dtype.itemsize, dtype.itemsize)
        check(not spare, f"reinterpret as {dtype}", self)
        shape = self.shape if dtype.itemsize == self.dtype.itemsize else (*self.shape[:-1], last)
        return self.graph.call("reinterpretCastTensor_toType_name_", self, dtype, dtype=dtype, shape=shape)

    def reshape(self, shape: Sequence[int]) -> Value:
        check(math.prod(shape) == self.size, f"reshape to {list(shape)}", self)
        if sizes_of(shape) == sizes_of(self.shape):
            return Value(self.graph, self.number, self.dtype, tuple(shape), self.fill)
        return self.graph.call("reshapeTensor_withShape_name_", self, sizes_of(shape), dtype=self.dtype, shape=shape)

    def transpose(self, order: Sequence[int]) -> Value:
        check(sorted(order) == list(range(len(self.shape))), f"permute axes as {list(order)}", self)
        if list(order) == sorted(order):
            return self
        shape = [self.shape[axis] for axis in order]
        return self.graph.call("transposeTensor_permutation_name_", self, order, dtype=self.dtype, shape=shape)

    def broadcast(self, shape: Sequence[int]) -> Value:
        """Axes are matched from the last."""
        if tuple(shape) == self.shape:
            return self
        pairs = zip(reversed(self.shape), reversed(shape), strict=False)
        fits = len(shape) >= len(self.shape) and all(size in (1, wanted) for size, wanted in pairs)
        check(fits, f"broadcast to {list(shape)}", self)
        result = self.graph.call("broadcastTensor_toShape_name_", self, shape, dtype=self.dtype, shape=shape)
        return dataclasses.replace(result, fill=self.fill)

    def slice(self, starts: Sequence[int], ends: Sequence[int], strides: Sequence[int]) -> Value:
        bounds = list(zip(starts, ends, strides, self.shape, strict=True))
        check(all(0 <= a < b <= size and step > 0 for a, b, step, size in bounds), f"slice {starts} to {ends}", self)
        shape = tuple(len(range(start, end, step)) for start, end, step, _ in bounds)
        if shape == self.shape:
            return self
        selector = "sliceTensor_starts_ends_strides_name_"
        return self.graph.call(selector, self, starts, ends, strides, dtype=self.dtype, shape=shape)

    def __add__(self, other: Operand) -> Value:
        return self.apply("additionWithPrimaryTensor_secondaryTensor_name_", other)

    def __sub__(self, other: Operand) -> Value:
        return self.apply("subtractionWithPrimaryTensor_secondaryTensor_name_", other)

    def __mul__(self, other: Operand) -> Value:
        return self.apply("multiplicationWithPrimaryTensor_secondaryTensor_name_", other)

    def __abs__(self) -> Value:
        return self.apply("absoluteWithTensor_name_")

    def __and__(self, other: Operand) -> Value:
        if self.dtype == BOOL:
            return self.apply("logicalANDWithPrimaryTensor_secondaryTensor_name_", other)
        return self.apply("bitwiseANDWithPrimaryTensor_secondaryTensor_name_", other)

    def __or__(self, other: Operand) -> Value:
        if self.dtype == BOOL:
            return self.apply("logicalORWithPrimaryTensor_secondaryTensor_name_", other)
        return self.apply("bitwiseORWithPrimaryTensor_secondaryTensor_name_", other)

    def __xor__(self, other: Operand) -> Value:
        if self.dtype == BOOL:
            return self.apply("logicalXORWithPrimaryTensor_secondaryTensor_name_", other)
        return self.apply("bitwiseXORWithPrimaryTensor_secondaryTensor_name_", other)

    def __invert__(self) -> Value:
        return self.apply("notWithTensor_name_" if self.dtype == BOOL else "bitwiseNOTWithTensor_name_")

    def __lshift__(self, other: Operand) -> Value:
        return self.apply("bitwiseLeftShiftWithPrimaryTensor_secondaryTensor_name_", other)

    def __rshift__(self, other: Operand) -> Value:
        return self.apply("bitwiseRightShiftWithPrimaryTensor_secondaryTensor_name_", other)

    def __lt__(self, other: Operand) -> Value:
        return self.apply("lessThanWithPrimaryTensor_secondaryTensor_name_", other, dtype=BOOL)

    def __le__(self, other: Operand) -> Value:
        return self.apply("lessThanOrEqualToWithPrimaryTensor_secondaryTensor_name_", other, dtype=BOOL)

    def __gt__(self, other: Operand) -> Value:
        return self.apply("greaterThanWithPrimaryTensor_secondaryTensor_name_", other, dtype=BOOL)

    def __ge__(self, other: Operand) -> Value:
        return self.apply("greaterThanOrEqualToWithPrimaryTensor_secondaryTensor_name_", other, dtype=BOOL)

    def equals(self, other: Operand) -> Value:
        return self.apply("equalWithPrimaryTensor_secondaryTensor_name_", other, dtype=BOOL)

    def differs(self, other: Operand) -> Value:
        return self.apply("notEqualWithPrimaryTensor_secondaryTensor_name_", other, dtype=BOOL)

    def is_nan(self) -> Value:
        return self.apply("isNaNWithTensor_name_", dtype=BOOL)

    def _like(self, operand: Operand) -> Value:
        return operand if isinstance(operand, Value) else self.graph.scalar(operand, self.dtype)


def _common(operands: Sequence[Value]) -> Shape:
    columns = list(itertools.zip_longest(*(reversed(each.shape) for each in operands), fillvalue=1))
    check(all(len({1, *sizes}) <= 2 for sizes in columns), "broadcast these together", *operands)
    return tuple(max(sizes) for sizes in reversed(columns))
