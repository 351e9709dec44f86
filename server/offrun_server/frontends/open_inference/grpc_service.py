"""`inference.GRPCInferenceService` on grpc.aio."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import grpc
import numpy as np
from google.protobuf.message import Message

from offrun import Error, InvalidArgument, Unsupported
from offrun._wire.messages import Data, field_header, sized_field

from ...engine.engine import Engine
from ...models import inference_pb2 as oip
from ..access import Access
from ..grpc_service import abort, metadata_of, role_of
from ..parsing import parse
from .calls import Call, Caller, Pending, check_count, check_raw, read_answer, remembered, translate
from .catalog import NO_SHARED_MEMORY, Catalog
from .tensors import Input

SERVICE = "inference.GRPCInferenceService"

# On one stream. Past either the server stops reading it.
_MAX_UNANSWERED, _MAX_UNANSWERED_BYTES = 256, 256 << 20
_MAX_RESPONSE_BYTES = (1 << 31) - (1 << 20)
_RESPONSE_FIELD, _ID_FIELD, _RAW_OUTPUT_FIELD = 2, 3, 6
# Triton's C++ client takes a stream's call to be unfinished until it sees this.
_FINAL_PARAMETERS = {"triton_final_response": oip.InferParameter(bool_param=True)}
_FINAL = oip.ModelInferResponse(parameters=_FINAL_PARAMETERS).SerializeToString()
_CONTENTS = {
    "BOOL": "bool_contents",
    **{f"INT{bits}": "int_contents" for bits in (8, 16, 32)},
    **{f"UINT{bits}": "uint_contents" for bits in (8, 16, 32)},
    **{datatype: f"{datatype.lower()}_contents" for datatype in ("INT64", "UINT64", "FP32", "FP64")},
}

# A stream's call: its id, its model, and what became of it.
type _Started = tuple[str, str, Pending | Error]


class InferenceService:
    def __init__(self, engine: Engine, catalog: Catalog, access: Access) -> None:
        self._limits, self._caller, self._catalog, self._access = engine.context.limits, Caller(engine), catalog, access
        self._readers: set[anyio.CancelScope] = set()

    def handler(self) -> grpc.GenericRpcHandler:
        catalog = self._catalog
        answers: dict[str, Callable[[Any, Any], Message | Awaitable[Message]]] = {
            "ServerLive": lambda request, role: oip.ServerLiveResponse(live=True),
            "ServerReady": lambda request, role: catalog.server_ready(),
            "ServerMetadata": lambda request, role: catalog.server_metadata(),
            "ModelReady": lambda request, role: catalog.model_ready(request.name, request.version),
            "ModelMetadata": lambda request, role: catalog.model_metadata(request.name, request.version),
            "ModelConfig": lambda request, role: catalog.model_config(request.name, request.version),
            "ModelStatistics": lambda request, role: catalog.statistics(request.name, request.version),
            "RepositoryIndex": lambda request, role: catalog.index(request.ready),
            "RepositoryModelLoad": lambda request, role: catalog.load(role(), _model_of(request), request.parameters),
            "RepositoryModelUnload": lambda request, role: catalog.unload(
                role(), _model_of(request), request.parameters
            ),
        }
        methods: dict[str, Any] = {name: self._plain(name, answer) for name, answer in answers.items()}
        methods["ModelInfer"] = grpc.unary_unary_rpc_method_handler(self._infer)
        methods["ModelStreamInfer"] = grpc.stream_stream_rpc_method_handler(self._stream)
        for kind in ("System", "Cuda"):
            for verb in ("Register", "Status", "Unregister"):
                methods[f"{kind}SharedMemory{verb}"] = grpc.unary_unary_rpc_method_handler(_no_shared_memory)
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    def finish_streams(self) -> None:
        """End each stream once it has answered what it has read."""
        for reader in self._readers:
            reader.cancel()

    def _plain(self, name: str, answer: Callable[[Any, Any], Message | Awaitable[Message]]) -> Any:
        method = oip.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods_by_name[name]
        request_type = getattr(oip, method.input_type.name)

        async def handle(message: bytes, context: Any) -> bytes:
            try:
                response = answer(parse(request_type, message), lambda: role_of(self._access, metadata_of(context)))
                return (response if isinstance(response, Message) else await response).SerializeToString()
            except Error as error:
                await abort(context, error)

        return grpc.unary_unary_rpc_method_handler(handle)

    async def _infer(self, message: bytes, context: Any) -> bytes:
        try:
            request = parse(oip.ModelInferRequest, message)
            request_id, model = request.id, request.model_name
            done, exchange = self._start(request, len(message), context)
            del request, message
            try:
                return b"".join(_response(model, request_id, *await done))
            finally:
                exchange.abandon()  # grpcio cancels this task when the caller goes away.
        except Error as error:
            await abort(context, error)

    def _start(self, request: oip.ModelInferRequest, size: int, context: Any) -> Pending:
        try:
            self._limits.check("max_http_body_bytes", size, "the request is {} bytes")
            call, tensors = _read_request(request)
            traceparent = metadata_of(context).get("traceparent", "")
            return self._caller.start(call, tensors, traceparent, context.time_remaining())
        except Error as error:
            self._catalog.count_refusal(request.model_name, request.model_version, error)
            raise

    async def _stream(self, requests: Any, context: Any) -> None:
        """Calls run together and are answered in order, as Triton's are. An error ends only its own call."""
        started: asyncio.Queue[_Started | None] = asyncio.Queue()
        answered, reader = asyncio.Event(), anyio.CancelScope()
        sizes: deque[int] = deque()  # Of the requests that have no answer yet.

        async def read() -> None:
            with reader:
                while (message := await context.read()) is not grpc.aio.EOF:
                    started.put_nowait(self._start_in_stream(message, context))
                    sizes.append(len(message))
                    del message
                    while len(sizes) >= _MAX_UNANSWERED or sum(sizes) >= _MAX_UNANSWERED_BYTES:
                        answered.clear()
                        await answered.wait()
            started.put_nowait(None)

        self._readers.add(reader)
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(read)
                with contextlib.suppress(grpc.aio.InternalError):  # The client went away in mid-write.
                    while (each := await started.get()) is not None:
                        await context.write(await _stream_response(*each))
                        del each
                        sizes.popleft()
                        answered.set()
                reader.cancel()
        finally:
            self._readers.discard(reader)
            while not started.empty():
                if (each := started.get_nowait()) is not None and isinstance(each[2], Pending):
                    each[2].exchange.abandon()

    def _start_in_stream(self, message: bytes, context: Any) -> _Started:
        request_id = model = ""
        try:
            request = parse(oip.ModelInferRequest, message)
            request_id, model = request.id, request.model_name
            return request_id, model, self._start(request, len(message), context)
        except Error as error:
            return request_id, model, error.with_traceback(None)


