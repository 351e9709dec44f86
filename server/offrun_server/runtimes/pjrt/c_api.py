"""Calls into a PJRT plugin library. Each error and event is destroyed here, once."""

import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, cast

import cffi

from offrun import InvalidArgument, Unsupported

from . import c_structs

ffi = cffi.FFI()
ffi.cdef(c_structs.DECLARATIONS + "PJRT_Api* GetPjrtApi(void);")


class PjrtError(RuntimeError):
    """Its text starts with the status code, as jaxlib's errors do."""


def new(struct: str, **fields: Any) -> Any:
    return ffi.new(f"{struct}*", {"struct_size": ffi.sizeof(struct), **fields})


def text(pointer: Any, size: int) -> str:
    return bytes(ffi.buffer(pointer, size)).decode(errors="replace") if size else ""


class Plugin:
    """`plugin.Buffer_Destroy(buffer=...)` makes that call, raises its error, and returns its arguments' struct."""

    def __init__(self, path: str) -> None:
        try:
            self._library = cast(Any, ffi.dlopen(path))
            api = self._library.GetPjrtApi()
        except (OSError, AttributeError) as error:
            raise Unsupported(f"{path} is not a PJRT plugin library: {error}") from None
        self.version = major, minor = api.pjrt_api_version.major_version, api.pjrt_api_version.minor_version
        if major != 0 or api.struct_size < ffi.sizeof("PJRT_Api"):
            raise Unsupported(
                f"{path} has PJRT C API {major}.{minor} in a table of {api.struct_size} bytes, "
                f"but offrun needs major version 0 and at least {ffi.sizeof('PJRT_Api')} bytes"
            )
        for name, function in c_structs.FUNCTIONS.items():
            setattr(self, name, self._bind(name, api.table[function.slot]))
        self._awaited: dict[int, Callable[[Any], None]] = {}
        self._tokens = itertools.count(1)
        self._callback = ffi.callback("void(void*, void*)", self._on_ready)
        self.Plugin_Initialize()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """Tells a type checker of the functions that `__init__` binds."""
        raise AttributeError(name)

    def _bind(self, name: str, address: Any) -> Callable[..., Any]:
        struct = f"PJRT_{name}_Args"
        returns = "void" if name in ("Error_Destroy", "Error_Message") else "void*"
        function: Any = ffi.cast(f"{returns}(*)({struct}*)", address)
        pointer_type, size, allocate = ffi.typeof(f"{struct}*"), ffi.sizeof(struct), ffi.new

        def call(**fields: Any) -> Any:
            fields["struct_size"] = size
            arguments = allocate(pointer_type, fields)
            if error := function(arguments):
                raise self._take_error(error)
            return arguments

        def missing(**fields: Any) -> Any:
            raise PjrtError(f"UNIMPLEMENTED: the plugin has no PJRT_{name}")

        return call if address else missing

    def _take_error(self, error: Any) -> PjrtError:
        try:
            message = self.Error_Message(error=error)
            code = c_structs.ERROR_CODES.get(self.Error_GetCode(error=error).code, "INTERNAL")
            return PjrtError(f"{code}: {text(message.message, message.message_size)}")
        finally:
            self.Error_Destroy(error=error)

    def wait(self, event: Any) -> None:
        try:
            self.Event_Await(event=event)
        finally:
            self.Event_Destroy(event=event)

    def when_fired(self, events: Sequence[Any]) -> Future[None] | None:
        """A future for all the events, with the first error among them. None if one event has already succeeded."""
        if len(events) == 1 and self.Event_IsReady(event=events[0]).is_ready:
            self.wait(events[0])
            return None
        future: Future[None] = Future()
        outcomes: list[PjrtError | None] = []
        lock = threading.Lock()

        def note(outcome: PjrtError | None) -> None:
            with lock:
                outcomes.append(outcome)
                if len(outcomes) < len(events):
                    return
            failure = next(filter(None, outcomes), None)
            future.set_exception(failure) if failure else future.set_result(None)

        for event in events:
            token = next(self._tokens)
            self._awaited[token] = note
            try:
                self.Event_OnReady(event=event, callback=self._callback, user_arg=ffi.cast("void*", token))
            except PjrtError as error:
                self._awaited.pop(token)(error)
            # The callback is tied to the run, and fires even after its event is gone.
            self.Event_Destroy(event=event)
        return future

    def _on_ready(self, error: Any, token: Any) -> None:
        self._awaited.pop(int(ffi.cast("uintptr_t", token)))(self._take_error(error) if error else None)

    def attributes(self) -> dict[str, list[int]]:
        """Those that are lists of integers, as versions are."""
        found = self.Plugin_Attributes()
        return {
            text(value.name, value.name_size): list(value.int64_array_value[0 : value.value_size])
            for value in (found.attributes[index] for index in range(found.num_attributes))
            if value.type == c_structs.INT64_LIST
        }

    def create_client(self, options: Mapping[str, Any]) -> Any:
        values: Any = ffi.new("PJRT_NamedValue[]", len(options))
        alive: list[Any] = []  # C memory that the structs point to.

        def hold(kind: str, content: Any) -> Any:
            alive.append(ffi.new(kind, content))
            return alive[-1]

        for value, (name, given) in zip(values, options.items(), strict=True):
            value.struct_size, value.value_size = ffi.sizeof("PJRT_NamedValue"), 1
            value.name, value.name_size = hold("char[]", name.encode()), len(name.encode())
            if isinstance(given, bool):
                value.type, value.bool_value = c_structs.BOOL, given
            elif isinstance(given, int):
                value.type, value.int64_value = c_structs.INT64, given
            elif isinstance(given, float):
                value.type, value.float_value = c_structs.FLOAT, given
            elif isinstance(given, str):
                value.type, value.string_value = c_structs.STRING, hold("char[]", given.encode())
                value.value_size = len(given.encode())
            elif isinstance(given, list) and all(isinstance(item, int) for item in given):
                value.type, value.int64_array_value = c_structs.INT64_LIST, hold("int64_t[]", given)
                value.value_size = len(given)
            else:
                raise InvalidArgument(f"the option {name} is {given!r}, but must be a scalar or a list of integers")
        return self.Client_Create(create_options=values, num_options=len(options)).client
