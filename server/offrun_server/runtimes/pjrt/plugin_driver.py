"""The `pjrt:NAME` runtimes: any PJRT plugin, through the C API. jaxlib only reads the programs."""

import contextlib
import functools
import json
import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
from jaxlib import _jax
from jaxlib.mlir.dialects import stablehlo

from offrun import Unsupported, _platform
from offrun._dtypes import Array, DType, Shape, all_codes
from offrun.v1 import execution_pb2 as pb

from ...programs.program import CompileJob
from ...programs.stablehlo import StableHloProgram
from ..interface import Compiled, RunOptions, RuntimeSettings
from . import c_structs
from .c_api import PjrtError, Plugin, ffi, new, text
from .common import PjrtRuntime, device_name, xla_options

_BUFFER_TYPES = {dtype: c_structs.BUFFER_TYPES[dtype.name] for dtype in all_codes()}
_OPTIONS_TYPE, _OPTIONS_SIZE = ffi.typeof("PJRT_ExecuteOptions*"), ffi.sizeof("PJRT_ExecuteOptions")
_HANDLES, _HANDLE_LISTS, _BYTES = ffi.typeof("void*[]"), ffi.typeof("void**[]"), ffi.typeof("char[]")
_MAX_QUEUES = 8
_NO_LOCK = contextlib.nullcontext()


class _Queue:
    """A PJRT client. It starts no run while an earlier one is still under way in the background."""

    def __init__(self, plugin: Plugin, options: Mapping[str, Any]) -> None:
        self.options = options
        self.client = plugin.create_client(options)
        found = plugin.Client_PlatformName(client=self.client)
        self.platform = text(found.platform_name, found.platform_name_size).lower()
        listed = plugin.Client_AddressableDevices(client=self.client)
        handles = listed.addressable_devices[0 : listed.num_addressable_devices]
        self.devices = {device_name(self.platform, index): handle for index, handle in enumerate(handles)}
        self.under_way: set[Future[None]] = set()


class _Buffer:
    __slots__ = ("_destroy", "borrowed", "dtype", "handle", "queue", "shape")

    def __init__(self, destroy: Callable[..., Any], queue: _Queue, handle: Any, dtype: DType, shape: Shape) -> None:
        self._destroy, self.queue, self.handle, self.dtype, self.shape = destroy, queue, handle, dtype, shape
        self.borrowed: Any = None

    def __del__(self) -> None:
        self._destroy(buffer=self.handle)


class _Loaded(NamedTuple):
    handles: dict[_Queue, Any]
    load_on: Callable[[_Queue], Any] | None
    devices: Sequence[str]
    outputs: list[tuple[DType, Shape]]
    donated: list[bool]


@functools.lru_cache(4096)
def _dims(shape: Shape) -> Any:
    return ffi.new("int64_t[]", shape)


