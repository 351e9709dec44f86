"""`Client.jit`: trace a JAX function here, and run it on the server."""

import dataclasses
import functools
import inspect
import threading
import types
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, overload

import numpy as np

from .._dtypes import Array, DType, Shape
from .._errors import InvalidArgument, NotFound, Unsupported
from .._programs.jax_export import source_of_export
from .._programs.source import Source
from .._tensor import as_array, is_weak
from ..v1 import execution_pb2 as pb
from .buffer import Buffer, fetch_all
from .execution import Execution, Target
from .prng import key_bits, with_jax_type
from .remote import Mode, Remote, operation

try:
    import jax
except ImportError:
    raise Unsupported("client.jit traces the function on this side, which needs JAX: pip install jax") from None

# The settings that `jax.jit` keys its own traces on. JAX has no public name for them.
from jax._src.config import trace_context

if TYPE_CHECKING:
    from .client import Client

_MAX_SIGNATURES = 256


class _Kind(NamedTuple):
    """All that a trace depends on, of one argument or result."""

    dtype: DType
    shape: Shape
    weak: bool
    key_impl: Any


# Shared, since a thousand new ones for each call would set off the caller's garbage collector.
_kind = functools.lru_cache(4096)(_Kind)


@dataclasses.dataclass
class _Traced:
    source: Source | None
    results: Any  # Their tree.
    kinds: list[_Kind]
    target: Target | None = None


class JitFunction(Remote[Mode]):
    """From `Client.jit`. It is traced and compiled once for each signature."""

    def __init__(
        self,
        client: Client[Mode],
        fn: Callable[..., Any],
        static_argnums: int | Sequence[int] | None,
        static_argnames: str | Iterable[str] | None,
        donate_argnums: int | Sequence[int] | None,
        device: str | None,
        fetch: bool,
        runtime: str | None,
    ) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._client, self._session, self._fn = client, client._session, fn
        self._static = _Selection(fn, static_argnums, static_argnames)
        self._donated = _Selection(fn, donate_argnums, None)
        self._device, self._fetch, self._runtime = device, fetch, runtime
        self._platform: str | None = None
        self._traces: dict[object, _Traced] = {}
        self._tracing = threading.RLock()

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """As a method it binds `self`, as any function does."""
        return self if instance is None else types.MethodType(self, instance)

    @operation
    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        lease = self._session.dialer.lease
        try:
            return await self._call(args, kwargs)
        except NotFound:
            if self._session.dialer.lease == lease:
                raise
        # The executable went with the old lease, and the caller has no handle to make again.
        return await self._call(args, kwargs)

    async def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
        static = {key: given.pop(key) for key in self._static.among(len(args), kwargs)}
        leaves, tree = jax.tree.flatten(list(given.values()))
        values, kinds = _arguments(leaves)
        constants = tuple((key, type(value), value) for key, value in static.items())
        signature = (tuple(given), tree, kinds, constants, trace_context(), self._session.dialer.lease)
        try:
            traced = self._traces.get(signature)
        except TypeError as error:
            raise InvalidArgument(f"a static argument must be hashable: {error}") from None
        if traced is None:
            donated = self._donated.among(len(args), kwargs)
            trace = functools.partial(self._trace, await self._find_platform(), given, static, donated, tree, kinds)
            traced = self._remember(signature, trace)
        target = await self._load(traced)

        inputs = [
            await self._narrowed(value, kind.dtype)
            if isinstance(value, Buffer) and value.dtype != kind.dtype
            else value
            for value, kind in zip(values, kinds, strict=True)
        ]
        execution: Execution[Mode] = Execution(target, inputs, self._session.timeout)
        if self._fetch:
            tensors = await execution._run_and_fetch()
            results = [
                with_jax_type(t, kind.weak, kind.key_impl) for t, kind in zip(tensors, traced.kinds, strict=True)
            ]
        else:
            [results] = await execution._submit()
            for buffer, kind in zip(results, traced.kinds, strict=True):
                buffer._weak_type, buffer._key_impl = kind.weak, kind.key_impl
        return traced.results.unflatten(results)

    def _remember(self, signature: object, trace: Callable[[], _Traced]) -> _Traced:
        with self._tracing:
            if signature not in self._traces:
                if len(self._traces) >= _MAX_SIGNATURES:
                    del self._traces[next(iter(self._traces))]
                self._traces[signature] = trace()
            return self._traces[signature]

    async def _find_platform(self) -> str:
        if self._platform is None:
            request = pb.InfoRequest(first_only=True, runtime=self._runtime, device=self._device)
            [runtime] = (await self._client._info(request)).runtimes
            self._runtime, self._device = runtime.name, self._device or runtime.devices[0]
            self._platform = self._device.partition(":")[0]
        return self._platform

    def _trace(
        self,
        platform: str,
        given: dict[int | str, Any],
        static: dict[int | str, Any],
        donated: list[int | str],
        tree: Any,
        kinds: Sequence[_Kind],
    ) -> _Traced:
        """On the caller's thread, since JAX's settings are each thread's own."""
        seen: list[Any] = []

        def flat(*leaves: Any) -> list[Any]:
            wrapped = [
                leaf if kind.key_impl is None else jax.random.wrap_key_data(leaf, impl=kind.key_impl)
                for leaf, kind in zip(leaves, kinds, strict=True)
            ]
            arguments = static | dict(zip(given, tree.unflatten(wrapped), strict=True))
            positional = [arguments.pop(index) for index in range(sum(isinstance(key, int) for key in arguments))]
            results, result_tree = jax.tree.flatten(self._fn(*positional, **arguments))  # type: ignore[arg-type]
            bits = [key_bits(result) for result in results]
            seen[:] = result_tree, [key_impl for _, key_impl in bits]
            return [value for value, _ in bits]

        owners = [key for key, child in zip(given, tree.children(), strict=True) for _ in range(child.num_leaves)]
        jitted = jax.jit(flat, donate_argnums=[index for index, key in enumerate(owners) if key in donated])
        specs = [jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak) for kind in kinds]
        try:
            exported = jax.export.export(jitted, platforms=[platform])(*specs)
        except NotImplementedError as error:
            if not seen:  # The function itself raised it.
                raise
            raise Unsupported(
                f"JAX cannot export the function for {platform!r}: {error}. "
                "A callback or a debug print cannot cross to a server; return the value instead"
            ) from error
        result_kinds = [
            _Kind(aval.dtype, aval.shape, aval.weak_type, key_impl)
            for aval, key_impl in zip(exported.out_avals, seen[1], strict=True)
        ]
        return _Traced(source_of_export(exported), seen[0], result_kinds)

    async def _load(self, traced: _Traced) -> Target:
        # The trace is kept until it has loaded, so that a failed attempt can be made again.
        if (source := traced.source) is not None:
            source.settings.runtime = self._runtime or ""
            executable = await self._client._compile(*source.to_request())
            traced.target, traced.source = (await executable._load(self._device))._target, None
        assert traced.target is not None
        return traced.target

    async def _narrowed(self, buffer: Buffer[Mode], dtype: DType) -> Buffer[Mode] | Array:
        """Outside 64-bit mode JAX narrows a 64-bit argument. A buffer's conversion is a run of its own."""
        if buffer._weak_type and dtype.kind == "i" and not buffer.shape:
            # It was a Python int, which JAX refuses if it does not fit, where an array would wrap around.
            [number] = await fetch_all(self._session, [buffer])
            return as_array(number.item(), dtype, "an argument")
        kind = _Kind(buffer.dtype, buffer.shape, False, None)

        def trace() -> _Traced:
            with jax.enable_x64(True):
                convert = jax.export.export(jax.jit(lambda x: x.astype(dtype)), platforms=[str(self._platform)])
                return _Traced(source_of_export(convert(jax.ShapeDtypeStruct(kind.shape, kind.dtype))), None, [])

        target = await self._load(self._remember((kind, self._session.dialer.lease), trace))
        [[result]] = await Execution(target, [buffer], self._session.timeout)._submit()
        return result


