"""Data that stays on a server's device."""

import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from .. import _array_ops
from .._dtypes import Array, DType, Shape, Types, format_type
from .._errors import InvalidArgument
from .._links.lane import Call
from .._session import Handle, Session
from .._signature import Specs
from .._tensor import Tensor, as_array
from .._wire.tensors import ALIGNMENT, ANY_LENGTH, NOTHING, Payload, read_layout
from ..v1 import execution_pb2 as pb
from ..v1 import tensor_pb2
from .prng import with_jax_type
from .remote import Mode, Owned, operation
from .results import read_outputs

_NOT_HERE = "a Buffer is on the server; call fetch() to bring it to the host"
_KEY_AXIS = "this buffer holds PRNG keys, whose bits are its last axis"


class Buffer(Owned[Mode]):
    """A tensor on a device of the server. Give it to any program there as an input."""

    _donated_to: Call | None = None
    # For `jit`: whether these are the bits of PRNG keys, and whether JAX treats them as a Python number.
    _key_impl: Any = None
    _weak_type = False

    def __init__(self, handle: Handle, dtype: DType, shape: Shape, device: str) -> None:
        super().__init__(handle)
        self.dtype, self.shape, self.device = dtype, shape, device

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def _within(self, session: Session) -> int:
        # The server would say the same, but too late for a submit to raise it.
        if self._donated_to is not None and not self._donated_to.failed:
            raise InvalidArgument("this buffer was donated to a run, which consumed it; use that run's output")
        return self._handle.within(session)

    @operation
    async def wait(self) -> None:
        """Wait until it has been computed, and raise the error of the run if that failed."""
        request = pb.Request(fetch=pb.FetchRequest(buffers=[self._within(self._session)], wait_only=True))
        await self._session.ask(request, timeout=self._session.timeout)

    @operation
    async def fetch(self) -> Tensor:
        """Copy it to the host, once it has been computed. PRNG keys come back as JAX's own."""
        return (await fetch_all(self._session, [self]))[0]

    @operation
    async def copy(self, device: str | None = None) -> Buffer[Mode]:
        """A copy, on this device or another."""
        return await self._derive(pb.DeriveRequest(device=device))

    @operation
    async def reshape(self, shape: int | Iterable[int]) -> Buffer[Mode]:
        """A copy with another shape. One size may be -1."""
        sizes = _array_ops.as_sizes(shape)
        if self._key_impl is not None and sizes[-1:] != self.shape[-1:]:
            raise InvalidArgument(f"{_KEY_AXIS}, so the shape must end in {self.shape[-1]}; it is {list(sizes)}")
        return await self._derive(pb.DeriveRequest(reshape=pb.Shape(sizes=sizes)))

    @operation
    async def swap_axes(self, first: int, second: int) -> Buffer[Mode]:
        """A copy with two axes exchanged."""
        axes = _array_ops.as_sizes((first, second))
        if self._key_impl is not None and {-1, len(self.shape) - 1}.intersection(axes):
            raise InvalidArgument(f"{_KEY_AXIS}, so it cannot be swapped; the axes are {list(axes)}")
        return await self._derive(pb.DeriveRequest(swap_axes=pb.Shape(sizes=axes)))

    @operation
    async def move_data(self, source: Any, movements: Iterable[Iterable[int]]) -> None:
        """As `Tensor.move_data`, on the server. `source` is a buffer or a host array."""
        arrays = [_array_ops.as_movements(movements)]
        request = pb.MoveDataRequest(target=self._within(self._session))
        if isinstance(source, Buffer):
            request.source.buffer = source._within(self._session)
        else:
            arrays.append(as_array(source, self.dtype, "source"))
        payload = Payload(arrays)
        for field, tensor in zip((request.movements, request.source.tensor), payload.packing.tensors, strict=False):
            field.CopyFrom(tensor)
        await self._session.ask(pb.Request(move_data=request), payload, timeout=self._session.timeout)

    async def _derive(self, request: pb.DeriveRequest) -> Buffer[Mode]:
        request.source = self._within(self._session)
        made = await derive(self._session, request)
        made._weak_type, made._key_impl = self._weak_type, self._key_impl
        return made

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(_NOT_HERE)

    def __bool__(self) -> NoReturn:
        raise TypeError(_NOT_HERE)

    def __eq__(self, other: object) -> bool:
        # Python would compare identities, and so call equal values unequal.
        if isinstance(other, numbers.Number | list | tuple) or hasattr(other, "__array__"):
            raise TypeError(_NOT_HERE)
        return NotImplemented

    __lt__ = __le__ = __gt__ = __ge__ = __eq__

    def __repr__(self) -> str:
        return f"Buffer({format_type(self.dtype, self.shape)} on {self.device})"


