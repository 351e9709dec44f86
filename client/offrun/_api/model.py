"""Published models."""

import dataclasses
import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from .._errors import InvalidArgument
from .._replicas import Replicas
from .._session import Session
from .._signature import Specs, TensorSpec, spec_from_proto
from .._tensor import Outputs
from .._wire.tensors import Payload
from ..v1 import execution_pb2 as pb
from .buffer import Arguments, pack
from .calling import Calling, Signature
from .remote import Mode, operation
from .results import read_outputs


@dataclasses.dataclass(frozen=True)
class ModelInfo:
    """One version of a model, from `Client.models`.

    `state` is "ready", "loading", "stored" (it loads when asked for) or "failed", and `reason` says why.
    The fields after that are filled in only while it is loaded.
    """

    name: str
    version: int
    state: str
    reason: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    runtime: str
    device: str
    batching: bool


def read_model_info(info: pb.ModelInfo) -> ModelInfo:
    inputs, outputs = (tuple(map(spec_from_proto, specs)) for specs in (info.inputs, info.outputs))
    state = (info.name, info.version, info.state, info.reason)
    return ModelInfo(*state, inputs, outputs, info.runtime, info.device, info.batching)


@dataclasses.dataclass
class _Signature(Signature):
    version: int = 0


class Model(Calling[Mode]):
    """A published model, from `Client.model`. Call it like a loaded executable. It outlasts server restarts."""

    _signature: _Signature

    def __init__(self, session: Session, request: pb.ModelRequest, replicas: Replicas) -> None:
        super().__init__(session, _Signature(Specs("input", ()), Specs("output", ())))
        self._request = request
        if session.dialer.cookies:
            self._ask = functools.partial(replicas.ask, request)

    @property
    def name(self) -> str:
        return self._request.name

    @property
    def version(self) -> int:
        """The version that `inputs` and `outputs` describe: the last one seen."""
        return self._signature.version

    @operation
    async def __call__(self, /, *args: Any, **kwargs: Any) -> Outputs:
        """Run in one round trip. Inputs go by position, by keyword or as one mapping."""
        signature = self._signature
        inputs, outputs = signature.inputs, signature.outputs
        try:
            call = await self._call(args, kwargs)
        except InvalidArgument:
            await self._refresh()  # The arguments may be right for a version that has come since.
            if signature.inputs is inputs and signature.outputs is outputs:
                raise
            call = await self._call(args, kwargs)
        results = read_outputs(call)
        if call.response.execute.model_version != signature.version:  # type: ignore[union-attr]
            await self._refresh()
        return results

    async def _refresh(self) -> None:
        call = await self._ask(pb.Request(model=self._request), timeout=self._timeout, repeatable=True)
        info, signature = read_model_info(call.result().model), self._signature
        signature.version = info.version
        if (info.inputs, info.outputs) != (signature.inputs.specs, signature.outputs.specs):
            signature.inputs, signature.outputs = Specs("input", info.inputs), Specs("output", info.outputs)
            signature.plans = {}

    def _call_request(self, arguments: Arguments) -> tuple[pb.Request, Payload]:
        model, names = self._request, self._signature.inputs.names
        request = pb.Request(infer=pb.InferRequest(model=model.name, version=model.version, outputs=self._selected))
        # By name, as the version that answers may have its inputs in another order.
        return request, pack([arguments], lambda index, **fields: request.infer.inputs.add(name=names[index], **fields))

    def __repr__(self) -> str:
        return f"Model({self.name!r} version {self.version}: {self._signature.inputs} -> {self._signature.outputs})"


def model_request(name: str, version: int | None) -> pb.ModelRequest:
    try:
        if version is not None and (isinstance(version, bool) or operator.index(version) < 1):
            raise ValueError
        return pb.ModelRequest(name=name + "", version=version)
    except TypeError, ValueError:
        raise InvalidArgument(
            f"the model is {name!r} version {version!r}, but must be a string and a number from 1, or None"
        ) from None


def publish_request(
    name: str, buckets: Mapping[str, Iterable[int]] | None, pad: Mapping[str, float] | None, **others: Any
) -> pb.PublishRequest:
    """The server checks the values. Here they need only have types that can be sent."""
    request = pb.PublishRequest(name=model_request(name, None).name)
    for key, value in {"buckets": buckets, "pad": pad, **others}.items():
        try:
            if key == "buckets" and value is not None:
                value = {axis: pb.Shape(sizes=list(sizes)) for axis, sizes in value.items()}
            request.MergeFrom(pb.PublishRequest(**{key: value}))
        except (TypeError, ValueError, AttributeError) as error:
            raise InvalidArgument(f"publish cannot take {key}={value!r}: {error}") from None
    return request
