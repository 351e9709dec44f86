"""Where onnxruntime departs from the ONNX specification. Each such node is refused, or rewritten to be right."""

import contextlib
import copy
import functools
import secrets
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import onnx
import onnx.inliner

from offrun import CompileError, Unsupported

_DOMAINS = ("", "ai.onnx")
_BOOL = onnx.TensorProto.BOOL
# From this opset on, onnxruntime has no Attention kernel, and runs the specification's own definition.
_ATTENTION_IS_RIGHT = 25


class _Value(NamedTuple):
    """What shape inference knows of an input or output. An unknown type is 0, and an unknown size is None."""

    name: str = ""
    type: int = 0
    shape: tuple[int | None, ...] = (None,)


class _Node:
    """An input or output that the node leaves out has no name."""

    def __init__(self, proto: Any, opset: int, types: Mapping[str, Any]) -> None:
        self.opset = opset
        self.get = {each.name: onnx.helper.get_attribute_value(each) for each in proto.attribute}.get
        self.inputs, self.outputs = (
            defaultdict(_Value, enumerate(_value(name, types) for name in names))
            for names in (proto.input, proto.output)
        )


def _value(name: str, types: Mapping[str, Any]) -> _Value:
    tensor = types.get(name, onnx.TypeProto()).tensor_type
    shape = tuple(size.dim_value if size.HasField("dim_value") else None for size in tensor.shape.dim)
    return _Value(name, tensor.elem_type, shape if tensor.HasField("shape") else (None,))


def _pads_a_dilated_window(node: _Node) -> bool:
    sizes = zip(node.get("kernel_shape", ()), node.get("dilations", ()), strict=False)
    return node.get("auto_pad", b"").startswith(b"SAME") and any(size > 1 and step > 1 for size, step in sizes)


def _returns_masked_scores(node: _Node) -> bool:
    mask, lengths, scores = node.inputs[3], node.inputs[6], node.outputs[3]
    masks = node.get("is_causal") or lengths.name or (mask.name and mask.type in (_BOOL, 0))
    return bool(masks and scores.name) and node.get("qk_matmul_output_mode") == 2 and node.opset < _ATTENTION_IS_RIGHT


def _has_a_short_mask(node: _Node) -> bool:
    keys, mask, past = node.inputs[1], node.inputs[3], node.inputs[4]
    match mask.shape, keys.shape, past.shape if past.name else (0, 0):
        case [*_, int(covered)], [*_, int(new), _], [*_, int(old), _]:
            return covered < new + old and node.opset < _ATTENTION_IS_RIGHT
    return False


def _reduces_no_bools(node: _Node) -> bool:
    return node.inputs[0].type == _BOOL and 0 in node.inputs[0].shape and all(node.outputs[0].shape)


class _Fault(NamedTuple):
    operators: tuple[str, ...]
    applies: Callable[[_Node], bool]
    reason: str


_FAULTS = [
    # These give wrong values.
    _Fault(
        ("AveragePool", "LpPool", "MaxPool"),
        _pads_a_dilated_window,
        "leaves dilations out when it works out auto_pad SAME_UPPER or SAME_LOWER; give explicit pads",
    ),
    _Fault(
        ("Attention",),
        _returns_masked_scores,
        "gives masked scores a finite value, not -inf, in qk_matmul_output_mode 2; use opset 25, or a float mask alone",
    ),
    # These fail in every run. If only a run shows the shapes, the error comes from it.
    _Fault(("Attention",), _has_a_short_mask, "does not pad a mask that is shorter than the keys; use opset 25"),
    _Fault(
        ("ConvInteger",),
        lambda node: any(size not in (1, None) for size in node.inputs[3].shape),
        "takes one zero point for all the weights, not one a channel; quantize per tensor",
    ),
    _Fault(("MaxUnpool",), lambda node: len(node.get("kernel_shape", ())) > 3, "unpools at most 3 axes"),
    _Fault(("ReduceMax", "ReduceMin"), _reduces_no_bools, "does not reduce an empty axis of bools; cast to uint8"),
]

