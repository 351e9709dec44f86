"""A compiled program."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._array_ops import checked_shape
from .._dtypes import Array, DType, Shape, Types, checked_dtype
from .._errors import InvalidArgument
from .._programs.callables import callable_files
from .._programs.mpsgraph import PACKAGE_FORMAT, PACKAGE_SUFFIX, is_mpsgraph_package, read_folder, write_folder
from .._programs.options import CompileOptions, as_text
from .._programs.package import write_package
from .._programs.source import Source
from .._session import Handle
from .._signature import Specs, TensorSpec
from .._tensor import as_array
from .._trees import split_arguments
from .._wire.tensors import Payload, read_layout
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
    async def load(self, device: str | None = None) -> LoadedExecutable[Mode]:
        """Put it on a device, such as `"cpu:1"` or `"cuda:0"`. None is the runtime's best."""
        return await self._load(device)

    async def _load(self, device: str | None) -> LoadedExecutable[Mode]:
        handle = self._session.new_handle("loaded executable")
        request = pb.Request(load=pb.LoadRequest(executable=self._number, device=device, loaded=handle.number))
        call = await self._session.ask(request, timeout=self._session.timeout)
        return LoadedExecutable(handle, self._inputs, self._outputs, tuple(call.result().load.devices))

    @operation
    async def specialize(self, /, *args: Any, **kwargs: Any) -> Executable[Mode]:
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
        return await specialize(self._handle, self._inputs, self._types(args, kwargs), self._session.timeout)

    def _types(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Types:
        args, kwargs = split_arguments(args, kwargs)
        indices = self._inputs.bind([None] * len(args) + list(kwargs))
        given = dict(zip(indices, [*args, *kwargs.values()], strict=True))
        return self._inputs.types_with({i: _type_of(each, self._inputs.specs[i]) for i, each in given.items()})

    @operation
    async def save(
        self,
        path: str | os.PathLike[str],
        *,
        inputs: Sequence[Any] | Mapping[str, Any] | None = None,
        append: bool = False,
        deployment_platform: str | None = None,
        minimum_deployment_target: str | None = None,
    ) -> None:
        """Write a package of the program, its signature and its weights, which `compile` takes on any server.

        A path that ends in `.mpsgraphpackage` gets Apple's format instead, from runtime `mpsgraph`. The keywords are
        for that alone. `inputs` fixes symbolic sizes, with a shape or an example for each input.
        """
        named = {"deployment_platform": deployment_platform, "minimum_deployment_target": minimum_deployment_target}
        options = {name: value for name, value in named.items() if value is not None}
        if is_mpsgraph_package(Path(path)):
            return await self._export(Path(path), inputs, append, options)
        if options or append or inputs is not None:
            raise InvalidArgument(f"save's keywords are for a path that ends in {PACKAGE_SUFFIX}, but this is {path}")
        source = Source.from_request(*await self._source())
        await self._session.driver.offload(lambda: write_package(Path(path), source, self.inputs, self.outputs))

    async def _export(self, path: Path, inputs: Any, append: bool, options: Mapping[str, str]) -> None:
        offload = self._session.driver.offload
        types = () if inputs is None else self._types((inputs,) if isinstance(inputs, Mapping) else tuple(inputs), {})
        self._inputs.check((index, dtype, shape) for index, (dtype, shape) in enumerate(types))
        existing = await offload(lambda: read_folder(path) if append and path.exists() else {})
        payload = Payload(list(existing.values()))
        request = pb.ExportRequest(
            executable=self._number,
            format=PACKAGE_FORMAT,
            options=as_text({"append": bool(append), **options}),
            shapes=[pb.Shape(sizes=shape) for _, shape in types],
            existing=payload.values(existing),
        )
        call = await self._session.ask(pb.Request(export=request), payload, timeout=self._session.timeout)
        saved, memory = call.result().export.files, take_memory(call)
        files = {file.name: read_layout(file.tensor, len(memory)).view(memory) for file in saved}
        await offload(lambda: write_folder(path, files))

    async def _source(self) -> tuple[pb.CompileRequest, Array]:
        request = pb.Request(source=pb.SourceRequest(executable=self._number))
        call = await self._session.ask(request, timeout=self._session.timeout, repeatable=True)
        return call.result().source, take_memory(call)

    def __repr__(self) -> str:
        return f"Executable({self._inputs} -> {self._outputs} on {self.runtime})"


async def files_of_callables(options: CompileOptions | None) -> dict[str, Array]:
    """Their sources go with the caller's, so it outlives their handles, and a package of it is whole."""
    callables = options.callables if isinstance(options, CompileOptions) else {}
    if not isinstance(callables, Mapping) or not all(
        isinstance(name, str) and isinstance(each, Executable) for name, each in callables.items()
    ):
        raise InvalidArgument(f"callables is {callables!r}, but must map names to executables from compile")
    files: dict[str, Array] = {}
    for name, executable in sorted(callables.items()):
        files |= callable_files(name, *await executable._source())
    return files


def _type_of(example: Any, spec: TensorSpec) -> tuple[DType, Shape]:
    if isinstance(example, tuple | list):
        return checked_dtype(spec.dtype), checked_shape(example)
    if not isinstance(example, Buffer) and (hasattr(example, "__dlpack__") or not hasattr(example, "shape")):
        example = as_array(example, spec.dtype, f"input {spec.name!r}")
    return checked_dtype(example.dtype), checked_shape(example.shape)
