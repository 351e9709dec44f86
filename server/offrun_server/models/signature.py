"""A model's inputs and outputs as callers see them, which its settings may make differ from the program's."""

import dataclasses
import math
from collections.abc import Sequence

from offrun import Error, InvalidArgument
from offrun._dtypes import Shape, format_type
from offrun._signature import ANY_SIZE, Specs, TensorSpec

from .config import Declared, TritonSettings
from .program import Program


class Signature:
    """`max_rows` above 0 makes every first axis a batch. `inputs` are in the program's order."""

    def __init__(self, program: Program, triton: TritonSettings | None, max_rows: int) -> None:
        inputs, outputs = program.inputs, program.outputs
        widened_inputs, widened_outputs = (_widened(specs, program, triton) for specs in (inputs, outputs))
        triton = triton or TritonSettings()
        self.max_rows = max_rows
        listed_inputs = _with_scalars(triton.inputs, inputs) or widened_inputs
        listed_outputs = _with_scalars(triton.outputs, outputs) or widened_outputs
        self._reshaped_inputs = {each.name: each for each in listed_inputs if each.reshape is not None}
        self._reshaped_outputs = {each.name: each for each in listed_outputs if each.reshape is not None}
        declared = {each.name: _declared_spec(each, inputs) for each in listed_inputs}
        if triton.inputs and (missing := [name for name in inputs.names if name not in declared]):
            raise InvalidArgument(f"config.pbtxt leaves out the program's inputs {missing}")
        self.inputs = self._specs("input", [declared.get(spec.name, spec) for spec in inputs.specs])
        if not program.names_bind:
            self.inputs = self.inputs.independent(from_axis=1 if max_rows else 0)
        served = {} if triton.outputs else {spec.name: spec for spec in outputs.specs}
        served |= {each.name: _declared_spec(each, outputs) for each in listed_outputs}
        self.outputs = self._specs("output", list(served.values()))
        self.output_positions = outputs.indices(self.outputs.names)

    def check_rows(self, shapes: Sequence[Shape]) -> None:
        if not self.max_rows:
            return
        for name, shape in zip(self.inputs.names, shapes, strict=True):
            if shape[0] != shapes[0][0]:
                raise InvalidArgument(
                    f"input {name!r} has {shape[0]} rows, but {self.inputs.names[0]!r} has {shapes[0][0]}"
                )
            if shape[0] > self.max_rows:
                raise InvalidArgument(f"input {name!r} has {shape[0]} rows, but max_batch_size is {self.max_rows}")

    def for_program(self, name: str, shape: Shape) -> Shape:
        declared = self._reshaped_inputs.get(name)
        return shape if declared is None else _carry_over(shape, declared.shape, declared.reshape or ())

    def for_caller(self, name: str, shape: Shape) -> Shape:
        declared = self._reshaped_outputs.get(name)
        if declared is None:
            return shape
        if not _fits(shape, declared.reshape or ()):
            raise Error(f"output {name!r} came out as {list(shape)}, which config.pbtxt's reshape does not describe")
        return _carry_over(shape, declared.reshape or (), declared.shape)

    def _specs(self, role: str, specs: Sequence[TensorSpec]) -> Specs:
        public = []
        for spec in specs:
            shape = spec.shape
            if self.max_rows and not shape:
                raise InvalidArgument(f"{role} {spec} has no first axis to be the batch")
            if self.max_rows and isinstance(shape[0], int):
                shape = (ANY_SIZE, *shape[1:])
            public.append(dataclasses.replace(spec, shape=shape, donated=False))
        return Specs(role, public)


def _with_scalars(listed: Sequence[Declared], specs: Specs) -> list[Declared]:
    """Triton has no empty dims, so a scalar is declared with dims of 1 and needs no reshape."""
    scalars = {spec.name for spec in specs.specs if spec.dtype is not None and not spec.shape}
    return [
        each._replace(reshape=()) if each.name in scalars and each.reshape is None and set(each.shape) == {1} else each
        for each in listed
    ]


def _widened(specs: Specs, program: Program, triton: TritonSettings | None) -> list[Declared]:
    """Where Triton fills in a configuration, a tensor with no axis besides the batch gains one of size 1."""
    if triton is None or program.runtime != "onnxruntime":
        return []
    # Given no tensors at all, it takes the first axes for a batch if none of them is fixed.
    batched = triton.max_batch_size or (
        not (triton.inputs or triton.outputs)
        and all(spec.shape and isinstance(spec.shape[0], str) for spec in program.inputs.specs + program.outputs.specs)
    )
    batch = (-1,) if batched else ()
    return [
        Declared(spec.name, spec.dtype, (*batch, 1), batch)
        for spec in specs.specs
        if spec.dtype is not None and len(spec.shape) == len(batch)
    ]


def _declared_spec(declared: Declared, specs: Specs) -> TensorSpec:
    if declared.name not in specs.names:
        raise InvalidArgument(f"config.pbtxt has an {specs.role} {declared.name!r}, but the program has {specs}")
    own = specs.specs[specs.index(declared.name)]
    inner = declared.shape if declared.reshape is None else declared.reshape
    sizes = [size if isinstance(size, int) else -1 for size in own.shape]
    agree = len(inner) == len(sizes) and all(a == b or -1 in (a, b) for a, b in zip(inner, sizes, strict=True))
    if own.dtype is not None and (own.dtype != declared.dtype or not agree):
        hint = "; dims include the first axis if, and only if, max_batch_size is 0" if len(inner) != len(sizes) else ""
        raise InvalidArgument(
            f"config.pbtxt makes {specs.role} {declared.name!r} {format_type(declared.dtype, inner)}, "
            f"but the program has {format_type(own.dtype, own.shape)}{hint}"
        )
    if inner.count(-1) != declared.shape.count(-1) or abs(math.prod(inner)) != abs(math.prod(declared.shape)):
        raise InvalidArgument(f"config.pbtxt cannot reshape {declared.name!r} from {declared.shape} to {inner}")
    free = (mine for size, mine in zip(inner, own.shape, strict=False) if size == -1)
    shape = tuple(next(free, ANY_SIZE) if size == -1 else size for size in declared.shape)
    return TensorSpec(declared.name, declared.dtype, shape)


def _fits(shape: Shape, pattern: Shape) -> bool:
    return len(shape) == len(pattern) and all(want in (-1, size) for size, want in zip(shape, pattern, strict=True))


def _carry_over(shape: Shape, before: Shape, after: Shape) -> Shape:
    """The sizes that a call chose keep their order."""
    free = (size for size, pattern in zip(shape, before, strict=True) if pattern == -1)
    return tuple(next(free) if size == -1 else size for size in after)
