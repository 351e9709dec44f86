"""Reads a `jax.export.Exported`: on the client if it is an object, and on the server if it is serialized."""

from collections.abc import Sequence
from typing import Any

from .._dtypes import all_codes
from .._errors import Unsupported
from .._signature import TensorSpec, spec_to_proto
from ..v1 import execution_pb2 as pb
from ..v1 import tensor_pb2
from .source import Source


def source_of_export(exported: Any) -> Source:
    # Its own serialize() refuses any custom pytree node that has not been registered for that.
    if exported.ordered_effects or exported.unordered_effects:
        raise Unsupported("the exported function has side effects, such as a callback or a debug print")
    if exported.nr_devices > 1:
        raise Unsupported(f"the function was exported sharded over {exported.nr_devices} devices; export it for one")
    # The root of an input's path is 0 for a positional argument and 1 for a keyword.
    input_names = [("#" if path[0] == "0" else "") + ".".join(path[1:]) for path in _paths(exported.in_tree)]
    source = Source.of_bytes(exported.mlir_module_serialized)
    source.settings.program.jax_export.CopyFrom(
        pb.JaxExport(
            inputs=_specs("input", input_names, exported.in_avals),
            outputs=_specs("output", [dotted_name(path) for path in _paths(exported.out_tree)], exported.out_avals),
            kept_inputs=exported.module_kept_var_idx,
            platforms=exported.platforms,
        )
    )
    return source


def dotted_name(path: Sequence[str]) -> str:
    """A result's name. A place in a plain tuple is no name."""
    return "" if len(path) == 1 and path[0].isdigit() else ".".join(path)


def _paths(tree: Any) -> list[list[str]]:
    import jax

    paths = [path for path, _ in jax.tree_util.tree_leaves_with_path(tree.unflatten([object()] * tree.num_leaves))]
    return [[jax.tree_util.keystr((key,), simple=True) for key in path] for path in paths]


def _specs(role: str, names: Sequence[str], avals: Sequence[Any]) -> list[tensor_pb2.TensorSpec]:
    import jax

    specs = []
    for index, (name, aval) in enumerate(zip(names, avals, strict=True)):
        if jax.numpy.issubdtype(aval.dtype, jax.dtypes.prng_key):
            aval = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(aval.shape, aval.dtype))
        if aval.dtype not in all_codes():
            raise Unsupported(f"{role} {index} has dtype {aval.dtype}, which offrun cannot carry")
        shape = tuple(size if isinstance(size, int) else str(size) for size in aval.shape)
        specs.append(spec_to_proto(TensorSpec(name, aval.dtype, shape)))
    return specs
