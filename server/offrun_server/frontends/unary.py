"""Translates a unary RPC, whose tensors carry their own bytes, to the engine's request and back."""

from typing import Any

from offrun import InvalidArgument, NotFound, ResourceExhausted
from offrun._dtypes import format_type
from offrun._wire.messages import MAX_MESSAGE_BYTES, Attachment, memory_of
from offrun._wire.regions import INLINE_BYTES
from offrun._wire.tensors import Payload, read_layout
from offrun.v1 import execution_pb2 as pb
from offrun.v1 import tensor_pb2

from ..engine.engine import Engine
from ..engine.leases import UNARY_SECONDS
from ..engine.roles import Role


async def call(engine: Engine, kind: str, message: Any, lease_id: str | None, role: Role) -> Any:
    """`kind` is the request's field in `Request`."""
    if not lease_id and kind != "compile":
        raise NotFound("the call has no `offrun-lease` metadata; send the lease that Compile returned")
    lease = engine.leases.find(lease_id, role) if lease_id else engine.leases.open(role)
    lease.hold()
    try:
        request = pb.Request(**{kind: message})
        response, attachment = await engine.ask(lease, request, _gather_bytes(engine, request))
    except BaseException:
        if not lease_id:  # Its id never reached the client.
            lease.end()
        raise
    finally:
        lease.let_go(UNARY_SECONDS)
    _scatter_bytes(response, attachment)
    result = response.WhichOneof("result")
    return getattr(response, result) if result else pb.Empty()


def _gather_bytes(engine: Engine, request: pb.Request) -> Attachment:
    values: list[Any] = [*request.execute.inputs, *request.compile.program.files, *request.compile.params]
    if request.HasField("set_input"):
        values.append(request.set_input)
    values = [value for value in values if not value.buffer]
    arrays = []
    for value in values:
        tensor, what = value.tensor, f"tensor {value.name!r}"
        if not value.HasField("tensor"):
            raise InvalidArgument(f"{what} is missing")
        engine.context.check_rank(tensor.shape, what)
        data = tensor.data
        tensor.ClearField("data")
        layout = read_layout(tensor, len(data), what)
        if not (tensor.strides or tensor.byte_offset) and layout.nbytes != len(data):
            needed = f"{format_type(layout.dtype, layout.shape)} needs {layout.nbytes}"
            raise InvalidArgument(f"{what} has {len(data)} bytes, but {needed}")
        arrays.append(layout.view(data))
    payload = Payload(arrays)
    _check_unary_size(payload.size, "request")
    engine.context.check_size(payload.size, "the request")
    for value, description in zip(values, payload.packing.tensors, strict=True):
        value.tensor.CopyFrom(description)
    if payload.size <= INLINE_BYTES:
        return payload.tobytes()
    region = engine.context.region(payload.size)
    payload.write(region.memory)
    return region


def _scatter_bytes(response: pb.Response, attachment: Attachment) -> None:
    _check_unary_size(len(attachment), "response")
    tensors: list[tensor_pb2.Tensor] = [value.tensor for value in response.execute.outputs if not value.buffer]
    if response.HasField("fetch_output"):
        tensors.append(response.fetch_output.tensor)
    memory = memory_of(attachment)
    for tensor in tensors:
        tensor.data = read_layout(tensor, len(memory)).view(memory).tobytes()
        tensor.byte_offset = 0


def _check_unary_size(size: int, what: str) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise ResourceExhausted(
            f"the {what} holds {size} bytes, but a unary call carries at most {MAX_MESSAGE_BYTES}; use the stream"
        )
