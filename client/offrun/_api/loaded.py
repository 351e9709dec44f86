"""An executable on a device."""

import copy
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._dtypes import Array, format_type
from .._errors import InvalidArgument
from .._programs.weights import Params, named_weights
from .._session import Handle, Prepared, checked_timeout
from .._signature import Specs, TensorSpec
from .._tensor import Outputs, Tensor, as_array
from .._trees import split_arguments
from .._wire.tensors import Packing, Payload, read_layout
from ..v1 import execution_pb2 as pb
from .buffer import Arguments, pack
from .execution import Execution, Target
from .remote import Mode, Owned, operation
from .results import read_outputs, take_memory

_MAX_PLANS = 256
_UNCHANGED: Any = object()


@dataclasses.dataclass(slots=True)
class _Plan:
    """A checked request for arguments of certain names and types. Later calls with the same need only its bytes."""

    request: Prepared
    packing: Packing


class LoadedExecutable(Owned[Mode]):
    """Call it, or use `set_input`, `execute` and `fetch_output`. Neither way disturbs the other."""

    def __init__(self, handle: Handle, inputs: Specs, outputs: Specs, devices: tuple[str, ...]) -> None:
        super().__init__(handle)
        self._target = Target(handle, inputs, outputs, devices)
        self._timeout = self._session.timeout
        self._selected: tuple[int, ...] = ()
        self._plans: dict[object, _Plan] = {}
        self._fetched_bytes: dict[int, int] = {}

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self._target.inputs.required

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self._target.outputs.specs

    @property
    def device(self) -> str:
        return self._target.devices[0]

    @property
    def devices(self) -> tuple[str, ...]:
        """One for each replica."""
        return self._target.devices

    def with_options(
        self, *, timeout: float | None = _UNCHANGED, outputs: Iterable[str | int] | str | None = _UNCHANGED
    ) -> "LoadedExecutable[Mode]":
        """A view of the same handle with another timeout, or whose calls return only some `outputs`."""
        view = copy.copy(self)
        if timeout is not _UNCHANGED:
            view._timeout = checked_timeout(timeout)
        if outputs is None:
            view._selected = ()
        elif outputs is not _UNCHANGED:
            view._selected = tuple(self._target.outputs.indices([outputs] if isinstance(outputs, str) else outputs))
            if not view._selected:
                raise InvalidArgument("outputs is empty; name at least one, or pass None for all")
        return view

    @operation
    async def __call__(self, /, *args: Any, **kwargs: Any) -> Outputs:
        """Run in one round trip. Inputs go by position, by keyword or as one mapping."""
        values = (*args, *kwargs.values())
        types = tuple([(value.dtype, value.shape) if type(value) is np.ndarray else None for value in values])
        plan = self._plans.get((self._selected, tuple(kwargs), types))
        if plan is not None and not self._handle.deleted:
            payload, repeatable = Payload(values, plan.packing), True
        else:
            plan, payload, repeatable = self._plan(args, kwargs)
        call = await self._session.ask(plan.request, payload, timeout=self._timeout, repeatable=repeatable)
        if len(call.attachment) != plan.request.expected_bytes:
            request = pb.Request.FromString(plan.request.body)
            request.expected_bytes = len(call.attachment)
            plan.request = Prepared.of(request)
        return read_outputs(call)

    def _plan(self, args: tuple[Any, ...], kwargs: Mapping[Any, Any]) -> tuple[_Plan, Payload, bool]:
        number, target = self._number, self._target
        args, kwargs = split_arguments(args, kwargs)
        indices = target.inputs.bind([None] * len(args) + list(kwargs), target.weights)
        arguments = Arguments(self._session, target.inputs, indices, [*args, *kwargs.values()])
        key = (self._selected, tuple(kwargs), arguments.types)
        if not arguments.has_buffers and (plan := self._plans.get(key)):
            return plan, Payload(arguments.values, plan.packing), True  # type: ignore[arg-type]

        values, payload = pack([arguments.check()])
        outputs = [self.outputs[index] for index in self._selected]
        execute = pb.ExecuteRequest(loaded=number, inputs=values, outputs=[spec.name for spec in outputs], call=True)
        expected = sum(spec.nbytes or 0 for spec in outputs or self.outputs)
        plan = _Plan(Prepared.of(pb.Request(execute=execute, expected_bytes=expected)), payload.packing)
        if not arguments.has_buffers:
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            self._plans[key] = plan
        return plan, payload, not arguments.has_buffers

    @operation
    async def set_input(self, name: str | int, value: Any) -> None:
        """Store an input for `execute`, by name or position. It lasts until it is replaced."""
        inputs = self._target.inputs
        (stored,), payload = pack([Arguments(self._session, inputs, [inputs.index(name)], [value]).check()])
        request = pb.SetInputRequest(
            loaded=self._number,
            index=stored.index,
            buffer=stored.buffer,
            tensor=None if stored.buffer else stored.tensor,
        )
        await self._session.ask(pb.Request(set_input=request), payload, timeout=self._timeout)

    @operation
    async def load_params(self, params: Params) -> None:
        """Store weights, from a mapping or a file. Every kind of run uses them for the inputs that it is not given."""
        weights = await self._session.driver.offload(lambda: named_weights(params))
        inputs = self._target.inputs
        arguments = Arguments(self._session, inputs, inputs.indices(weights), weights.values()).check()
        values, payload = pack([arguments])
        request = pb.Request(load_params=pb.LoadParamsRequest(loaded=self._number, params=values))
        await self._session.ask(request, payload, timeout=self._timeout)
        self._target.weights.update(zip(arguments.indices, arguments.types, strict=True))
        self._plans.clear()

    @operation
    async def execute(self) -> None:
        """Run on the stored inputs, and store the outputs for `fetch_output`."""
        await self._session.ask(pb.Request(execute=pb.ExecuteRequest(loaded=self._number)), timeout=self._timeout)

    @operation
    async def fetch_output(self, name: str | int, out: Any = None) -> Tensor:
        """Read an output of the last `execute`, by name or position. `out` is an array of yours to fill."""
        index = self._target.outputs.index(name)
        destination = None if out is None else _writable(out)
        request = pb.Request(
            fetch_output=pb.FetchOutputRequest(loaded=self._number, index=index),
            expected_bytes=self.outputs[index].nbytes or self._fetched_bytes.get(index, 0),
        )
        call = await self._session.ask(request, timeout=self._timeout, repeatable=True)
        memory = take_memory(call)
        self._fetched_bytes[index] = len(memory)
        result = read_layout(call.result().fetch_output.tensor, len(memory)).view(memory)
        if destination is None:
            return Tensor(result)
        if (destination.dtype, destination.shape) != (result.dtype, result.shape):
            raise InvalidArgument(
                f"out is {format_type(destination.dtype, destination.shape)}, "
                f"but output {self.outputs[index].name!r} is {format_type(result.dtype, result.shape)}"
            )
        destination[...] = result
        return Tensor(destination)

    def execution(self, inputs: Any = None) -> Execution[Mode]:
        """Prepare a run whose outputs stay on the server.

        `inputs` is nothing, one buffer, a list, or a list for each device. Host arrays may stand in for buffers.
        """
        return Execution(self._target, inputs, self._timeout)

    def __repr__(self) -> str:
        return f"LoadedExecutable({self._target.inputs} -> {self._target.outputs} on {', '.join(self.devices)})"


def _writable(out: Any) -> Array:
    """`out`'s own memory. Filling a converted copy would leave the caller's array unchanged."""
    array = as_array(out, what="out")
    lazy_view = hasattr(out, "is_conj") and (out.is_conj() or out.is_neg())
    on_host = hasattr(out, "__dlpack_device__") and out.__dlpack_device__()[0] == 1
    # A JAX array is immutable, whatever its capsule says.
    if not on_host or lazy_view or not array.flags.writeable or hasattr(out, "block_until_ready"):
        raise InvalidArgument(f"out is a {type(out).__name__} that cannot be written; pass a writable host array")
    if isinstance(out, np.ndarray) and not out.dtype.isnative:
        raise InvalidArgument(f"out has the byte order of {out.dtype.str!r}, but must have this machine's")
    return array