# Unless the length is a power of two, these lose a digit each time that it grows tenfold. Float64 has them to spare.
# For each, the positions of the inputs that are floats.
_IN_FLOAT64 = {"DFT": (0,), "STFT": (0, 2)}


def rewrite(model: Any) -> None:
    # Random, so that no name of the model's can be the same.
    new_name = functools.partial(secrets.token_hex, 12)
    for body in _bodies(model):
        for index in reversed(range(len(body.node))):
            node = body.node[index]
            if node.domain in _DOMAINS and node.op_type in _IN_FLOAT64 and node.input and node.output:
                if not all(isinstance(name, str) for name in (*node.input, *node.output)):
                    raise CompileError(f"a {node.op_type} node has an input or output whose name is not UTF-8")
                like, result, node.output[0] = node.input[0], node.output[0], new_name()
                body.node.insert(index + 1, onnx.helper.make_node("CastLike", [node.output[0], like], [result]))
                for position, name in enumerate(node.input):
                    if name and position in _IN_FLOAT64[node.op_type]:
                        node.input[position] = wide = new_name()
                        cast = onnx.helper.make_node("Cast", [name], [wide], to=onnx.TensorProto.DOUBLE)
                        body.node.insert(index, cast)


def refuse(model: Any) -> None:
    """The model must be one that onnxruntime has accepted."""
    suspects = {operator for fault in _FAULTS for operator in fault.operators}
    if not any(node.op_type in suspects for body in _bodies(model) for node in body.node):
        return
    if model.functions:  # A node in a function may get its attributes and types from the caller.
        model = _inlined(model)
    opset = max((entry.version for entry in model.opset_import if entry.domain in _DOMAINS), default=0)
    # onnx is stricter than onnxruntime. If it gives up, the types that the model declares are all that is known.
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        model = onnx.shape_inference.infer_shapes(model)
    for proto, types in _nodes(model.graph, ChainMap()):
        for fault in _FAULTS:
            is_suspect = proto.op_type in fault.operators and proto.domain in _DOMAINS
            if is_suspect and fault.applies(_Node(proto, opset, types)):
                which = repr(proto.name) if proto.name else f"that makes {proto.output[0]!r}"
                raise Unsupported(f"the {proto.op_type} node {which} is refused, as onnxruntime {fault.reason}")


def _inlined(model: Any) -> Any:
    """Left to itself, onnx's inliner drops default attributes, and skips a function of another opset."""
    model = copy.deepcopy(model)
    versions = {entry.domain: entry.version for entry in model.opset_import}
    defaults = {(each.domain, each.name, each.overload): each.attribute_proto for each in model.functions}
    for function in model.functions:
        for entry in function.opset_import:
            entry.version = versions.setdefault(entry.domain, entry.version)
    for node in (node for body in _bodies(model) for node in body.node):
        given = {attribute.name for attribute in node.attribute}
        called = node.domain, node.op_type, node.overload
        node.attribute.extend(default for default in defaults.get(called, ()) if default.name not in given)
    return onnx.inliner.inline_local_functions(model)


def _subgraphs(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _bodies(model: Any) -> Iterator[Any]:
    """The main graph, the functions, and every graph inside them."""
    pending = [model.graph, *model.functions]
    while pending:
        yield (body := pending.pop())
        pending += [graph for node in body.node for graph in _subgraphs(node)]


def _nodes(graph: Any, outer: ChainMap[str, Any]) -> Iterator[tuple[Any, Mapping[str, Any]]]:
    """Each node, with the types of the values that it can see."""
    types = outer.new_child({value.name: value.type for value in (*graph.value_info, *graph.output, *graph.input)})
    for tensor in graph.initializer:
        types[tensor.name] = onnx.helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
    for node in graph.node:
        yield node, types
        for subgraph in _subgraphs(node):
            yield from _nodes(subgraph, types)
