"""What a loaded executable and a published model have in common: they are called."""

import abc
import copy
import dataclasses
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Any, Self

import numpy as np

from .._errors import InvalidArgument
from .._links.lane import Call
from .._session import Prepared, Session, checked_timeout
from .._signature import Specs, TensorSpec
from .._trees import split_arguments
from .._wire.tensors import Packing, Payload
from ..v1 import execution_pb2 as pb
from .buffer import Arguments
from .remote import Mode, Remote

_MAX_PLANS = 1024
_UNCHANGED: Any = object()


@dataclasses.dataclass(slots=True)
class _Plan:
    """A checked request for arguments of certain names and types. Later calls with the same need only its bytes."""

    request: Prepared
    packing: Packing


@dataclasses.dataclass
class Signature:
    """Shared by all views of one callable. `weights` are the inputs that a call may leave out."""

    inputs: Specs
    outputs: Specs
    weights: Collection[int] = ()
    plans: dict[object, _Plan] = dataclasses.field(default_factory=dict)


class Calling(Remote[Mode], abc.ABC):
    def __init__(self, session: Session, signature: Signature) -> None:
        self._session, self._signature = session, signature
        self._ask: Callable[..., Awaitable[Call]] = session.ask
        self._timeout = session.timeout
        self._selected: tuple[str, ...] = ()

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self._signature.inputs.required

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self._signature.outputs.specs

    def with_options(
        self, *, timeout: float | None = _UNCHANGED, outputs: Iterable[str | int] | str | None = _UNCHANGED
    ) -> Self:
        """A view of the same thing with another timeout, or whose calls return only some `outputs`."""
        view, known = copy.copy(self), self._signature.outputs
        if timeout is not _UNCHANGED:
            view._timeout = checked_timeout(timeout)
        if outputs is None:
            view._selected = ()
        elif outputs is not _UNCHANGED:
            indices = known.indices([outputs] if isinstance(outputs, str) else outputs)
            view._selected = tuple(known.names[index] for index in indices)
            if not indices:
                raise InvalidArgument("outputs is empty; name at least one, or pass None for all")
        return view

    @abc.abstractmethod
    def _call_request(self, arguments: Arguments) -> tuple[pb.Request, Payload]: ...

    async def _call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
        values = (*args, *kwargs.values())
        types = tuple([(value.dtype, value.shape) if type(value) is np.ndarray else None for value in values])
        plan = self._signature.plans.get((self._selected, tuple(kwargs), types))
        if plan is not None:
            payload, repeatable = Payload(values, plan.packing), True
        else:
            plan, payload, repeatable = self._plan(args, kwargs)
        call = await self._ask(plan.request, payload, timeout=self._timeout, repeatable=repeatable)
        if len(call.attachment) != plan.request.expected_bytes:
            request = pb.Request.FromString(plan.request.body)
            request.expected_bytes = len(call.attachment)
            plan.request = Prepared.of(request)
        return call

    def _plan(self, args: tuple[Any, ...], kwargs: Mapping[Any, Any]) -> tuple[_Plan, Payload, bool]:
        signature = self._signature
        inputs, outputs, plans = signature.inputs, signature.outputs, signature.plans
        args, kwargs = split_arguments(args, kwargs)
        indices = inputs.bind([None] * len(args) + list(kwargs), signature.weights)
        arguments = Arguments(self._session, inputs, indices, [*args, *kwargs.values()])
        key = (self._selected, tuple(kwargs), arguments.types)
        if not arguments.has_buffers and (plan := plans.get(key)):
            return plan, Payload(arguments.values, plan.packing), True  # type: ignore[arg-type]

        request, payload = self._call_request(arguments.check())
        returned = outputs.indices(self._selected) or range(len(outputs))
        request.expected_bytes = sum(outputs.specs[index].nbytes or 0 for index in returned)
        plan = _Plan(Prepared.of(request), payload.packing)
        if not arguments.has_buffers:
            if len(plans) >= _MAX_PLANS:
                plans.clear()
            plans[key] = plan
        return plan, payload, not arguments.has_buffers