async def derive(session: Session, request: pb.DeriveRequest, payload: Payload = NOTHING) -> Buffer[Any]:
    handle = session.new_handle("buffer")
    request.result = handle.number
    made = (await session.ask(pb.Request(derive=request), payload, timeout=session.timeout)).result().buffers
    layout = read_layout(made.buffers[0].tensor, ANY_LENGTH)
    return Buffer(handle, layout.dtype, layout.shape, made.device)


async def put_all(
    session: Session, arrays: Sequence[Array], device: str | None, runtime: str | None
) -> list[Buffer[Any]]:
    payload = Payload(arrays)
    handles = [session.new_handle("buffer") for _ in arrays]
    values = [
        tensor_pb2.Value(buffer=handle.number, tensor=tensor)
        for handle, tensor in zip(handles, payload.packing.tensors, strict=True)
    ]
    request = pb.Request(put=pb.PutRequest(values=values, device=device, runtime=runtime))
    device = (await session.ask(request, payload, timeout=session.timeout)).result().buffers.device
    return [Buffer(handle, array.dtype, array.shape, device) for handle, array in zip(handles, arrays, strict=True)]


async def fetch_all(session: Session, buffers: Sequence[Buffer[Any]]) -> Sequence[Tensor]:
    request = pb.Request(
        fetch=pb.FetchRequest(buffers=[buffer._within(session) for buffer in buffers]),
        expected_bytes=sum(-(-buffer.nbytes // ALIGNMENT) * ALIGNMENT for buffer in buffers),
    )
    tensors = read_outputs(await session.ask(request, timeout=session.timeout))
    return [with_jax_type(t, buffer._weak_type, buffer._key_impl) for t, buffer in zip(tensors, buffers, strict=True)]


class Arguments:
    """Values for some of a program's inputs, converted and checked."""

    def __init__(self, session: Session, inputs: Specs, indices: Sequence[int], values: Iterable[Any]) -> None:
        self.indices = indices
        self.values: list[Buffer[Any] | Array] = [
            value if isinstance(value, Buffer) else as_array(value, inputs.specs[index].dtype, inputs.labels[index])
            for index, value in zip(indices, values, strict=True)
        ]
        self.has_buffers = any(isinstance(value, Buffer) for value in self.values)
        self._session, self._inputs = session, inputs

    @property
    def types(self) -> Types:
        return tuple([(value.dtype, value.shape) for value in self.values])

    def check(self) -> Arguments:
        pairs = zip(self.indices, self.values, strict=True)
        self._inputs.check((index, value.dtype, value.shape) for index, value in pairs)
        return self

    def copy_arrays(self) -> None:
        """For values that are sent later, when the caller may have changed its own."""
        self.values = [each if isinstance(each, Buffer) else _array_ops.compact_copy(each) for each in self.values]


def pack(groups: Sequence[Arguments], add: Callable[..., object]) -> Payload:
    """`add` gets each value's fields, as the `add` of a message's list does."""
    payload = Payload([value for group in groups for value in group.values if not isinstance(value, Buffer)])
    tensors = iter(payload.packing.tensors)
    for group in groups:
        for index, value in zip(group.indices, group.values, strict=True):
            if isinstance(value, Buffer):
                add(index=index, buffer=value._within(group._session))
            else:
                add(index=index, tensor=next(tensors))
    return payload
