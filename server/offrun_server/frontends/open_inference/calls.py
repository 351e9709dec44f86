"""An inference request, checked and put to the engine, and the engine's answer in the protocol's terms."""

import asyncio
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from offrun import InvalidArgument, NotFound, ResourceExhausted
from offrun._dtypes import DType, Shape, check_booleans
from offrun._wire.messages import Attachment, Data, view_of
from offrun._wire.tensors import ANY_LENGTH, Packing, Payload, packing_for, read_layout
from offrun.v1 import execution_pb2 as pb
from offrun.v1 import tensor_pb2

from ...engine.engine import Engine, request_ids
from ...engine.exchange import Exchange
from ...engine.leases import Lease
from ...engine.responses import parsed_response
from ...engine.roles import Role
from .tensors import Input, brief, checked_input, datatype_of

log = logging.getLogger("offrun")

type Parameters = Mapping[str, Any]

MAX_TENSORS = 4096
MAX_DESCRIPTION_BYTES = 1 << 20
_REMEMBERED_BYTES = 4096
# These say how tensors or responses travel, and the transport reads the ones that it needs.
_FRAMING = {"binary_data", "binary_data_output", "binary_data_size", "triton_enable_empty_final_response"}
# These ask for nothing while they are zero, false or empty, as some clients always send them.
_OFF_WHEN_EMPTY = {"classification", "priority", "sequence_end", "sequence_id", "sequence_start"}


def remembered[T](read: Callable[..., T]) -> Callable[..., T]:
    """Cache `read` by its arguments, unless the first, a description, is long. Callers send the same ones each time."""
    cached = functools.lru_cache(1024)(read)

    def read_or_recall(description: bytes, *rest: str) -> T:
        if len(description) <= _REMEMBERED_BYTES:
            return cached(description, *rest)
        if len(description) > MAX_DESCRIPTION_BYTES:
            raise ResourceExhausted(
                f"names, shapes and parameters take {len(description)} bytes, but the most is {MAX_DESCRIPTION_BYTES}"
            )
        return read(description, *rest)

    return read_or_recall


class Call(NamedTuple):
    """All of a request but its id and its tensors' bytes."""

    model: str
    inputs: tuple[Input, ...]
    packing: Packing
    timeout: float
    request: bytes  # The engine's.


def translate(
    model: str,
    version: str,
    parameters: Parameters,
    inputs: Sequence[tuple[str, str, Sequence[Any], Parameters]],
    outputs: Sequence[tuple[str, Parameters]],
) -> Call:
    """An input is its name, datatype, shape and parameters."""
    timeout = parameters.get("timeout", 0)
    if type(timeout) is not int or timeout < 0:
        raise InvalidArgument(
            f"the parameter 'timeout' is {brief(timeout)}, but must be a whole number of microseconds"
        )
    _check_parameters({key: value for key, value in parameters.items() if key != "timeout"}, "the request")
    for role, tensors in (("input", inputs), ("output", outputs)):
        for name, *_, own in tensors:
            _check_parameters(own, f"{role} {brief(name)}")
    checked = tuple(checked_input(name, datatype, shape) for name, datatype, shape, _ in inputs)
    if (size := sum(each.nbytes for each in checked)) >= 1 << 62:
        raise InvalidArgument(f"the inputs' shapes need {size} bytes, which no request can have")
    packing = packing_for.__wrapped__(tuple((each.dtype, each.shape) for each in checked))  # The call is cached whole.
    values = [tensor_pb2.Value(name=each.name, tensor=at) for each, at in zip(checked, packing.tensors, strict=True)]
    names = [name for name, _ in outputs]
    infer = pb.InferRequest(model=model, version=version_number(model, version), inputs=values, outputs=names)
    request = pb.Request(infer=infer, timeout=timeout / 1e6)
    return Call(model, checked, packing, request.timeout, request.SerializeToString())


def check_count(inputs: int, outputs: int) -> None:
    if max(inputs, outputs) > MAX_TENSORS:
        raise ResourceExhausted(f"the request has {inputs} inputs and {outputs} outputs, but the most is {MAX_TENSORS}")


def version_number(model: str, version: str) -> int:
    """0 is the default version."""
    if not version:
        return 0
    if not (version.isascii() and version.isdigit() and len(version) < 19 and int(version)):
        raise NotFound(f"model {brief(model)} has no version {brief(version)}; versions are numbers from 1")
    return int(version)


def _check_parameters(parameters: Parameters, owner: str) -> None:
    for key, value in parameters.items():
        # "np" is MLServer's word for a plain tensor.
        if key in _FRAMING or (key in _OFF_WHEN_EMPTY and not value) or (key, value) == ("content_type", "np"):
            continue
        if key != "priority":
            raise InvalidArgument(
                f"{owner} has the parameter {brief(key)}, which is not supported, and ignoring it could change results"
            )
        _note_priority()


@functools.cache
def _note_priority() -> None:
    log.info("ignoring the request parameter 'priority', which does not change results: calls run as they arrive")


class Output(NamedTuple):
    name: str
    datatype: str
    dtype: DType
    shape: Shape
    place: slice  # In the attachment.


class Answer(NamedTuple):
    version: str
    outputs: list[Output]


def read_answer(response: bytes) -> Answer:
    """Raises the response's error."""
    parsed, outputs = parsed_response(response), []
    for value in parsed.execute.outputs:
        layout = read_layout(value.tensor, ANY_LENGTH)
        datatype = datatype_of(layout.dtype, f"output {value.name!r}")
        outputs.append(Output(value.name, datatype, layout.dtype, layout.shape, slice(layout.offset, layout.end)))
    return Answer(str(parsed.execute.model_version), outputs)


class Pending(NamedTuple):
    """`done` gets the engine's response and its attachment. Abandon the exchange once they are no longer wanted."""

    done: asyncio.Future[tuple[bytes, memoryview]]
    exchange: Exchange


class Caller:
    """Starts calls on one lease, which owns nothing but the calls in flight."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @functools.cached_property
    def _lease(self) -> Lease:
        lease = self._engine.leases.open(Role.CALL)
        lease.hold()
        return lease

    def start(self, call: Call, tensors: Sequence[Data], traceparent: str, time_left: float | None = None) -> Pending:
        """Each of `tensors` must have its input's size."""
        request = pb.Request.FromString(call.request)
        request.id = next(request_ids)
        if time_left is not None:
            request.timeout = max(min(time_left, call.timeout or time_left), 1e-6)
        if traceparent:
            request.traceparent = traceparent
        done = asyncio.get_running_loop().create_future()

        def sink(request_id: int, response: bytes, attachment: Attachment, lent: Attachment) -> None:
            if not done.done():
                done.set_result((response, view_of(attachment)))

        return Pending(done, self._engine.accept(self._lease, request, self._attach(call.packing, tensors), sink))

    def _attach(self, packing: Packing, tensors: Sequence[Data]) -> Attachment:
        self._engine.context.check_size(packing.size, "the request")
        return self._engine.context.attach(Payload([np.frombuffer(data, np.uint8) for data in tensors], packing))


def check_raw(call: Call, tensors: Sequence[Data]) -> None:
    for each, data in zip(call.inputs, tensors, strict=True):
        if len(data) != each.nbytes:
            raise InvalidArgument(f"{each} needs {each.nbytes} bytes, but has {len(data)}")
        if each.datatype == "BOOL":
            check_booleans(np.frombuffer(data, np.uint8), each)
