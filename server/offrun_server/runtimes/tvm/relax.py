"""Runs a function of a Relax library on TVM's virtual machine."""

import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tvm_ffi

from offrun import Error, InvalidArgument, ResourceExhausted, Tensor, TensorSpec, Unsupported
from offrun._dtypes import Array, format_type

from . import native
from .bytecode import Bytecode
from .library import Library
from .memory import aligned_clone, is_possible_shape

# The pooled allocator keeps every size that it has seen, for as long as the process lives.
_NAIVE_ALLOCATOR = 1
_FAILED_CHECK = re.compile(r"ErrorContext\(fn=(.*?), loc=param\[(\d+)\].*?annotation=(.*)\) +(.*)", re.DOTALL)


class RelaxFunction:
    """`declared_outputs` is believed only if the bytecode does not show how many there are."""

    def __init__(self, library: Library, name: str | None, declared_outputs: int) -> None:
        self._library = library
        bytecode = Bytecode(str(library.module["as_text"]()))
        functions = bytecode.functions
        self.name = name or (functions[0] if len(functions) == 1 else "main")
        if self.name not in functions:
            raise InvalidArgument(
                f"it has no function {self.name!r}, only {functions}; "
                "choose one with CompileOptions(runtime_options={'function': NAME})"
            )
        machine = self.new_machine()
        count = machine["get_function_arity"](self.name)
        self.inputs = [
            TensorSpec(str(machine["get_function_param_name"](self.name, i)), None, ()) for i in range(count)
        ]
        checked = bytecode.checked_kinds(self.name)
        self.kinds = [checked.get(f"%{position}", "tensor") for position in range(count)]
        for spec, kind in zip(self.inputs, self.kinds, strict=True):
            if kind not in ("tensor", "shape", "prim_value"):
                raise Unsupported(f"parameter {spec.name!r} is a {kind}, but each must be a tensor, shape or number")
        values, certain = bytecode.result(self.name)
        self.outputs = [TensorSpec("", None, ())] * (values if certain else declared_outputs or values)

    def new_machine(self) -> Any:
        machine = self._library.module["vm_load_executable"]()
        try:
            machine["vm_initialization"](native.CPU, 0, _NAIVE_ALLOCATOR)
        except RuntimeError as error:
            if missing := re.search(r"Cannot find ffi::Function (\S+)", str(error)):
                raise Unsupported(f"it calls {missing[1]!r}, which this server lacks") from None
            raise ValueError(f"TVM cannot start it: {error}") from None
        return machine


class RelaxExecutor:
    """Any number of threads may run it. A VM is not thread-safe, so each borrows one."""

    def __init__(self, function: RelaxFunction, weights: Mapping[int, Array]) -> None:
        self._function = function
        self._weights = {position: self._to_tvm(position, array) for position, array in weights.items()}
        self._idle: list[tuple[Any, Any]] = []

    def run(self, arguments: Sequence[Array | None]) -> list[Array]:
        function = self._function
        values = [self._weights[i] if array is None else self._to_tvm(i, array) for i, array in enumerate(arguments)]
        try:
            machine, call = self._idle.pop()
        except IndexError:
            machine = function.new_machine()
            call = machine[function.name]
        try:
            result = call(*values)
        except Exception as error:
            raise self._explain(error, arguments) from None
        self._idle.append((machine, call))
        outputs = list(_from_tvm(result))
        if len(outputs) != len(function.outputs):
            raise Unsupported(
                f"{function.name!r} returned {len(outputs)} values, not {len(function.outputs)}, and its library "
                f"does not declare how many; compile it with {len(outputs)} output_names"
            )
        return outputs

    def _to_tvm(self, position: int, array: Array) -> Any:
        kind = self._function.kinds[position]
        if kind == "tensor":
            # Always a copy, since a Relax function may write to its arguments.
            return tvm_ffi.from_dlpack(Tensor(aligned_clone(array)))
        if kind == "shape" and array.ndim == 1 and array.dtype.kind in "iu":
            # The VM checks neither signs nor overflow, and kernels would write past what it allocates.
            if not is_possible_shape(sizes := array.tolist()):
                name = self._function.inputs[position].name
                raise InvalidArgument(f"input {name!r} is {reprlib.repr(sizes)}, which no tensor can have as its shape")
            return tvm_ffi.Shape(sizes)
        if kind == "prim_value" and array.ndim == 0 and array.dtype.kind in "biuf":
            return array.item()
        needed = "a shape, as a vector of integers" if kind == "shape" else "one number"
        raise InvalidArgument(f"{self._describe(position, array)}, but the program takes {needed}")

    def _explain(self, error: Exception, arguments: Sequence[Array | None]) -> Error:
        message = str(error).strip()
        check = _FAILED_CHECK.search(message)
        if check and check[1] == self._function.name:
            position = int(check[2])
            given = self._describe(position, arguments[position])
            return InvalidArgument(f"{given}, but the program takes {check[3]}: {check[4]}")
        # Kernels check their own arguments too, and so does each match_cast.
        if isinstance(error, TypeError | ValueError) or "ErrorContext" in message:
            return InvalidArgument(f"the inputs do not fit the program: {message}")
        if isinstance(error, MemoryError) or "bad_alloc" in message:
            return ResourceExhausted(f"the server is out of memory: {message}")
        return Error(f"{self._function.name!r} failed: {message}")

    def _describe(self, position: int, array: Array | None) -> str:
        given = "the weight given to compile" if array is None else format_type(array.dtype, array.shape)
        return f"input {self._function.inputs[position].name!r} is {given}"


def _from_tvm(value: Any) -> Iterator[Array]:
    if isinstance(value, tvm_ffi.Tensor):
        # A copy, since it may be one of the library's constants, or share storage with another output.
        yield np.array(Tensor(value))
    elif isinstance(value, tvm_ffi.Shape):
        yield np.array(value, np.int64)
    elif isinstance(value, tvm_ffi.Array):
        for item in value:
            yield from _from_tvm(item)
    elif isinstance(value, int | float):
        yield np.array(value)
    elif value is not None:
        raise Unsupported(f"the program returned a {type(value).__name__}, but outputs must be tensors")
