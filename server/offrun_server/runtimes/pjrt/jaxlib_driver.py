"""The `pjrt` runtime: jaxlib's own PJRT clients, called below `jax.jit`."""

import ctypes
import dataclasses
import functools
import logging
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.extend.backend
import jaxlib
import numpy as np
from jaxlib import _jax, xla_client
from jaxlib.cpu import _lapack

from offrun import _platform
from offrun._array_ops import compact
from offrun._dtypes import Array
from offrun.v1 import execution_pb2 as pb

from ...programs.stablehlo_entry import bytecode
from ..interface import RunOptions, RuntimeSettings
from .common import PjrtRuntime, device_name, xla_options

_abstract = functools.lru_cache(4096)(jax.core.ShapedArray)
_IN_PLACE = xla_client.HostBufferSemantics.ZERO_COPY
_COPIED = xla_client.HostBufferSemantics.IMMUTABLE_ONLY_DURING_CALL


@dataclasses.dataclass(slots=True)
class _Loaded:
    executable: Any
    replicated: Any  # A sharding over its devices, if it has several.
    handlers: list[Any] | None = None  # For its outputs, whose types never change. They are known after one run.


def _without_traceback(record: logging.LogRecord) -> bool:
    """A plugin that cannot start, as for want of a driver, is a fault of the set-up. Its reason says enough."""
    if record.exc_info:
        record.msg, record.args, record.exc_info = f"{record.getMessage()}: {record.exc_info[1]}", None, None
    return True


class JaxlibRuntime(PjrtRuntime):
    def __init__(self, settings: RuntimeSettings) -> None:
        super().__init__(settings)
        # Each run then uses its caller's thread. In XLA's own pool, a few endless programs would block all others.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        jax.config.update("jax_num_cpu_devices", settings.cpu_devices)
        _lapack.initialize()  # Or a LAPACK call segfaults.

        self._devices: dict[str, Any] = {}
        logging.getLogger("jax._src.xla_bridge").addFilter(_without_traceback)
        backends = jax.extend.backend.backends()
        for platform in sorted(backends, key=lambda name: name == "cpu"):
            for index, device in enumerate(backends[platform].local_devices()):
                self._devices[device_name(platform, index)] = device
        self._placements = {
            name: (jax.sharding.make_single_device_sharding(device), [device]) for name, device in self._devices.items()
        }
        # Two replicated runs that each hold some of the devices would wait for each other for ever.
        self._one_replicated_run = threading.Lock()
        self.devices = list(self._devices)
        self.version = f"jaxlib {jaxlib.__version__}"
        hardware = [(device.device_kind, device.client.platform_version) for device in self._devices.values()]
        self.fingerprint = f"{hardware} {_platform.cpu_features()}"

    def compile_module(self, module: Any, devices: Sequence[str], options: pb.CompileOptions) -> bytes:
        found = [self._devices[name] for name in devices]
        client = found[0].client
        executable = client.compile_and_load(bytecode(module), found, xla_options(options, [d.id for d in found]))
        return client.serialize_executable(executable)  # type: ignore[no-any-return]

    def load(self, artifact: Mapping[str, Array], devices: Sequence[str], options: pb.CompileOptions) -> _Loaded:
        found = [self._devices[name] for name in devices]
        executable = found[0].client.deserialize_executable(
            artifact["executable"].tobytes(), found, xla_options(options, [device.id for device in found])
        )
        if len(found) == 1:
            return _Loaded(executable, None)
        mesh = jax.sharding.Mesh(np.array(found), ("replica",))
        return _Loaded(executable, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec()))

    def execute(self, loaded: _Loaded, arguments: list[list[Any]], options: RunOptions) -> tuple[Any, None]:
        for position in options.keep:  # jaxlib has no way to decline a donation, so it gets a copy.
            for row in arguments:
                row[position] = jax.device_put(row[position], may_alias=False)
        if loaded.replicated is None:
            return self._run(loaded, arguments[0], options, 1), None
        combined = [
            jax.make_array_from_single_device_arrays(shards[0].shape, loaded.replicated, list(shards))
            for shards in zip(*arguments, strict=True)
        ]
        with self._one_replicated_run:
            return self._run(loaded, combined, options, len(arguments)), None

    @staticmethod
    def _run(loaded: _Loaded, arguments: list[Any], options: RunOptions, devices: int) -> Sequence[Sequence[Any]]:
        results = loaded.executable.execute_sharded(arguments, False, options.launch_id or None)
        outputs: Sequence[Sequence[Any]]
        if loaded.handlers is not None:  # Less than half the cost of taking the results apart.
            outputs = [results.consume_with_handlers(loaded.handlers)]
        else:
            outputs = list(zip(*results.disassemble_into_single_device_arrays(), strict=True)) or [()] * devices
            if devices == 1:
                handler_for = functools.partial(xla_client.array_result_handler, committed=True)
                loaded.handlers = [handler_for(output.aval, output.sharding) for output in outputs[0]]
        for row in outputs:
            for output in row:
                output.block_until_ready()
        return outputs

    def put(self, array: Array, device: str, borrow: bool) -> Any:
        sharding, devices = self._placements[device]
        # jax.device_put does the same, thirty times slower.
        return xla_client.batched_device_put(
            _abstract(array.shape, array.dtype),
            sharding,
            [compact(array)],
            devices,
            True,
            not borrow,
            _IN_PLACE if borrow else _COPIED,
            True,
        )

    def get(self, buffer: Any) -> Array:
        return np.asarray(buffer)

    def host_view(self, buffer: Any) -> Array | None:
        if buffer.device.platform != "cpu" or not buffer.size:
            return None
        memory = (ctypes.c_char * buffer.nbytes).from_address(buffer.block_until_ready().unsafe_buffer_pointer())
        return np.ndarray(buffer.shape, buffer.dtype, memory)

    def collect(self) -> None:
        _jax.collect_garbage()
