"""Reads the names and dynamic sizes of a `torch.export.ExportedProgram`, which torch's ONNX exporter loses."""

from collections.abc import Iterator, Sequence
from typing import Any

from .._errors import Unsupported
from .jax_export import dotted_name


def input_names(exported: Any) -> list[str]:
    return [name for name, _ in _tensors(exported, "input", leaf_names(exported))]


def leaf_names(exported: Any) -> list[str]:
    """The names of `forward`'s arguments. A value inside one has a dotted path, such as `batch.ids`."""
    arguments = exported.module_call_graph[0].signature.forward_arg_names or []
    names = []
    for kind, first, *rest in _paths(exported.call_spec.in_spec):
        if kind == "0":  # By position.
            first = arguments[int(first)] if int(first) < len(arguments) else f"input_{first}"
        names.append(".".join([first, *rest]))
    return names


def output_names(exported: Any) -> list[str]:
    names = [dotted_name(path) for path in _paths(exported.call_spec.out_spec)]
    return [name or f"output_{index}" for index, (name, _) in enumerate(_tensors(exported, "output", names))]


def dim_names(exported: Any) -> dict[str, str]:
    """The `Dim` behind each symbol. Only the tracer knows, so a program that was saved and loaded has none."""
    names: dict[str, str] = {}
    for _, _, size in dynamic_sizes(exported):
        tracer = size.node.shape_env
        given = getattr(tracer, "source_name_to_debug_name", {})
        for source in tracer.var_to_sources.get(size.node.expr, ()) if given else ():
            if source.name in given:
                names.setdefault(str(size.node.expr), given[source.name])
    return names


def dynamic_sizes(exported: Any) -> Iterator[tuple[int, int, Any]]:
    """The input, the axis and the symbolic size of each."""
    for index, (_, value) in enumerate(_tensors(exported, "input", [""] * exported.call_spec.in_spec.num_leaves)):
        for axis, size in enumerate(getattr(value, "shape", ())):
            if not isinstance(size, int):
                yield index, axis, size


def _tensors(exported: Any, role: str, names: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """The name and traced value of each input or output. A None, or an argument that was fixed, is neither."""
    values = {node.name: node.meta.get("val") for node in exported.graph.nodes}
    specs = getattr(exported.graph_signature, f"{role}_specs")
    arguments = [spec.arg for spec in specs if spec.kind.name == f"USER_{role.upper()}"]
    for name, argument in zip(names, arguments, strict=True):
        if hasattr(argument, "value"):
            if role == "output" and argument.value is not None:
                raise Unsupported(f"output {name!r} is the Python value {argument.value!r}; return a tensor")
            continue
        value = values[argument.name]
        if hasattr(value, "is_complex") and value.is_complex():  # The exporter would make it real, with one more axis.
            raise Unsupported(f"{role} {name!r} is {value.dtype}, which onnxruntime lacks; use torch.view_as_real")
        yield name, value


def _paths(tree: Any) -> list[list[str]]:
    """The keys that lead to each leaf. It builds no container, as a class of the user's might refuse stand-ins."""
    if tree.is_leaf():
        return [[]]
    keys = tree.context
    if isinstance(keys, type):  # A named tuple.
        keys = getattr(keys, "_fields", None)
    elif isinstance(keys, list) and len(keys) == 2 and isinstance(keys[0], list):  # A dataclass: set and None fields.
        keys = keys[0]
    elif isinstance(keys, list) and len(keys) == 2 and isinstance(keys[1], list):  # A defaultdict: factory and keys.
        keys = keys[1]
    if not isinstance(keys, list | tuple) or len(keys) != tree.num_children:
        keys = range(tree.num_children)
    return [[str(key), *path] for key, child in zip(keys, tree.children(), strict=True) for path in _paths(child)]