class PluginRuntime(PjrtRuntime):
    def __init__(self, settings: RuntimeSettings, path: str, options: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self._plugin = plugin = Plugin(path)
        # A plugin refuses options that it does not know, and says what it is only once it has a client.
        name = os.path.basename(path)
        defaults: dict[str, Any] = {"preallocate": False} if "cuda" in name or "rocm" in name else {}
        first = _Queue(plugin, defaults | dict(options))
        self._on_host = first.platform == "cpu"
        if self._on_host and "cpu_device_count" not in options:
            with contextlib.suppress(PjrtError):  # If it is not XLA's CPU plugin.
                first, probe = _Queue(plugin, {"cpu_device_count": settings.cpu_devices, **options}), first
                plugin.Client_Destroy(client=probe.client)
        self._queues, self._client, self._devices = [first], first.client, first.devices

        self._device_ids, kinds = {}, []
        for device, handle in self._devices.items():
            description = plugin.Device_GetDescription(device=handle).device_description
            self._device_ids[device] = plugin.DeviceDescription_Id(device_description=description).id
            kind = plugin.DeviceDescription_Kind(device_description=description)
            kinds.append(text(kind.device_kind, kind.device_kind_size))
        # Each device runs launches in order, so replicated ones must reach all devices in the same order.
        self._one_replicated_launch = threading.Lock()

        ours = stablehlo.get_current_version()
        theirs = ".".join(map(str, plugin.attributes().get("stablehlo_current_version", []))) or ours
        self._stablehlo_version = stablehlo.get_smaller_version(theirs, ours)
        found, library = plugin.Client_PlatformVersion(client=self._client), os.stat(path)
        self.devices = list(self._devices)
        self.version = f"PJRT C API {plugin.version[0]}.{plugin.version[1]}, StableHLO {theirs}"
        build = (path, library.st_size, library.st_mtime_ns, text(found.platform_version, found.platform_version_size))
        self.fingerprint = f"{build} {ours} {kinds} {dict(options)} {_platform.cpu_features()}"

    def compile(self, program: StableHloProgram, job: CompileJob) -> Compiled:
        compiled = super().compile(program, job)
        outputs = [(str(spec.dtype), spec.shape) for spec in compiled.outputs]
        signature = json.dumps([outputs, [job.inputs[index].donated for index in compiled.arguments]])
        return compiled._replace(artifact={**compiled.artifact, "signature": signature.encode()})

    def compile_module(self, module: Any, devices: Sequence[str], options: pb.CompileOptions) -> bytes:
        plugin, serialized_options = self._plugin, self._serialized_options(options, devices)
        try:
            # Unlike StableHLO's own writer, this first lowers CHLO, whose bytes change from version to version.
            code = _jax.mlir.serialize_portable_artifact(module, self._stablehlo_version, True)
        except RuntimeError as error:
            raise Unsupported(
                f"the program cannot be written as StableHLO {self._stablehlo_version}, the plugin's version: {error}"
            ) from None
        code_bytes, format_bytes = ffi.from_buffer(code), ffi.from_buffer(b"mlir")
        program = new("PJRT_Program", code=code_bytes, code_size=len(code), format=format_bytes, format_size=4)
        loaded = plugin.Client_Compile(
            client=self._client,
            program=program,
            compile_options=serialized_options,
            compile_options_size=len(serialized_options),
        ).executable
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(plugin.LoadedExecutable_Destroy, executable=loaded)
            executable = plugin.LoadedExecutable_GetExecutable(loaded_executable=loaded).executable
            cleanup.callback(plugin.Executable_Destroy, executable=executable)
            found = plugin.Executable_Serialize(executable=executable)
            cleanup.callback(found.serialized_executable_deleter, found.serialized_executable)
            return bytes(ffi.buffer(found.serialized_bytes, found.serialized_bytes_size))

    def _serialized_options(self, options: pb.CompileOptions, devices: Sequence[str]) -> Any:
        return ffi.from_buffer(xla_options(options, [self._device_ids[name] for name in devices]).SerializeAsString())

    def load(self, artifact: Mapping[str, Array], devices: Sequence[str], options: pb.CompileOptions) -> _Loaded:
        plugin, placement = self._plugin, self._serialized_options(options, devices)
        code = ffi.from_buffer(artifact["executable"].tobytes())

        def load_on(queue: _Queue) -> Any:
            handle = plugin.Executable_DeserializeAndLoad(
                client=queue.client,
                serialized_executable=code,
                serialized_executable_size=len(code),
                overridden_serialized_compile_options=placement,
                overridden_serialized_compile_options_size=len(placement),
            ).loaded_executable
            return ffi.gc(handle, lambda dropped: plugin.LoadedExecutable_Destroy(executable=dropped))

        types, donated = json.loads(artifact["signature"].tobytes())
        outputs = [(np.dtype(dtype), tuple(shape)) for dtype, shape in types]
        first, movable = self._queues[0], self._on_host and len(devices) == 1
        return _Loaded({first: load_on(first)}, load_on if movable else None, list(devices), outputs, donated)

    def _choose_queue(self, loaded: _Loaded, arguments: list[list[_Buffer]]) -> _Queue:
        """On the CPU a run need not wait behind a long one: another client can read the same memory."""
        queue = self._queues[0]
        if queue.under_way and loaded.load_on is not None:
            idle = next((each for each in self._queues if not each.under_way), None)
            if idle is None and len(self._queues) < _MAX_QUEUES:
                self._queues.append(idle := _Queue(self._plugin, queue.options))
            queue = idle or queue
            if queue not in loaded.handles:
                loaded.handles.setdefault(queue, loaded.load_on(queue))
        for device, row in zip(loaded.devices, arguments, strict=True):
            for position, buffer in enumerate(row):
                if buffer.queue is not queue:
                    row[position] = self.put(self.get(buffer), device, not loaded.donated[position], queue)
                    row[position].borrowed = row[position].borrowed, buffer
        return queue

    def execute(
        self, loaded: _Loaded, arguments: list[list[_Buffer]], options: RunOptions
    ) -> tuple[Sequence[Sequence[Any]], Future[None] | None]:
        plugin, allocate, queue = self._plugin, ffi.new, self._choose_queue(loaded, arguments)
        settings: Any = allocate(_OPTIONS_TYPE, {"struct_size": _OPTIONS_SIZE, "launch_id": options.launch_id})
        if options.keep:
            settings.non_donatable_input_indices = kept = _dims(tuple(options.keep))
            settings.num_non_donatable_input_indices = len(kept)
        if options.context is not None:
            settings.context = options.context
        inputs = [allocate(_HANDLES, [buffer.handle for buffer in row]) for row in arguments]
        outputs: list[Any] = [allocate(_HANDLES, len(loaded.outputs)) for _ in arguments]
        events: Any = allocate(_HANDLES, len(arguments))
        input_lists, output_lists = allocate(_HANDLE_LISTS, inputs), allocate(_HANDLE_LISTS, outputs)
        with self._one_replicated_launch if len(arguments) > 1 else _NO_LOCK:
            plugin.LoadedExecutable_Execute(
                executable=loaded.handles[queue],
                options=settings,
                argument_lists=input_lists,
                num_devices=len(arguments),
                num_args=len(arguments[0]),
                output_lists=output_lists,
                device_complete_events=events,
            )
        destroy = plugin.Buffer_Destroy
        buffers = [
            [_Buffer(destroy, queue, handle, *kind) for handle, kind in zip(row, loaded.outputs, strict=True)]
            for row in outputs
        ]
        event = plugin.when_fired(events)
        if event is not None:
            queue.under_way.add(event)
            event.add_done_callback(queue.under_way.discard)
        return buffers, event

    def put(self, array: Array, device: str, borrow: bool, queue: _Queue | None = None) -> _Buffer:
        plugin, dims, queue = self._plugin, _dims(array.shape), queue or self._queues[0]
        # Only NumPy's own dtypes have the buffer protocol.
        data = ffi.from_buffer(_BYTES, np.ascontiguousarray(array).view(np.uint8))
        borrow = borrow and self._on_host
        made = plugin.Client_BufferFromHostBuffer(
            client=queue.client,
            data=data,
            type=_BUFFER_TYPES[array.dtype],
            dims=dims,
            num_dims=array.ndim,
            host_buffer_semantics=c_structs.IN_PLACE if borrow else c_structs.COPIED,
            device=queue.devices[device],
        )
        plugin.Event_Destroy(event=made.done_with_host_buffer)
        buffer = _Buffer(plugin.Buffer_Destroy, queue, made.buffer, array.dtype, array.shape)
        buffer.borrowed = data if borrow else None
        return buffer

    def get(self, buffer: _Buffer) -> Array:
        in_place = self.host_view(buffer)
        if in_place is not None:
            return in_place
        array: Array = np.empty(buffer.shape, buffer.dtype)
        if array.size:
            # With no layout, the bytes would come in the device's order.
            order = _dims(tuple(reversed(range(array.ndim))))
            tiled = new("PJRT_Buffer_MemoryLayout_Tiled", minor_to_major=order, minor_to_major_size=array.ndim)
            layout, destination = new("PJRT_Buffer_MemoryLayout", tiled=tiled[0]), ffi.cast("void*", array.ctypes.data)
            copying = self._plugin.Buffer_ToHostBuffer(
                src=buffer.handle, host_layout=layout, dst=destination, dst_size=array.nbytes
            )
            self._plugin.wait(copying.event)
        return array

    def host_view(self, buffer: _Buffer) -> Array | None:
        size = math.prod(buffer.shape) * buffer.dtype.itemsize
        if not self._on_host or not size:
            return None
        pointer = self._plugin.Buffer_UnsafePointer(buffer=buffer.handle).buffer_pointer
        return np.ndarray(buffer.shape, buffer.dtype, ffi.buffer(pointer, size))

    def create_context(self) -> Any:
        plugin = self._plugin
        handle = plugin.ExecuteContext_Create().context
        return ffi.gc(handle, lambda dropped: plugin.ExecuteContext_Destroy(context=dropped))
