"""Reads an ONNX model, and rewrites it so that onnxruntime has no reason to open a file."""

import dataclasses
import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, EncodeError

from offrun import CompileError, TensorSpec, Unsupported
from offrun._dtypes import Array
from offrun._programs.onnx_files import checked_location
from offrun._programs.source import Source
from offrun._wire.fields import take_out

from ...programs.program import Program
from .signature import DTYPES, ELEMENT_TYPES, declared_spec

MODEL = "model"
# Shape inference reads small tensors, and only if they are inside the model.
_INLINE_BYTES = 4096
# Before this IR version every initializer had to be listed as an input, and none could be replaced.
_REPLACEABLE_SINCE = 4
_OPEN_FILES = {"EPContext": "compiled code", "StringNormalizer": "a locale"}


@dataclasses.dataclass
class OnnxProgram(Program):
    model: Any
    raw_data: Mapping[str, memoryview]  # Of the main graph's initializers, which the model is parsed without.
    files: Mapping[str, Array]


def read(source: Source) -> OnnxProgram:
    try:
        model, raw_data = _parse(next(iter(source.files.values())).data)
    except DecodeError as error:
        raise CompileError(f"the ONNX model is truncated or damaged: {error}") from None
    model.DiscardUnknownFields()  # A newer onnxruntime might find a file's name in one.
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    if len(weights) < len(graph.initializer) or len({value.name for value in graph.input}) < len(graph.input):
        raise CompileError("two of the ONNX model's inputs, or two of its initializers, have the same name")
    if not graph.output:
        raise CompileError("the ONNX model has no outputs; it may be truncated")
    supplied = {*weights, *(sparse.values.name for sparse in graph.sparse_initializer)}
    inputs = [declared_spec("input", value) for value in graph.input if value.name not in supplied]
    if model.ir_version >= _REPLACEABLE_SINCE:
        inputs += [
            TensorSpec(value.name, DTYPES[tensor.data_type], tuple(tensor.dims), embedded=True)
            for value in graph.input
            if (tensor := weights.get(value.name)) and tensor.data_type in DTYPES and isinstance(value.name, str)
        ]
    outputs = [declared_spec("output", value) for value in graph.output]
    files = {posixpath.normpath(name): data for name, data in list(source.files.items())[1:]}
    return OnnxProgram(inputs, outputs, model, raw_data, files)


def _parse(data: memoryview) -> tuple[Any, dict[str, memoryview]]:
    """The weights stay where they are. Parsing them would copy them, and reading them would copy them again."""
    rest, graphs = take_out(data, onnx.ModelProto.GRAPH_FIELD_NUMBER)
    model = onnx.ModelProto.FromString(rest)
    raw_data: dict[str, memoryview] = {}
    for graph in graphs:  # protobuf merges a field that comes twice.
        rest, tensors = take_out(graph, onnx.GraphProto.INITIALIZER_FIELD_NUMBER)
        model.graph.MergeFromString(rest)
        for serialized in tensors:
            rest, contents = take_out(serialized, onnx.TensorProto.RAW_DATA_FIELD_NUMBER)
            tensor = model.graph.initializer.add()
            tensor.MergeFromString(rest)
            raw_data.update((tensor.name, content) for content in contents)
    return model, raw_data


def self_contained(program: OnnxProgram, constants: Mapping[str, Array]) -> dict[str, Array]:
    """The model with `constants` bound, and its large weights beside it, since a protobuf ends at 2 GiB."""
    model, graph = program.model, program.model.graph
    _remove(graph.initializer, constants)
    if model.ir_version >= _REPLACEABLE_SINCE:
        _remove(graph.input, constants)

    # onnxruntime takes only the main graph's initializers from memory, so all other tensors go inside the model.
    weights = [
        (tensor, _take_data(tensor, program.files, program.raw_data.get(tensor.name, b"")))
        for tensor in graph.initializer
    ]
    for part in _parts(model):
        if isinstance(part, onnx.NodeProto) and part.op_type in _OPEN_FILES:
            raise Unsupported(
                f"the operator {part.op_type} is refused, as it can load {_OPEN_FILES[part.op_type]} from the "
                "server's files; send a model without it"
            )
        if isinstance(part, onnx.TensorProto) and part.data_location == onnx.TensorProto.EXTERNAL:
            part.raw_data = _take_data(part, program.files).tobytes()
    for name, array in constants.items():
        if array.dtype not in ELEMENT_TYPES:
            raise Unsupported(f"weight {name!r} is {array.dtype}, which onnxruntime does not have")
        tensor = graph.initializer.add(name=name, data_type=ELEMENT_TYPES[array.dtype], dims=array.shape)
        weights.append((tensor, array.ravel().view(np.uint8)))

    artifact = {}
    for number, (tensor, data) in enumerate(weights):
        if len(data) > _INLINE_BYTES:
            # The name is ours: to onnxruntime, one special location means an address in memory.
            artifact[location := f"weight-{number}"] = data
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=location)
            tensor.external_data.add(key="length", value=str(len(data)))
        elif len(data):
            tensor.raw_data = data.tobytes()
    try:
        return {MODEL: np.frombuffer(model.SerializeToString(), np.uint8), **artifact}
    except EncodeError:
        raise Unsupported("the tensors outside the main graph's initializers pass 2 GiB; move them there") from None


def _take_data(tensor: Any, files: Mapping[str, Array], inside: bytes | memoryview = b"") -> Array:
    """A tensor's raw bytes, from the model or from one of the files that were sent. It is left naming none."""
    data = np.frombuffer(inside, np.uint8)
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = checked_location(entries.get("location", ""))
        if location not in files:
            raise CompileError(
                f"tensor {tensor.name!r} is in the file {location!r}, which was not sent; "
                "give compile the model's Path, so that its external data goes with it"
            )
        size = len(files[location])
        try:
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", 0)) or _stored_bytes(tensor, size - offset)
        except ValueError:
            raise CompileError(f"tensor {tensor.name!r} has an offset or length that is no number: {entries}") from None
        if not 0 <= offset <= offset + length <= size:
            raise CompileError(
                f"tensor {tensor.name!r} takes {length} bytes from offset {offset} of {location!r}, "
                f"but that file has {size} bytes; it may be truncated"
            )
        data = files[location][offset : offset + length]
    for field in ("raw_data", "external_data", "data_location"):
        tensor.ClearField(field)
    return data


def _stored_bytes(tensor: Any, rest_of_file: int) -> int:
    dtype = DTYPES.get(tensor.data_type)
    size = TensorSpec("", dtype, tuple(tensor.dims)).nbytes
    return rest_of_file if size is None else size


def _parts(message: Any) -> Iterator[Any]:
    """Every message inside this one. It goes by reflection, so that no place for a tensor can be forgotten."""
    for field, value in message.ListFields():
        if field.message_type is not None and field.message_type.name != "ValueInfoProto":
            for part in value if field.is_repeated else [value]:
                yield part
                if not isinstance(part, onnx.TensorProto):
                    yield from _parts(part)


def _remove(named: Any, names: Mapping[str, object]) -> None:
    for index in reversed(range(len(named))):
        if named[index].name in names:
            del named[index]
