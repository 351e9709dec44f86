"""Runs whose outputs stay on the server."""

import copy
import dataclasses
import operator
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any

from .._dtypes import DType, Shape, Types
from .._errors import InvalidArgument
from .._links.asynchronous import AsyncDriver
from .._links.lane import Call
from .._session import Handle
from .._signature import Specs, TensorSpec, check_donations, spec_from_proto, spec_to_proto
from .._tensor import Outputs
from .._wire.tensors import Payload
from ..v1 import execution_pb2 as pb
from .buffer import Arguments, Buffer, pack
from .remote import Async, Blocking, Mode, Owned, Remote, operation
from .results import read_outputs, read_types


async def specialize(handle: Handle, inputs: Specs, types: Types, timeout: float | None) -> tuple[TensorSpec, ...]:
    """The outputs of an executable, loaded or not, for inputs of these types."""
    specs = [spec_to_proto(TensorSpec(name, *given)) for name, given in zip(inputs.names, types, strict=True)]
    request = pb.SpecializeRequest(executable=handle.within(handle.session), inputs=specs)
    call = await handle.session.ask(pb.Request(specialize=request), timeout=timeout, repeatable=True)
    return tuple(map(spec_from_proto, call.result().specialize.outputs))


@dataclasses.dataclass
class Target:
    """What the client knows of a loaded executable."""

    handle: Handle
    inputs: Specs
    outputs: Specs
    devices: tuple[str, ...]
    weights: dict[int, tuple[DType, Shape]] = dataclasses.field(default_factory=dict)
    _specialized: dict[Types, tuple[TensorSpec, ...]] = dataclasses.field(default_factory=dict)

    async def outputs_for(self, arguments: Arguments, timeout: float | None) -> tuple[TensorSpec, ...]:
        if self.outputs.all_fixed:
            return self.outputs.specs
        given = self.weights | dict(zip(arguments.indices, arguments.types, strict=True))
        types = self.inputs.types_with(given)
        outputs = self._specialized.get(types) or await specialize(self.handle, self.inputs, types, timeout)
        if len(self._specialized) >= 256:
            self._specialized.clear()
        self._specialized[types] = outputs
        return outputs


class ExecuteContext(Owned[Mode]):
    """A PJRT execute context, from `Client.create_context`."""


