"""Gives a StableHLO program the entry function that one compile needs."""

import io
import re
from typing import Any, NamedTuple

import numpy as np
from jax.interpreters import mlir
from jaxlib import _jax
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import func, stablehlo

from offrun import CompileError, InvalidArgument, TensorSpec, Unsupported

from .program import CompileJob
from .stablehlo import StableHloProgram, attributes_of, describe_mlir_error, donation_in, spec_of


class Entry(NamedTuple):
    """A module whose `main` has fixed shapes and default layouts, and takes the inputs listed in `arguments`."""

    module: Any
    arguments: list[int]
    outputs: list[TensorSpec]


def specialize(program: StableHloProgram, job: CompileJob) -> Entry:
    """This changes `program`, which serves for one compile."""
    module = program.module
    with module.context, ir.Location.unknown():
        arguments = [index for index in program.kept if index not in job.constants]
        try:
            _wrap_main(program, job, arguments)
            # A compile error would quote any file on the server that a location names.
            passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(module.operation)
            if program.needs_shapes or len(program.platforms) > 1:
                module = _refine(module)
        except ir.MLIRError as error:
            raise CompileError(describe_mlir_error(error)) from None
        results = ir.SymbolTable(module.operation)["main"].type.results
        outputs = [spec_of("", result, f"output {index}") for index, result in enumerate(results)]
    if any(spec.nbytes is None for spec in outputs):
        raise Unsupported("an output's shape depends on the inputs' values, which XLA cannot compile")
    return Entry(module, arguments, outputs)


def _wrap_main(program: StableHloProgram, job: CompileJob, arguments: list[int]) -> None:
    old = program.main
    skipped = len(old.arguments) - len(program.kept)
    attributes = dict(zip(program.kept, attributes_of(old, "arg_attrs", len(old.arguments))[skipped:], strict=True))
    for name in ("arg_attrs", "res_attrs"):
        if name in old.attributes:
            del old.attributes[name]
    old.attributes["sym_name"] = ir.StringAttr.get("offrun.original")
    old.attributes["sym_visibility"] = ir.StringAttr.get("private")
    program.module.operation.attributes["mhlo.num_replicas"] = mlir.i32_attr(job.replicas)
    # These describe the old entry's arguments. XLA's importer sets them for a program that was HLO.
    for name in [
        entry for entry in program.module.operation.attributes if re.match(r"mhlo\.(xla_entry|input_out)", entry)
    ]:
        del program.module.operation.attributes[name]

    types = [
        ir.RankedTensorType.get(job.inputs[index].shape, mlir.dtype_to_ir_type(np.dtype(job.inputs[index].dtype)))
        for index in arguments
    ]
    with ir.InsertionPoint.at_block_begin(program.module.body):
        main = func.FuncOp("main", (types, old.type.results), visibility="public")
    main.arg_attrs = [ir.DictAttr.get(donation_in(attributes[i]) if job.inputs[i].donated else {}) for i in arguments]
    with ir.InsertionPoint(main.add_entry_block()):
        given = dict(zip(arguments, main.arguments, strict=True))
        operands = [given[i] if i in given else mlir.ir_constant(job.constants[i].copy()) for i in program.kept]
        if skipped:
            index_dtype = spec_of("", old.arguments[0].type, "the platform index").dtype
            operands.insert(0, mlir.ir_constant(np.array(program.platforms.index(job.platform), index_dtype)))
        operands = [
            operand if operand.type == declared else stablehlo.convert(declared, operand)
            for operand, declared in zip(operands, old.type.inputs, strict=True)
        ]
        func.ReturnOp(func.CallOp(old, operands).results)


def _refine(module: Any) -> Any:
    try:
        refined = _jax.mlir.refine_polymorphic_shapes(
            bytecode(module), enable_shape_assertions=True, validate_static_shapes=True, enable_shardy=True
        )
    except (RuntimeError, ValueError) as error:
        raise InvalidArgument(f"the program cannot take these shapes: {str(error)[:1000]}") from None
    return ir.Module.parse(refined)


def bytecode(module: Any) -> bytes:
    """For this process's own MLIR only."""
    output = io.BytesIO()
    module.operation.write_bytecode(output)
    return output.getvalue()