def _arguments(leaves: Sequence[Any]) -> tuple[list[Buffer[Any] | Array], tuple[_Kind, ...]]:
    """The leaves as `jax.jit` would take them."""
    canonical = functools.cache(jax.dtypes.canonicalize_dtype)  # For one call, as it depends on JAX's settings.
    values, kinds = list(leaves), []
    for index, leaf in enumerate(leaves):
        if isinstance(leaf, Buffer):
            kinds.append(_kind(canonical(leaf.dtype), leaf.shape, leaf._weak_type, leaf._key_impl))
            continue
        if isinstance(leaf, jax.core.Tracer):
            raise Unsupported(
                "a client.jit function runs on the server, so JAX cannot trace through it; "
                "transform or call the plain function, and put client.jit outermost, as in client.jit(jax.grad(f))"
            )
        bits, key_impl = key_bits(leaf)
        array = as_array(bits, canonical(np.dtype(int)) if type(leaf) is int else None, "an argument")
        values[index] = array = array.astype(canonical(array.dtype), copy=False)
        kinds.append(_kind(array.dtype, array.shape, is_weak(bits), key_impl))
    return values, tuple(kinds)


class _Selection:
    """Some of a function's parameters. As in JAX, one named by position is also found by name, and the reverse."""

    def __init__(
        self, fn: Callable[..., Any], numbers: int | Sequence[int] | None, names: str | Iterable[str] | None
    ) -> None:
        self._numbers = {numbers} if isinstance(numbers, int) else set(numbers or ())
        self._names = {names} if isinstance(names, str) else set(names or ())
        if (numbers is None) == (names is None):
            return
        parameters = list(inspect.signature(fn).parameters.values())
        kinds = {parameter.kind for parameter in parameters}
        positional = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        unknown: set[int | str] = set()
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            unknown.update(number for number in self._numbers if not -len(positional) <= number < len(positional))
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            unknown.update(self._names.difference(each.name for each in parameters))
        if unknown:
            raise InvalidArgument(f"the function has no parameter {unknown.pop()!r}; it takes {inspect.signature(fn)}")
        for number, name in enumerate(positional):
            if number in self._numbers or name in self._names:
                self._numbers.add(number)
                self._names.add(name)

    def among(self, positional: int, keywords: Iterable[str]) -> list[int | str]:
        numbers = sorted({number % positional for number in self._numbers if -positional <= number < positional})
        return [*numbers, *(name for name in keywords if name in self._names)]