async def _no_shared_memory(message: bytes, context: Any) -> None:
    await abort(context, Unsupported(NO_SHARED_MEMORY))


def _model_of(request: oip.RepositoryModelRequest) -> str:
    return request.model_name or request.repository_name


def _read_request(request: oip.ModelInferRequest) -> tuple[Call, list[bytes]]:
    """This takes the request apart, so that what is left of it is the same from call to call."""
    check_count(max(len(request.inputs), len(request.raw_input_contents)), len(request.outputs))
    request.ClearField("id")
    if tensors := request.raw_input_contents[:]:
        request.ClearField("raw_input_contents")
        call: Call = _translate(request.SerializeToString())
        if len(tensors) != len(call.inputs):
            raise InvalidArgument(f"the request has {len(call.inputs)} inputs, but {len(tensors)} raw_input_contents")
        check_raw(call, tensors)
        return call, tensors
    contents = [dict(each.contents.ListFields()) for each in request.inputs]
    for each in request.inputs:
        each.ClearField("contents")
    call = _translate(request.SerializeToString())
    return call, [_pack(*pair) for pair in zip(call.inputs, contents, strict=True)]


def _pack(tensor: Input, contents: dict[Any, Any]) -> bytes:
    wanted = _CONTENTS.get(tensor.datatype, "raw_input_contents")
    for field in contents:
        if field.name != wanted:
            raise InvalidArgument(f"{tensor} has its values in {field.name}, but they belong in {wanted}")
    return tensor.pack_array(np.asarray(next(iter(contents.values()), ())))


@remembered
def _translate(description: bytes) -> Call:
    request = oip.ModelInferRequest.FromString(description)
    for each in request.inputs:
        if each.contents.ListFields():
            raise InvalidArgument(f"input {each.name!r} has contents, but the request has raw_input_contents; send one")
    inputs = [(each.name, each.datatype, list(each.shape), _parameters(each)) for each in request.inputs]
    outputs = [(each.name, _parameters(each)) for each in request.outputs]
    return translate(request.model_name, request.model_version, _parameters(request), inputs, outputs)


def _parameters(owner: Any) -> dict[str, Any]:
    return {key: next((value for _, value in each.ListFields()), None) for key, each in owner.parameters.items()}


def _response(model: str, request_id: str, response: bytes, memory: memoryview) -> list[Data]:
    """A ModelInferResponse in pieces, so that each tensor is copied only when they are joined."""
    head, tensors = _describe(response, model)
    pieces: list[Data] = [head]
    if encoded := request_id.encode():
        pieces += sized_field(_ID_FIELD, encoded)
    for header, place in tensors:
        pieces += header, memory[place]
    return pieces


@remembered
def _describe(response: bytes, model: str) -> tuple[bytes, list[tuple[bytes, slice]]]:
    version, outputs = read_answer(response)
    described = [oip.InferTensor(name=each.name, datatype=each.datatype, shape=each.shape) for each in outputs]
    head = oip.ModelInferResponse(model_name=model, model_version=version, outputs=described).SerializeToString()
    sizes = [each.place.stop - each.place.start for each in outputs]
    if sum(sizes) > _MAX_RESPONSE_BYTES:
        raise Unsupported(
            f"the outputs are {sum(sizes)} bytes, but a gRPC message holds under 2 GiB; use HTTP or the SDK"
        )
    return head, [
        (field_header(_RAW_OUTPUT_FIELD, size), each.place) for size, each in zip(sizes, outputs, strict=True)
    ]


async def _stream_response(request_id: str, model: str, pending: Pending | Error) -> bytes:
    try:
        if isinstance(pending, Error):
            raise pending
        try:
            pieces = [*_response(model, request_id, *await pending.done), _FINAL]
        finally:
            pending.exchange.abandon()
    except Error as error:
        failed = oip.ModelInferResponse(id=request_id, parameters=_FINAL_PARAMETERS)
        return oip.ModelStreamInferResponse(error_message=str(error), infer_response=failed).SerializeToString()
    return b"".join(sized_field(_RESPONSE_FIELD, *pieces))
