"""Reads StableHLO in any of its forms: the module, its signature and its names."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import jax
from jax.interpreters import mlir
from jaxlib import _jax
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from offrun import CompileError, PermissionDenied, TensorSpec, Unsupported
from offrun._dtypes import all_codes
from offrun._limits import Limits
from offrun._programs.jax_export import dotted_name, source_of_export
from offrun._programs.source import Source
from offrun._signature import ANY_SIZE, spec_from_proto
from offrun.v1 import execution_pb2 as pb

from . import formats, nesting
from .program import Program

# Any other custom call may name a host callback, or carry a pointer or machine code.
_SAFE_CUSTOM_CALL = re.compile(
    r"(lapack|cusolver|hipsolver|cublas|hipblas|cusparse|hipsparse)_\w+_ffi"
    r"|(cu|hip)_(threefry2x32_ffi|lu_pivots_to_permutation|cholesky_update_ffi)"
    r"|stablehlo\.dynamic_\w+|mhlo\.(topk|tan|erf|a?(sin|cos|tan)h?)|xla\.sdy\.\w+"
    r"|shape_assertion|Sharding|LayoutConstraint|TopK|ApproxTopK|Qr|Eigh|ProductOfElementaryHouseholderReflectors"
)
_HOST_TRANSFERS = {"stablehlo.infeed", "stablehlo.outfeed", "stablehlo.send", "stablehlo.recv"}
_DATA_DEPENDENT_TIME = {"stablehlo.while", "stablehlo.case", "stablehlo.if"}
# Folding can make a model three times as fast, but each compiled shape then holds its own copy of the weights.
_FOLD_BYTES, _FOLD_BYTES_FOR_EACH_SHAPE = 256 << 20, 8 << 20


@dataclasses.dataclass
class StableHloProgram(Program):
    """`main` takes an index into `platforms` if there are several, and then the `kept` inputs."""

    module: Any
    main: Any
    kept: Sequence[int]
    fixed_time: bool

    def folds(self, weight_bytes: int) -> bool:
        return weight_bytes <= (_FOLD_BYTES_FOR_EACH_SHAPE if self.needs_shapes else _FOLD_BYTES)


def read(
    source: Source, format: str, allow_any_custom_call: bool, max_nesting: int = Limits.max_program_nesting
) -> StableHloProgram:
    if format == formats.JAX_EXPORT.name:
        source, format = _open_export(source.program), formats.STABLEHLO_ARTIFACT.name
    with mlir.make_ir_context(), ir.Location.unknown():
        if format == formats.STABLEHLO_TEXT.name:
            nesting.check_text(source.program, max_nesting)
        module = _parse(source.program, format)
        nesting.check_regions(module, max_nesting)
        main = _find_main(module)
        fixed_time = _check_operations(module, allow_any_custom_call)
        if _int_attribute(module, "mhlo.num_partitions") > 1:
            raise Unsupported("the program is sharded over several devices; offrun runs replicas, but not partitions")

        export = source.settings.program.jax_export if source.settings.program.HasField("jax_export") else None
        skipped = 1 if export is not None and len(export.platforms) > 1 else 0
        inputs, outputs = _read_inputs(module, main, skipped), _read_outputs(main)
        kept: Sequence[int] = range(len(inputs))
        if export is not None:
            kept = list(export.kept_inputs)
            inputs, outputs = _merge_export(export, inputs, outputs)
        return StableHloProgram(
            inputs,
            outputs,
            module,
            main,
            kept,
            fixed_time,
            platforms=list(export.platforms) if export is not None else (),
            needs_shapes=any(spec.nbytes is None for spec in inputs),
            replicas=_int_attribute(module, "mhlo.num_replicas"),
        )


def _open_export(data: bytes) -> Source:
    try:
        exported = jax.export.deserialize(bytearray(data))
    except Exception as error:  # A damaged flatbuffer raises anything.
        raise CompileError(
            f"the program is not a serialized jax.export that jax {jax.__version__} reads: {error}"
        ) from None
    return source_of_export(exported)


def _parse(data: bytes, format: str) -> Any:
    try:
        if format == formats.STABLEHLO_TEXT.name:
            return ir.Module.parse(data.decode("utf-8-sig"))
        if format == formats.HLO_PROTO.name:
            return ir.Module.parse(_jax.mlir.hlo_to_stablehlo(data))
        _check_version(data)
        return stablehlo.deserialize_portable_artifact(ir.Context.current, data)
    except ir.MLIRError as error:
        raise CompileError(describe_mlir_error(error)) from None
    except (ValueError, RuntimeError) as error:
        raise CompileError(f"the program is not a valid {format}: {error}") from None


def describe_mlir_error(error: Any) -> str:
    lines = [
        re.sub(r'^loc\("-":(\d+):(\d+)\)', r"line \1:\2", f"{found.location}: {found.message}")
        for found in error.error_diagnostics
    ]
    return "\n".join(lines)[:4000] or str(error.message)


def _check_version(artifact: bytes) -> None:
    written = re.search(rb"StableHLO_v(\d+\.\d+\.\d+)", artifact[:64])
    if written is None:
        raise Unsupported(
            "the program is MLIR bytecode but not a StableHLO portable artifact, so its meaning may differ between "
            "versions; send text, or use stablehlo.serialize_portable_artifact"
        )
    theirs, ours = written[1].decode(), stablehlo.get_current_version()
    if list(map(int, theirs.split(".")[:2])) > list(map(int, ours.split(".")[:2])):
        raise Unsupported(f"the program is StableHLO {theirs}, but this server reads up to {ours}")


def functions_of(module: Any) -> dict[str, Any]:
    return {op.name.value: op for op in module.body.operations if op.operation.name == "func.func"}


def _find_main(module: Any) -> Any:
    functions = functions_of(module)
    main = next(iter(functions.values())) if len(functions) == 1 else functions.get("main")
    if main is None or main.is_external:
        raise CompileError(f"the program must define a function @main, but has {list(functions)[:10] or 'none'}")
    return main


def _int_attribute(module: Any, name: str) -> int:
    attributes = module.operation.attributes
    return int(attributes[name]) if name in attributes and isinstance(attributes[name], ir.IntegerAttr) else 1


def _check_operations(module: Any, allow_any_custom_call: bool) -> bool:
    """Refuse what must not run here, and say whether a run's time is independent of its inputs' values."""
    names, targets = set(), set()

    def note(op: Any) -> Any:
        names.add(op.name.replace("mhlo.", "stablehlo.", 1))
        if "call_target_name" in op.attributes:
            targets.add(op.attributes["call_target_name"].value)
        return ir.WalkResult.ADVANCE

    module.operation.walk(note)
    if transfers := sorted(names & _HOST_TRANSFERS):
        raise Unsupported(f"the program uses {transfers[0]}, but a server has no host program to talk to")
    for target in sorted(targets):
        if not allow_any_custom_call and not _SAFE_CUSTOM_CALL.fullmatch(target):
            raise PermissionDenied(
                f"the custom call {target!r} is not one that is known to be safe; "
                "a server started with --allow-native-code takes any"
            )
    # LAPACK's solvers iterate until they converge.
    return not names & _DATA_DEPENDENT_TIME and not any(target.endswith("_ffi") for target in targets)


def spec_of(name: str, tensor_type: Any, what: str, donated: bool = False) -> TensorSpec:
    dtypes = {mlir.dtype_to_ir_type(dtype): dtype for dtype in all_codes()}
    ranked = isinstance(tensor_type, ir.RankedTensorType)
    if not ranked or tensor_type.element_type not in dtypes or tensor_type.encoding is not None:
        raise Unsupported(
            f"{what} is {tensor_type}, but must be a tensor of bool, complex, or 8- to 64-bit integers or floats"
        )
    shape = tuple(ANY_SIZE if size < 0 else size for size in tensor_type.shape)
    return TensorSpec(name, dtypes[tensor_type.element_type], shape, donated)


def attributes_of(function: Any, kind: str, count: int) -> list[dict[str, Any]]:
    """`kind` is "arg_attrs" or "res_attrs"."""
    if kind not in function.attributes:
        return [{} for _ in range(count)]
    return [{entry.name: entry.attr for entry in each} for each in function.attributes[kind]]


def donation_in(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name in ("tf.aliasing_output", "jax.buffer_donor")}


def _read_inputs(module: Any, main: Any, skipped: int) -> list[TensorSpec]:
    arguments = list(main.arguments)[skipped:]
    attributes = attributes_of(main, "arg_attrs", len(main.arguments))[skipped:]
    # With symbolic shapes or several platforms, JAX's main is a shell around the function that has the names.
    inner = functions_of(module).get("_wrapped_jax_export_main")
    named = list(inner.arguments)[-len(arguments) :] if inner is not None and arguments else arguments
    names = [_dotted(argument.location.name_str) if _has_name(argument.location) else "" for argument in named]
    return [
        spec_of(name, argument.type, f"input {name or index!r}", bool(donation_in(found)))
        for index, (name, argument, found) in enumerate(zip(names, arguments, attributes, strict=True))
    ]


def _has_name(location: Any) -> bool:
    return bool(re.match(r'loc\("(?:[^"\\]|\\.)*"[()]', str(location)))


def _read_outputs(main: Any) -> list[TensorSpec]:
    results = main.type.results
    specs = []
    for index, (result, found) in enumerate(zip(results, attributes_of(main, "res_attrs", len(results)), strict=True)):
        path = _dotted(found["jax.result_info"].value).split(".") if "jax.result_info" in found else []
        name = dotted_name(path[1:] if path[:1] == ["result"] else path)
        specs.append(spec_of(name, result, f"output {name or index!r}"))
    return specs


def _dotted(path: str) -> str:
    """`state['w'][0]` becomes `state.w.0`."""
    return re.sub(r"""\[(['"]?)(.*?)\1\]""", r".\2", path).removeprefix(".")


def _merge_export(
    export: pb.JaxExport, taken: list[TensorSpec], returned: list[TensorSpec]
) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """Add what only the export knows: symbols, and the arguments that the module has dropped as unused."""
    inputs, outputs = list(map(spec_from_proto, export.inputs)), list(map(spec_from_proto, export.outputs))
    kept = list(export.kept_inputs)
    if len(set(kept)) != len(taken) or len(kept) != len(taken) or max(kept, default=-1) >= len(inputs):
        raise CompileError("the jax.export's arguments do not match its module")
    pairs = [*zip([inputs[index] for index in kept], taken, strict=True), *zip(outputs, returned, strict=False)]
    if len(outputs) != len(returned) or any(_erased(one) != _erased(other) for one, other in pairs):
        raise CompileError("the jax.export's types do not match its module")

    # An unused leaf takes its argument's name from a used sibling.
    roots = {}
    for index, spec in zip(kept, taken, strict=True):
        root, dot, rest = inputs[index].name.partition(".")
        if spec.name and spec.name.endswith(dot + rest):
            roots[root] = spec.name.removesuffix(dot + rest)
    used = dict(zip(kept, taken, strict=True))
    for index, spec in enumerate(inputs):
        root, dot, rest = spec.name.partition(".")
        name = roots.get(root, root) + dot + rest
        name = "" if name.startswith("#") else name
        own = used.get(index, TensorSpec("", None, ()))
        inputs[index] = TensorSpec(own.name or name, spec.dtype, spec.shape, own.donated)
    return inputs, outputs


def _erased(spec: TensorSpec) -> tuple[object, ...]:
    return str(spec.dtype), *(size if isinstance(size, int) else None for size in spec.shape)
