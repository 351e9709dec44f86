"""Walks a StableHLO program, and makes a plan of the calls that build it as an MPSGraph."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects.stablehlo import register_stablehlo_passes

from offrun import CompileError, Error, InvalidArgument, Unsupported
from offrun._dtypes import format_type
from offrun._programs.source import Source

from ...programs import stablehlo, stablehlo_entry
from ...programs.program import Callee, CompileJob
from .graph import Graph, Value
from .operation import Operation
from .ops import RULES
from .options import Options
from .plan import CALL, Plan, Port, check_type, sizes_of

# Calls are inlined, so a short program could otherwise stand for a graph of any size.
_MAX_OPS, _MAX_DEPTH = 200_000, 100
_CALLEE_ATTRIBUTES = {"func.call": "callee", "stablehlo.composite": "decomposition"}

register_stablehlo_passes()


def read(source: Source, format: str, platform: str, max_nesting: int) -> stablehlo.StableHloProgram:
    jax.config.update("jax_enable_x64", True)  # Or JAX would narrow every 64-bit value in silence.
    # No custom call ever runs as code here: it names a callable, or is refused.
    program = stablehlo.read(source, format, allow_any_custom_call=True, max_nesting=max_nesting)
    if (exported := list(program.platforms)) and platform not in exported:
        # Only its custom calls tie an export to a platform, so one for the CPU or for CUDA serves as well.
        exported[exported.index("cpu") if "cpu" in exported else 0] = platform
        program.platforms = exported
    for role, specs in (("input", program.inputs), ("output", program.outputs)):
        for index, spec in enumerate(specs):
            smallest = tuple(size if isinstance(size, int) else 1 for size in spec.shape)
            check_type(np.dtype(spec.dtype), smallest, f"{role} {spec.name or index!r}")
    if not program.outputs:
        raise Unsupported("the program has no outputs, but MPSGraph needs a target tensor")
    return program


def lower(program: stablehlo.StableHloProgram, job: CompileJob, options: Options) -> tuple[Plan, list[int]]:
    """The plan, and the inputs that it takes."""
    # The weights go straight into the plan, which saves copying them into MLIR and out again.
    entry = stablehlo_entry.specialize(program, job._replace(constants={}))
    arguments = [index for index in range(len(job.inputs)) if index not in job.constants]
    with entry.module.context, ir.Location.unknown():
        _expand_chlo(entry.module)
        functions = stablehlo.functions_of(entry.module)
        if _inlined_size(functions, "main", {}, 0) > _MAX_OPS:
            raise Unsupported(f"with its calls inlined the program has over {_MAX_OPS} ops, the most for 'mpsgraph'")
        walk = _Walk(functions, job.callables)
        graph, specs = walk.graph, job.inputs
        values = {i: graph.tensor(np.dtype(specs[i].dtype), tuple(map(int, specs[i].shape))) for i in arguments}
        values |= {index: graph.constant(job.constants[index]) for index in entry.arguments if index in job.constants}
        results = walk.inline("main", [values[index] for index in entry.arguments])
    # Each output is a tensor of its own, even one that is an input, a constant or another output.
    results = [result.apply("identityWithTensor_name_") for result in results]
    inputs, outputs = [_port(specs[i].name, values[i]) for i in arguments], [_port("", each) for each in results]
    targets = [result.number for result in results]
    return Plan(inputs, outputs, options, graph.files, targets, graph.steps, callees=walk.callees), arguments


def _expand_chlo(module: Any) -> None:
    """JAX's text has elementwise ops, such as chlo.erfc, that its exports have as StableHLO."""
    try:
        passmanager.PassManager.parse("builtin.module(func.func(chlo-legalize-to-stablehlo))").run(module.operation)
    except ir.MLIRError as error:
        raise Unsupported(f"runtime 'mpsgraph' cannot expand an op: {stablehlo.describe_mlir_error(error)}") from None


def _inlined_size(functions: Mapping[str, Any], name: str, known: dict[str, int], depth: int) -> int:
    if depth > _MAX_DEPTH:
        raise Unsupported(f"@{name} is recursive, or calls are nested more than {_MAX_DEPTH} deep")
    if name not in known:
        ops = [op.operation for block in functions[name].body.blocks for op in block.operations]
        callees = [op.attributes[_CALLEE_ATTRIBUTES[op.name]].value for op in ops if op.name in _CALLEE_ATTRIBUTES]
        known[name] = len(ops) + sum(_inlined_size(functions, callee, known, depth + 1) for callee in callees)
    return known[name]


def _port(name: str, value: Value) -> Port:
    return Port(name, value.dtype.name, list(value.shape), sizes_of(value.shape))


class _Walk:
    def __init__(self, functions: Mapping[str, Any], callables: Mapping[str, Callee]) -> None:
        self.graph = Graph()
        self.callees: dict[str, Plan] = {}
        self._functions, self._callables = functions, callables

    def inline(self, name: str, arguments: Sequence[Value]) -> list[Value]:
        if len(self._functions[name].body.blocks) > 1:
            raise Unsupported(f"@{name} has several blocks, but runtime 'mpsgraph' takes no branches")
        block = self._functions[name].entry_block
        values = dict(zip(block.arguments, arguments, strict=True))
        *body, end = block.operations
        for op in body:
            results = self._lower(op.operation, [values[operand] for operand in op.operands])
            values.update(zip(op.results, results, strict=True))
        return [values[operand] for operand in end.operands]

    def _lower(self, raw: Any, operands: list[Value]) -> list[Value]:
        if raw.name not in (*RULES, *_CALLEE_ATTRIBUTES, "stablehlo.custom_call"):
            raise Unsupported(f"runtime 'mpsgraph' does not take the op {raw.name}; runtime 'pjrt' may")
        op = Operation(raw, self.graph)
        if raw.name in RULES:
            made = RULES[raw.name](op, *operands)
            results = made if isinstance(made, list) else [made]
            op.refuse_unread_attributes()
        elif raw.name == "stablehlo.custom_call":
            name = op.attribute("call_target_name").value
            results = self._call(op, name, operands)
            if any(str(raw.attributes[key]).strip('"{}') for key in raw.attributes if key.endswith("backend_config")):
                op.refuse(f"@{name} with a backend_config, which a callable cannot be given")
        else:
            name = op.attribute(_CALLEE_ATTRIBUTES[raw.name]).value
            external = self._functions[name].is_external
            results = self._call(op, name, operands) if external else self.inline(name, operands)
        if [(result.dtype, result.shape) for result in results] != op.results:
            raise Error(f"offrun lowered {op.name} to {list(map(str, results))}, but its results are {op.results}")
        return results

    def _call(self, op: Operation, name: str, operands: list[Value]) -> list[Value]:
        if name not in self._callables:
            op.refuse(f"@{name}, unless CompileOptions(callables=...) gives an executable for it")
        callee = self._callables[name]
        called = list(map(str, operands)), [format_type(*result) for result in op.results]
        declared = tuple([format_type(s.dtype, s.shape) for s in specs] for specs in (callee.inputs, callee.outputs))
        if called != declared:
            raise InvalidArgument(
                f"@{name} is called as {called[0]} -> {called[1]}, but its executable is {declared[0]} -> {declared[1]}"
            )
        if name not in self.callees:
            plan = self.callees[name] = Plan.from_artifact(callee.artifact)
            if not all(port.sizes for port in (*plan.inputs, *plan.outputs)):
                raise CompileError(f"the package for @{name} has a tensor of rank 0; give it the shape [1]")
        return self.graph.record(CALL, [name, [operands[index] for index in callee.arguments]], op.results)
