"""The client."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from .._array_ops import checked_shape
from .._errors import InvalidArgument
from .._programs.options import CompileOptions
from .._programs.reading import read_program
from .._programs.weights import Params
from .._replicas import Replicas
from .._session import Session
from .._tensor import Tensor, as_array, as_scalar, is_weak
from .._trees import flatten
from .._wire.tensors import Payload
from ..v1 import execution_pb2 as pb
from .buffer import Buffer, derive, fetch_all, put_all
from .executable import Executable, files_of_callables
from .execution import ExecuteContext
from .model import Model, ModelInfo, model_request, publish_request, read_model_info
from .prng import key_bits
from .remote import Async, Blocking, Mode, Remote, operation

if TYPE_CHECKING:
    from .jit import JitFunction


@dataclasses.dataclass(frozen=True)
class RuntimeInfo:
    """A runtime on the server. Its best device comes first. `error` says why it could not start, if it could not."""

    version: str
    devices: tuple[str, ...]
    formats: tuple[str, ...]
    error: str | None


@dataclasses.dataclass(frozen=True)
class ServerInfo:
    """What `Client.info` returns. `memory_in_use` is the bytes in buffers and stored tensors, over all clients."""

    version: str
    runtimes: Mapping[str, RuntimeInfo]
    limits: Mapping[str, int]
    memory_in_use: int
    leases: int
    compiles: int
    cache_hits: int
    same_host: bool

    @property
    def devices(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(device for runtime in self.runtimes.values() for device in runtime.devices))


class Client(Remote[Mode]):
    """A connection to a server, from `connect` or `local`. Any number of threads, or of tasks, may share one."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._replicas = Replicas(session)

    @operation
    async def compile(
        self,
        program: Any,
        runtime: str | None = None,
        params: Params | None = None,
        options: CompileOptions | None = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
    ) -> Executable[Mode]:
        """Compile a program: text, bytes, a `Path`, a `jax.export.Exported` or a `torch.export.ExportedProgram`.

        `params` are weights for named or numbered inputs, as a mapping or a `.safetensors` or `.npz` path. They stop
        being inputs, and may be folded into the code.
        """
        callables = await files_of_callables(options)

        def prepare() -> tuple[pb.CompileRequest, Payload]:
            source = read_program(program).amended(runtime, params, options, input_names, output_names)
            source.files.update(callables)
            return source.to_request()

        return await self._compile(*await self._session.driver.offload(prepare))

    async def _compile(self, request: pb.CompileRequest, payload: Payload) -> Executable[Mode]:
        handle = self._session.new_handle("executable")
        request.executable = handle.number
        call = await self._session.ask(pb.Request(compile=request), payload, timeout=self._session.timeout)
        return Executable(handle, call.result().compile)

    @operation
    async def put(self, value: Any, device: str | None = None, runtime: str | None = None) -> Any:
        """Copy an array to a device, as a `Buffer`. Nested dicts, lists and tuples of arrays keep their structure.

        Any runtime can use a buffer. Naming the one that will saves a copy on the server. A value that is a
        buffer already stays as it is, unless `device` names another: then the server copies it there.
        """
        leaves, rebuild = flatten(value)
        pending = {index: key_bits(leaf) for index, leaf in enumerate(leaves) if not isinstance(leaf, Buffer)}
        buffers = await put_all(self._session, [as_array(bits) for bits, _ in pending.values()], device, runtime)
        for (index, (bits, key_impl)), buffer in zip(pending.items(), buffers, strict=True):
            leaves[index], buffer._weak_type, buffer._key_impl = buffer, is_weak(bits), key_impl
        for index, leaf in enumerate(leaves):
            if device and index not in pending and leaf.device != device:
                leaves[index] = await leaf._derive(pb.DeriveRequest(device=device))
        return rebuild(leaves)

    @operation
    async def fetch(self, value: Any) -> Any:
        """Copy every `Buffer` in nested dicts, lists and tuples to a `Tensor`, in one round trip."""
        leaves, rebuild = flatten(value)
        buffers = {index: leaf for index, leaf in enumerate(leaves) if isinstance(leaf, Buffer)}
        tensors: Sequence[Tensor] = await fetch_all(self._session, list(buffers.values()))
        for index, tensor in zip(buffers, tensors, strict=True):
            leaves[index] = tensor
        return rebuild(leaves)

    @operation
    async def full(
        self, shape: int | Iterable[int], fill: Any, dtype: Any = None, device: str | None = None
    ) -> Buffer[Mode]:
        """A buffer of one value, made on the server. With no `dtype` it has the fill's own."""
        payload = Payload([as_scalar(fill, dtype)])
        sizes = pb.Shape(sizes=checked_shape(shape))
        request = pb.DeriveRequest(full=sizes, fill=payload.packing.tensors[0], device=device)
        buffer = await derive(self._session, request, payload)
        buffer._weak_type = dtype is None and is_weak(fill)
        return buffer

    def jit(
        self,
        fn: Callable[..., Any],
        static_argnums: int | Sequence[int] | None = None,
        static_argnames: str | Iterable[str] | None = None,
        donate_argnums: int | Sequence[int] | None = None,
        device: str | None = None,
        fetch: bool = True,
        runtime: str | None = None,
    ) -> "JitFunction[Mode]":  # noqa: UP037 - or inspect.signature fails, as it is imported late.
        """Like `jax.jit`, but the function is traced here and runs on the server. It needs JAX on this side.

        With `fetch=False` a call does not wait, and returns a pytree of `Buffer`s.
        """
        from .jit import JitFunction

        return JitFunction(self, fn, static_argnums, static_argnames, donate_argnums, device, fetch, runtime)

    @operation
    async def publish(
        self,
        name: str,
        executable: Executable[Mode],
        batching: bool = False,
        max_batch_size: int = 32,
        buckets: Mapping[str, Iterable[int]] | None = None,
        pad: Mapping[str, float] | None = None,
        check_batching: bool = True,
        device: str | None = None,
        instances: int = 1,
    ) -> int:
        """Store an executable as a model's next version, and return its number once it serves.

        With `batching`, calls that wait share a run, merged along their first axis. `buckets` gives the sizes that a
        named dimension is padded to, and `pad` an input's padding if that is not 0. `check_batching` refuses a program
        whose results that would change. `instances` is how many runs may go on at once.
        """
        if not isinstance(executable, Executable):
            raise InvalidArgument(f"publish takes an Executable from compile, not a {type(executable).__name__}")
        request = publish_request(
            name,
            buckets,
            pad,
            executable=executable._handle.within(self._session),
            batching=batching,
            max_batch_size=max_batch_size,
            check_batching=check_batching,
            device=device,
            instances=instances,
        )
        call = await self._session.ask(pb.Request(publish=request), timeout=self._session.timeout)
        self._replicas.note_change(name)
        return call.result().model.version

    @operation
    async def unpublish(self, name: str, version: int | None = None) -> None:
        """Delete a model, or one version of it. Without its newest version, it serves the one before."""
        await self._session.ask(pb.Request(unpublish=model_request(name, version)), timeout=self._session.timeout)
        self._replicas.note_change(name)

    @operation
    async def model(self, name: str, version: int | None = None) -> Model[Mode]:
        """A published model, once it has loaded. With no `version` it follows the newest."""
        model: Model[Mode] = Model(self._session, model_request(name, version), self._replicas)
        await model._refresh()
        return model

    @operation
    async def models(self) -> list[ModelInfo]:
        """Every stored version of every model, and its state."""
        request = pb.Request(list_models=pb.Empty())
        call = await self._session.ask(request, timeout=self._session.timeout, repeatable=True)
        return [read_model_info(info) for info in call.result().models.models]

    @operation
    async def create_context(self, runtime: str | None = None) -> ExecuteContext[Mode]:
        """Make a PJRT execute context for `Execution.context`. Only C API plugins have them."""
        handle = self._session.new_handle("context")
        request = pb.Request(create_context=pb.CreateContextRequest(runtime=runtime, context=handle.number))
        await self._session.ask(request, timeout=self._session.timeout)
        return ExecuteContext(handle)

    @operation
    async def info(self) -> ServerInfo:
        """The server's runtimes, devices, versions, limits and memory in use."""
        info = await self._info(pb.InfoRequest())
        runtimes = {
            found.name: RuntimeInfo(found.version, tuple(found.devices), tuple(found.formats), found.error or None)
            for found in info.runtimes
        }
        counts = (info.memory_in_use, info.leases, info.compiles, info.cache_hits)
        return ServerInfo(info.version, runtimes, dict(info.limits), *counts, self._session.dialer.on_same_host)

    async def _info(self, request: pb.InfoRequest) -> pb.InfoResponse:
        call = await self._session.ask(pb.Request(info=request), timeout=self._session.timeout, repeatable=True)
        return call.result().info

    @operation
    async def close(self) -> None:
        """Free all that this client has on the server. Results already fetched stay valid."""
        try:
            await self._session.close()
        finally:
            await self._replicas.close()

    def __enter__(self: Client[Blocking]) -> Client[Blocking]:
        return self

    def __exit__(self: Client[Blocking], *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self: Client[Async], *exception: object) -> None:
        await self.close()
