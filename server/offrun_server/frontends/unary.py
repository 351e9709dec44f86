"""Translates a unary RPC, whose tensors carry their own bytes, to the engine's request and back."""

from typing import Any

from offrun import InvalidArgument, NotFound, ResourceExhausted
from offrun._dtypes import check_booleans, format_type
from offrun._wire.messages import MAX_MESSAGE_BYTES, Attachment, Data, sized_field, view_of
from offrun._wire.tensors import Payload, read_layout
from offrun.v1 import execution_pb2 as pb
from offrun.v1 import tensor_pb2

from ..engine.context import Context
from ..engine.engine import Engine
from ..engine.leases import UNARY_SECONDS
from ..engine.roles import Role

# Field numbers: of `Tensor.data`, `Value.tensor`, `ExecuteResponse.outputs` and `TensorResponse.tensor`.
_DATA, _VALUE_TENSOR, _OUTPUTS, _FETCHED = 7, 2, 1, 1


async def call(engine: Engine, kind: str, message: Any, lease_id: str | None, role: Role) -> bytes:
    """`kind` is the request's field in `Request`. It returns the RPC's response."""
    if not lease_id and kind != "compile":
        raise NotFound("the call has no `offrun-lease` metadata; send the lease that Compile returned")
    lease = engine.leases.find(lease_id, role) if lease_id else engine.leases.open(role)
    lease.hold()
    try:
        values = _values_in(message)
        _check_keys([message] if kind == "fetch_output" else values)
        attachment = await _take_bytes(engine.context, values)
        response, attachment = await engine.ask(lease, pb.Request(**{kind: message}), attachment)
    except BaseException:
        if not lease_id:  # Its id never reached the client.
            lease.end()
        raise
    finally:
        lease.let_go(UNARY_SECONDS)
    _check_unary_size(len(attachment), "response")
    return b"".join(_result_with_bytes(response, view_of(attachment)))


def _values_in(message: Any) -> list[Any]:
    match message:
        case pb.CompileRequest():
            return [*message.program.files, *message.params]
        case pb.ExecuteRequest():
            return list(message.inputs)
        case pb.SetInputRequest():
            return [message]
    return []


def _check_keys(values: list[Any]) -> None:
    """A tool that fills in every field sends index 0 beside a name, and the index would win."""
    for value in values:
        if value.name and value.HasField("index"):
            raise InvalidArgument(f"both the name {value.name!r} and the index {value.index} are given; leave one out")


async def _take_bytes(context: Context, values: list[Any]) -> Attachment:
    tensors, arrays, labels = [], [], []
    for position, value in enumerate(values):
        if value.buffer:
            continue
        key = value.index if value.HasField("index") else value.name or position
        tensor, what = value.tensor, f"tensor {key!r}"
        if not value.HasField("tensor"):
            raise InvalidArgument(f"{what} is missing")
        context.check_rank(tensor.shape, what)
        data = tensor.data
        tensor.ClearField("data")
        layout = read_layout(tensor, len(data), what)
        if not (tensor.strides or tensor.byte_offset) and layout.nbytes != len(data):
            needed = f"{format_type(layout.dtype, layout.shape)} needs {layout.nbytes}"
            raise InvalidArgument(f"{what} has {len(data)} bytes, but {needed}")
        tensors.append(tensor)
        arrays.append(layout.view(data))
        labels.append(what)
    payload = Payload(arrays)
    _check_unary_size(payload.size, "request")
    context.check_size(payload.size, "the request")
    for array, what in zip(arrays, labels, strict=True):
        if array.dtype == bool:
            check_booleans(array, what)
    for tensor, description in zip(tensors, payload.packing.tensors, strict=True):
        tensor.CopyFrom(description)
    return await context.attach_aside(payload)


def _result_with_bytes(response: pb.Response, memory: memoryview) -> list[Data]:
    """In pieces, since a protobuf object would copy each tensor three more times."""

    def field(number: int, tensor: tensor_pb2.Tensor) -> list[Data]:
        layout = read_layout(tensor, len(memory))
        tensor.byte_offset = 0
        return sized_field(number, tensor.SerializeToString(), *sized_field(_DATA, memory[layout.offset : layout.end]))

    kind = response.WhichOneof("result")
    if kind == "fetch_output":
        return field(_FETCHED, response.fetch_output.tensor)
    if kind != "execute" or not memory:
        return [getattr(response, kind).SerializeToString()] if kind else []
    pieces: list[Data] = []
    for value in response.execute.outputs:
        name = tensor_pb2.Value(name=value.name).SerializeToString()
        pieces += sized_field(_OUTPUTS, name, *field(_VALUE_TENSOR, value.tensor))
    return pieces


def _check_unary_size(size: int, what: str) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise ResourceExhausted(
            f"the {what} holds {size} bytes, but a unary call carries at most {MAX_MESSAGE_BYTES}; use the stream"
        )
