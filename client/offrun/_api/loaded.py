"""An executable on a device."""

from typing import Any

import numpy as np

from .._dtypes import Array, format_type
from .._errors import InvalidArgument
from .._programs.weights import Params, named_weights
from .._session import Handle
from .._signature import Specs
from .._tensor import Outputs, Tensor, as_array
from .._wire.tensors import Payload, read_layout
from ..v1 import execution_pb2 as pb
from .buffer import Arguments, pack
from .calling import Calling, Signature
from .execution import Execution, Target
from .remote import Mode, Owned, operation
from .results import read_outputs, take_memory


class LoadedExecutable(Owned[Mode], Calling[Mode]):
    """Call it, or use `set_input`, `execute` and `fetch_output`. Neither way disturbs the other."""

    def __init__(self, handle: Handle, inputs: Specs, outputs: Specs, devices: tuple[str, ...]) -> None:
        self._target = Target(handle, inputs, outputs, devices)
        Owned.__init__(self, handle)
        Calling.__init__(self, handle.session, Signature(inputs, outputs, self._target.weights))
        self._fetched_bytes: dict[int, int] = {}

    @property
    def device(self) -> str:
        return self._target.devices[0]

    @property
    def devices(self) -> tuple[str, ...]:
        """One for each replica."""
        return self._target.devices

    @operation
    async def __call__(self, /, *args: Any, **kwargs: Any) -> Outputs:
        """Run in one round trip. Inputs go by position, by keyword or as one mapping."""
        return read_outputs(await self._call(args, kwargs))

    def _call_request(self, arguments: Arguments) -> tuple[pb.Request, Payload]:
        request = pb.Request(execute=pb.ExecuteRequest(loaded=self._number, outputs=self._selected, call=True))
        return request, pack([arguments], request.execute.inputs.add)

    @operation
    async def delete(self) -> None:
        """Free it now. Runs that were already given it are not affected."""
        await self._handle.delete()
        self._signature.plans.clear()

    @operation
    async def set_input(self, name: str | int, value: Any) -> None:
        """Store an input for `execute`, by name or position. It lasts until it is replaced.

        Of a `Buffer` it keeps the present value, whatever becomes of the buffer.
        """
        inputs = self._target.inputs
        arguments = Arguments(self._session, inputs, [inputs.index(name)], [value]).check()
        request = pb.SetInputRequest(loaded=self._number)
        payload = pack([arguments], lambda **fields: request.MergeFrom(pb.SetInputRequest(**fields)))
        await self._session.ask(pb.Request(set_input=request), payload, timeout=self._timeout)

    @operation
    async def load_params(self, params: Params) -> None:
        """Store weights, from a mapping or a file. Every kind of run uses them for the inputs that it is not given.

        Of a `Buffer` it keeps the present value, whatever becomes of the buffer.
        """
        weights = await self._session.driver.offload(lambda: named_weights(params))
        inputs = self._target.inputs
        arguments = Arguments(self._session, inputs, inputs.indices(weights), weights.values()).check()
        request = pb.Request(load_params=pb.LoadParamsRequest(loaded=self._number))
        payload = pack([arguments], request.load_params.params.add)
        await self._session.ask(request, payload, timeout=self._timeout)
        self._target.weights.update(zip(arguments.indices, arguments.types, strict=True))
        self._signature.plans.clear()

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

        `inputs` is nothing, one buffer, a list, or a list for each device. Host arrays may stand in for buffers,
        and are copied now. A buffer is read when the run starts.
        """
        execution: Execution[Mode] = Execution(self._target, inputs, self._timeout)
        for arguments in execution._arguments:
            arguments.copy_arrays()
        return execution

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
