"""What the two PJRT drivers share: reading programs, compile options and error codes."""

import abc
import contextlib
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxlib import xla_client

from offrun import CompileError, Error, InvalidArgument, ResourceExhausted, Unsupported
from offrun._programs.source import Source
from offrun.v1 import execution_pb2 as pb

from ...programs import stablehlo, stablehlo_entry
from ...programs.program import CompileJob
from ..interface import Compiled, Runtime, RuntimeSettings
from .precision import keep_float32

# Other XLA options name files to read or write, or carry flags for LLVM.
_PLAIN_OPTION_VALUE = re.compile(r"true|false|-?\d+(\.\d+)?")
_FILE_OPTION = re.compile(r"dump|_(file|dir|path|from|to|prefix)(_|$)|extra_options|llvm_flags")


class PjrtRuntime(Runtime):
    def __init__(self, settings: RuntimeSettings) -> None:
        # Or JAX would narrow every 64-bit value in silence.
        jax.config.update("jax_enable_x64", True)
        self._settings = settings

    def read(self, source: Source, format: str) -> stablehlo.StableHloProgram:
        _overrides(source.settings.options)  # Now, since with symbolic shapes only a call would compile it.
        return stablehlo.read(source, format, self._settings.allow_native_code, self._settings.max_program_nesting)

    def folds(self, program: stablehlo.StableHloProgram, weight_bytes: int) -> bool:
        return program.folds(weight_bytes)

    def compile(self, program: stablehlo.StableHloProgram, job: CompileJob) -> Compiled:
        entry = stablehlo_entry.specialize(program, job)
        if job.platform != "cpu" and not job.options.fast_math:
            keep_float32(entry.module)
        devices = [name for name in self.devices if name.partition(":")[0] == job.platform][: job.replicas]
        try:
            executable = self.compile_module(entry.module, devices, job.options)
        except (RuntimeError, ValueError) as error:
            known = self.explain(error)
            raise (
                known if isinstance(known, Unsupported | ResourceExhausted) else CompileError(str(error)[:4000])
            ) from None
        return Compiled({"executable": executable}, entry.arguments, entry.outputs, program.fixed_time)

    def explain(self, error: Exception) -> Error | None:
        """XLA's messages start with their status code."""
        message = str(error)[:4000]
        code = re.match(r"[A-Z_]+(?=: )", message)
        if code is None:
            return None
        if code[0] == "RESOURCE_EXHAUSTED" or "Out of memory" in message:
            return ResourceExhausted(message)
        return Unsupported(message) if code[0] in ("UNIMPLEMENTED", "NOT_FOUND") else Error(message)

    @abc.abstractmethod
    def compile_module(self, module: Any, devices: Sequence[str], options: pb.CompileOptions) -> bytes:
        """Return a serialized executable."""


def xla_options(options: pb.CompileOptions, device_ids: Sequence[int]) -> Any:
    """Start from jaxlib's defaults: without them, max(1, NaN) is 1."""
    result = xla_client.CompileOptions()
    result.num_replicas, result.num_partitions = len(device_ids), 1
    result.device_assignment = xla_client.DeviceAssignment.create(np.array([[number] for number in device_ids]))
    debug = result.executable_build_options.debug_options
    if options.HasField("optimization_level"):
        if options.optimization_level > 3:
            raise InvalidArgument(f"the option optimization_level is {options.optimization_level}, but must be 0 to 3")
        debug.xla_backend_optimization_level = options.optimization_level
    debug.xla_cpu_enable_fast_math = debug.xla_gpu_enable_fast_min_max = options.fast_math
    result.env_option_overrides = _overrides(options)
    return result


def _overrides(options: pb.CompileOptions) -> list[tuple[str, bool | int | float]]:
    if "threads" in options.runtime_options:
        raise InvalidArgument(
            "`threads` cannot be set on this runtime, since XLA has one pool of threads for all programs; "
            "leave it out, and limit the server's CPUs instead"
        )
    return [_override(name, value) for name, value in sorted(options.runtime_options.items())]


def _override(name: str, value: str) -> tuple[str, bool | int | float]:
    if _FILE_OPTION.search(name) or not _PLAIN_OPTION_VALUE.fullmatch(value):
        raise InvalidArgument(
            f"the runtime option {name}={value!r} is refused: only XLA's boolean and numeric options "
            "that touch no file can be set"
        )
    with contextlib.suppress(ValueError):
        return name, float(value) if "." in value else int(value)
    return name, value == "true"


def device_name(platform: str, index: int) -> str:
    return "cpu" if (platform, index) == ("cpu", 0) else f"{platform}:{index}"