class Execution(Remote[Mode]):
    """One run, from `LoadedExecutable.execution`. Each option returns a new `Execution`.

    A buffer given for a donated input is consumed. Outputs are `[device][output]`.
    """

    def __init__(self, target: Target, inputs: Any, timeout: float | None) -> None:
        self._session = target.handle.session
        self._target, self._timeout = target, timeout
        self._options = pb.ExecutionOptions()
        self._context: ExecuteContext[Mode] | None = None
        self._arguments = [
            Arguments(self._session, target.inputs, target.inputs.bind([None] * len(row), target.weights), row).check()
            for row in _rows(inputs, len(target.devices))
        ]

    def launch_id(self, launch_id: int) -> Execution[Mode]:
        """Tag the run, so that PJRT can match the launches of a program that spans devices."""
        if not (hasattr(launch_id, "__index__") and -(2**31) <= launch_id < 2**31):
            raise InvalidArgument(f"launch_id is {launch_id!r}, but must be a 32-bit integer")
        changed = self._copy()
        changed._options.launch_id = operator.index(launch_id)
        return changed

    def non_donatable_input_indices(self, indices: Iterable[int | str]) -> Execution[Mode]:
        """Keep these inputs usable, although the program marks them as donated."""
        changed = self._copy()
        changed._options.non_donatable_input_indices[:] = map(self._target.inputs.index, indices)
        return changed

    def context(self, context: ExecuteContext[Mode]) -> Execution[Mode]:
        """Run with an execute context."""
        if not isinstance(context, ExecuteContext):
            raise InvalidArgument(f"context is a {type(context).__name__}; make one with client.create_context()")
        changed = self._copy()
        changed._context = context
        return changed

    def run(self: Execution[Async]) -> Coroutine[Any, Any, list[list[Buffer[Async]]]]:
        """Run, and return once every device has finished. For the async client."""
        if not isinstance(self._session.driver, AsyncDriver):
            raise InvalidArgument("run is for the async client; on the blocking one use run_sync()")
        return self._run()

    def run_sync(self: Execution[Blocking]) -> list[list[Buffer[Blocking]]]:
        """Run, and return once every device has finished. For the blocking client."""
        if isinstance(self._session.driver, AsyncDriver):
            raise InvalidArgument("run_sync would block the event loop; on the async client use `await run()`")
        return self._session.driver.run(self._run())  # type: ignore[no-any-return]

    @operation
    async def submit(self) -> list[list[Buffer[Mode]]]:
        """Start the run, and return its buffers at once. If it fails, whatever uses them gets the error."""
        return await self._submit()

    async def _submit(self) -> list[list[Buffer[Any]]]:
        outputs = await self._target.outputs_for(self._arguments[0], self._timeout)
        if not outputs or not (self._target.outputs.all_fixed or all(spec.nbytes is not None for spec in outputs)):
            return await self._run()  # Only the run can tell the shapes, or nothing could carry its error.
        handles = self._new_handles()
        await self._send(self._session.submit, *self._request(handles))
        return self._results(handles, outputs * len(handles))

    async def _run(self) -> list[list[Buffer[Any]]]:
        handles = self._new_handles()
        call = await self._send(self._session.ask, *self._request(handles), timeout=self._timeout)
        return self._results(handles, read_types(call))

    async def _run_and_fetch(self) -> Outputs:
        request, payload = self._request([])
        request.expected_bytes = self._target.outputs.fixed_bytes
        return read_outputs(await self._send(self._session.ask, request, payload, timeout=self._timeout))

    def _new_handles(self) -> list[list[Handle]]:
        return [[self._session.new_handle("buffer") for _ in self._target.outputs.specs] for _ in self._target.devices]

    def _request(self, results: list[list[Handle]]) -> tuple[pb.Request, Payload]:
        request = pb.Request()
        payload = pack(self._arguments, request.execute.inputs.add)
        request.execute.loaded = self._target.handle.within(self._session)
        options = request.execute.execution
        options.CopyFrom(self._options)
        options.SetInParent()
        options.results.extend([handle.number for row in results for handle in row])
        if self._context is not None:
            options.context = self._context._handle.within(self._session)
        return request, payload

    async def _send(self, send: Callable[..., Awaitable[Call]], *request: Any, **options: Any) -> Call:
        kept, specs = set(self._options.non_donatable_input_indices), self._target.inputs.specs
        handles, donated = [], []
        for arguments in self._arguments:
            for index, value in zip(arguments.indices, arguments.values, strict=True):
                if isinstance(value, Buffer):
                    handles.append(value._handle)
                    if specs[index].donated and index not in kept:
                        donated.append(value)
        check_donations([buffer._handle for buffer in donated], handles)
        call = await send(*request, **options)
        for buffer in donated:
            buffer._donated_to = call
        return call

    def _results(self, handles: list[list[Handle]], types: Iterable[Any]) -> list[list[Buffer[Any]]]:
        """`types` have a dtype and a shape, for each device's outputs in turn."""
        types = iter(types)
        return [
            [Buffer(handle, each.dtype, each.shape, device) for handle, each in zip(row, types, strict=False)]
            for row, device in zip(handles, self._target.devices, strict=True)
        ]

    def _copy(self) -> Execution[Mode]:
        changed = copy.copy(self)
        changed._options = copy.copy(self._options)
        return changed


def _rows(inputs: Any, devices: int) -> Sequence[Sequence[Any]]:
    """One list of inputs for each device."""
    if inputs is None or (isinstance(inputs, list | tuple) and not inputs):
        return [[]] * devices
    if not isinstance(inputs, list | tuple):
        inputs = [inputs]
    rows = inputs if all(isinstance(row, list | tuple) for row in inputs) else [inputs]
    if len({len(row) for row in rows}) > 1:
        raise InvalidArgument(f"each device needs as many inputs as the others, but they have {list(map(len, rows))}")
    if len(rows) != devices:
        raise InvalidArgument(f"inputs were given for {len(rows)} devices, but the program runs on {devices}")
    return rows
