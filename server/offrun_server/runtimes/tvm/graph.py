"""Reads and checks a graph's JSON. Kernels may check nothing, so whatever is wrong must be found here."""

import json
import math
import reprlib
from typing import Any, NamedTuple

import numpy as np

from offrun import ResourceExhausted, Unsupported
from offrun._dtypes import DType, Shape, all_codes, format_type

from .memory import PHYSICAL_BYTES, is_possible_shape

COPY = "__copy"
_NOP = "__nop"
# Old TVM spells bool "uint1", and gave the 8-bit floats other codes than DLPack's.
_DTYPES = {dtype.name: dtype for dtype in all_codes() if "float8" not in dtype.name} | {"uint1": np.dtype(bool)}
_DEVICES = {2: "cuda", 3: "cuda_host", 4: "opencl", 7: "vulkan", 8: "metal", 10: "rocm", 12: "ext_dev", 16: "hexagon"}


class Entry(NamedTuple):
    """A tensor. It starts at the first byte of its storage, which others may use before and after it."""

    dtype: DType
    shape: Shape
    storage: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Argument(NamedTuple):
    name: str
    entry: Entry


class Call(NamedTuple):
    kernel: str
    inputs: list[Entry]
    outputs: list[Entry]


class Graph(NamedTuple):
    """`arguments` are the inputs and the weights. `storage` has the size of each buffer in the storage plan."""

    arguments: list[Argument]
    calls: list[Call]
    outputs: list[Entry]
    storage: dict[int, int]


def parse_graph(text: bytes) -> Graph:
    """A fault is a `ValueError`."""
    try:
        root = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the graph is not JSON: {error}") from None
    nodes = _field(root, "nodes", list, "the graph")
    entries = _read_entries(_field(root, "attrs", dict, "the graph"))
    rows = _numbers(_field(root, "node_row_ptr", list, "the graph"), "node_row_ptr")
    if len(rows) != len(nodes) + 1 or rows != sorted(rows) or (rows[0], rows[-1]) != (0, len(entries)):
        raise ValueError(f"node_row_ptr does not divide {len(entries)} tensors between {len(nodes)} nodes")

    results: list[list[Entry]] = []  # Of the nodes so far, so that a node cannot refer to a later one.
    arguments, calls = {}, []
    for number, node in enumerate(nodes):
        where, outputs = f"node {number}", entries[rows[number] : rows[number + 1]]
        operation = _field(node, "op", str, where)
        if operation == "null" and len(outputs) == 1:
            arguments[number] = Argument(_field(node, "name", str, where), outputs[0])
        elif operation == "tvm_op":
            inputs = [_resolve(reference, results, where) for reference in _field(node, "inputs", list, where)]
            calls.append(_read_call(_field(node, "attrs", dict, where), inputs, outputs, where))
        else:
            raise ValueError(f"{where} has the op {reprlib.repr(operation)} and {len(outputs)} outputs")
        results.append(outputs)

    order = _numbers(_field(root, "arg_nodes", list, "the graph"), "arg_nodes")
    if sorted(order) != list(arguments):
        raise ValueError("arg_nodes does not list each of the nodes whose op is 'null' once")
    if len({argument.entry.storage for argument in arguments.values()}) < len(arguments):
        raise ValueError("two of its inputs have the same storage")
    heads = [_resolve(reference, results, "heads") for reference in _field(root, "heads", list, "the graph")]
    calls = [call for call in calls if call.kernel != _NOP]
    return Graph(_named_once([arguments[number] for number in order]), calls, heads, _plan_storage(entries))


