"""A compiled program."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._array_ops import checked_shape
from .._dtypes import DType, Shape, checked_dtype
from .._programs.package import write_package
from .._programs.source import Source
from .._session import Handle
from .._signature import Specs, TensorSpec
from .._tensor import as_array
from .._trees import split_arguments
from ..v1 import execution_pb2 as pb
from .buffer import Buffer
from .execution import specialize
from .loaded import LoadedExecutable
from .remote import Mode, Owned, operation
from .results import take_memory


class Executable(Owned[Mode]):
    """A program that the server has checked and compiled, from `Client.compile`."""

    def __init__(self, handle: Handle, compiled: pb.CompileResponse) -> None:
        super().__init__(handle)
        self._inputs = Specs.from_proto("input", compiled.inputs)
        self._outputs = Specs.from_proto("output", compiled.outputs)
        self.runtime: str = compiled.runtime

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self._inputs.required

    @property
    def embedded_weights(self) -> tuple[TensorSpec, ...]:
        """Weights inside the program that `load_params` can replace."""
        return tuple(spec for spec in self._inputs.specs if spec.embedded)

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self._outputs.specs

    @operation
    async def load(self, device: str | None = None) -> "LoadedExecutable[Mode]":
        """Put it on a device, such as `"cpu:1"` or `"cuda:0"`. None is the runtime's best."""
        return await self._load(device)

    async def _load(self, device: str | None) -> LoadedExecutable[Mode]:
        handle = self._session.new_handle("loaded executable")
        request = pb.Request(load=pb.LoadRequest(executable=self._number, device=device, loaded=handle.number))
        call = await self._session.ask(request, timeout=self._session.timeout)
        return LoadedExecutable(handle, self._inputs, self._outputs, tuple(call.result().load.devices))

    @operation
    async def specialize(self, /, *args: Any, **kwargs: Any) -> "Executable[Mode]":
        """Compile ahead for some input shapes, so that the first such call need not. Returns this executable.

        Inputs go as in a call. Each is a shape, or anything with a `shape` and a `dtype`.
        """
        await self._specialize(args, kwargs)
        return self

    @operation
    async def output_types(self, /, *args: Any, **kwargs: Any) -> tuple[TensorSpec, ...]:
        """The outputs' dtypes and shapes for these inputs, given as to `specialize`. Nothing runs."""
        return await self._specialize(args, kwargs)

    async def _specialize(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[TensorSpec, ...]:
        args, kwargs = split_arguments(args, kwargs)
        indices = self._inputs.bind([None] * len(args) + list(kwargs))
        given = dict(zip(indices, [*args, *kwargs.values()], strict=True))
        types = self._inputs.types_with({i: _type_of(each, self._inputs.specs[i]) for i, each in given.items()})
        return await specialize(self._handle, self._inputs, types, self._session.timeout)

    @operation
    async def save(self, path: str | os.PathLike[str]) -> None:
        """Write a package of the program, its signature and its weights, which `compile` takes on any server."""
        request = pb.Request(source=pb.SourceRequest(executable=self._number))
        call = await self._session.ask(request, timeout=self._session.timeout, repeatable=True)
        source = Source.from_request(call.result().source, take_memory(call))
        await self._session.driver.offload(lambda: write_package(Path(path), source, self.inputs, self.outputs))

    def __repr__(self) -> str:
        return f"Executable({self._inputs} -> {self._outputs} on {self.runtime})"


def _type_of(example: Any, spec: TensorSpec) -> tuple[DType, Shape]:
    if isinstance(example, tuple | list):
        return checked_dtype(spec.dtype), checked_shape(example)
    if not isinstance(example, Buffer) and (hasattr(example, "__dlpack__") or not hasattr(example, "shape")):
        example = as_array(example, spec.dtype, f"input {spec.name!r}")
    return checked_dtype(example.dtype), checked_shape(example.shape)