def _read_entries(attributes: dict[str, Any]) -> list[Entry]:
    dtypes, shapes, storages = (_column(attributes, name) for name in ("dltype", "shape", "storage_id"))
    if not len(dtypes) == len(shapes) == len(storages):
        raise ValueError(f"it has {len(dtypes)} dtypes, {len(shapes)} shapes and {len(storages)} storage ids")
    if "device_index" in attributes:
        for device in set(_numbers(_column(attributes, "device_index"), "device_index")) - {1}:
            raise Unsupported(
                f"the graph needs device {_DEVICES.get(device, device)!r}, but runtime 'tvm' has only the CPU; "
                "build it for target llvm"
            )
    entries = []
    for dtype, shape, storage in zip(dtypes, shapes, _numbers(storages, "storage_id"), strict=True):
        if not isinstance(dtype, str) or dtype not in _DTYPES:
            raise Unsupported(f"the graph has a tensor of dtype {reprlib.repr(dtype)}, which offrun cannot carry")
        sizes = tuple(_numbers(shape, "a shape"))
        if not is_possible_shape(sizes):
            raise ValueError(f"the shape {reprlib.repr(shape)} is larger than any tensor's")
        entries.append(Entry(_DTYPES[dtype], sizes, storage))
    return entries


def _read_call(attributes: dict[str, Any], inputs: list[Entry], outputs: list[Entry], where: str) -> Call:
    kernel = _field(attributes, "func_name", str, where)
    for name, entries in (("num_inputs", inputs), ("num_outputs", outputs)):
        if str(attributes.get(name)) != str(len(entries)):
            raise ValueError(f"{where} has {name} {reprlib.repr(attributes.get(name))}, but there are {len(entries)}")
    if kernel in (_NOP, COPY):
        if (len(inputs), len(outputs)) != (1, 1):
            raise ValueError(f"{where} is a {kernel}, which must have one input and one output")
        if inputs[0].nbytes != outputs[0].nbytes:
            source, target = (format_type(entry.dtype, entry.shape) for entry in (*inputs, *outputs))
            raise ValueError(f"{where} is a {kernel} from {source} to {target}, which differ in size")
        if kernel == _NOP and inputs[0].storage != outputs[0].storage:
            raise ValueError(f"{where} is a {kernel}, but its input and output have different storage")
    if str(attributes.get("flatten_data", 0)) != "0":
        inputs, outputs = ([e._replace(shape=(math.prod(e.shape),)) for e in each] for each in (inputs, outputs))
    return Call(kernel, inputs, outputs)


def _named_once(arguments: list[Argument]) -> list[Argument]:
    """TVM calls weights p0, p1 and so on even if an input has such a name, which then means the last to have it."""
    last = {argument.name: argument for argument in arguments}
    return [argument if last[argument.name] is argument else argument._replace(name="") for argument in arguments]


def _resolve(reference: Any, results: list[list[Entry]], where: str) -> Entry:
    match _numbers(reference, f"a reference in {where}"):
        case [node, index] | [node, index, _] if node < len(results) and index < len(results[node]):
            return results[node][index]
    raise ValueError(f"{where} refers to {reprlib.repr(reference)}, which no node before it makes")


def _plan_storage(entries: list[Entry]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for entry in entries:
        sizes[entry.storage] = max(sizes.get(entry.storage, 0), entry.nbytes)
    if (total := sum(sizes.values())) > PHYSICAL_BYTES:
        raise ResourceExhausted(f"the graph needs {total} bytes of storage, but the server has {PHYSICAL_BYTES}")
    return sizes


def _field[T](parent: Any, name: str, kind: type[T], where: str) -> T:
    value = parent.get(name) if isinstance(parent, dict) else None
    if not isinstance(value, kind):
        raise ValueError(f"{where} needs {name!r} as a {kind.__name__}, but has {reprlib.repr(value)}")
    return value


def _column(attributes: dict[str, Any], name: str) -> list[Any]:
    match _field(attributes, name, list, "attrs"):
        case [str(), list(values)]:
            return values
    raise ValueError(f"attrs needs {name!r} as a type and a list")


def _numbers(values: Any, what: str) -> list[int]:
    if not isinstance(values, list) or not all(type(value) is int and value >= 0 for value in values):
        raise ValueError(f"{what} is {reprlib.repr(values)}, but must be a list of integers, none negative")
    return values
