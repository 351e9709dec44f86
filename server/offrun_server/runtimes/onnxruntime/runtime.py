"""Runs ONNX models in onnxruntime sessions. Buffers are NumPy arrays."""

import ctypes
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from offrun import CompileError, Error, InvalidArgument, ResourceExhausted, Unsupported, _platform
from offrun._dtypes import Array, is_narrow_float
from offrun._programs.source import Source
from offrun.v1 import execution_pb2 as pb

from ...programs.program import CompileJob
from ..interface import Compiled, RunOptions, Runtime
from . import cuda, faults, model, signature

_LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL")
_FATAL_ONLY = 4  # Every other error goes to the caller, and need not fill the server's log.
_OUT_OF_MEMORY = re.compile(r"bad_alloc|Failed to allocate memory|out of memory")
_UNSUPPORTED = re.compile(r"NOT_IMPLEMENTED|Unsupported model IR version|under development|is not a registered")
_DEVICE_FAULT = re.compile(r"EP_FAIL|CU[A-Z]+ (failure|error)")


class _Loaded(NamedTuple):
    session: Any
    inputs: list[str]
    outputs: list[str]
    has_narrow_floats: bool


class OnnxRuntime(Runtime):
    def __init__(self) -> None:
        self.version = f"onnxruntime {onnxruntime.__version__}"
        self.devices = [*cuda.find_devices(), "cpu"]

    def read(self, source: Source, format: str) -> model.OnnxProgram:
        return model.read(source)

    def compile(self, program: model.OnnxProgram, job: CompileJob) -> Compiled:
        if job.replicas > 1:
            raise Unsupported(f"replicas is {job.replicas}, but an ONNX model runs on one device; load it on each")
        names = [spec.name for spec in program.inputs]
        faults.rewrite(program.model)
        files = model.self_contained(program, {names[index]: array for index, array in job.constants.items()})
        # A session cannot be saved. This one finds the model's faults where a crash costs other callers nothing.
        session = _open(files, next(name for name in self.devices if name.startswith(job.platform)), job.options)
        faults.refuse(program.model)
        outputs = list(map(signature.inferred_spec, program.outputs, session.get_outputs(), strict=True))
        free = {name: index for index, name in enumerate(names) if index not in job.constants}
        # A session drops the replaceable weights that nothing uses.
        taken = [argument.name for argument in _arguments(session) if argument.name in free]
        return Compiled({**files, "inputs": "\0".join(taken).encode()}, [free[name] for name in taken], outputs)

    def load(self, artifact: Mapping[str, Array], devices: Sequence[str], options: pb.CompileOptions) -> _Loaded:
        session = _open(artifact, devices[0], options)
        inputs = artifact["inputs"].tobytes().decode().split("\0")
        dtypes = map(signature.dtype_of, [*_arguments(session), *session.get_outputs()])
        narrow = any(dtype is not None and is_narrow_float(dtype) for dtype in dtypes)
        return _Loaded(session, inputs, [output.name for output in session.get_outputs()], narrow)

    def execute(self, loaded: _Loaded, arguments: list[list[Any]], options: RunOptions) -> tuple[Any, None]:
        feed = {name: array for name, array in zip(loaded.inputs, arguments[0], strict=False) if array is not None}
        try:
            if loaded.has_narrow_floats:
                return [_run_on_raw_bytes(loaded, feed)], None
            outputs = loaded.session.run(loaded.outputs, feed)
        except Exception as error:  # onnxruntime's errors have no base of their own.
            raise _translate(error, InvalidArgument) from None
        if len(set(loaded.outputs)) < len(outputs):  # An output that is listed twice would share its memory.
            outputs = [output.copy() for output in outputs]
        return [outputs], None


def _arguments(session: Any) -> list[Any]:
    return [*session.get_inputs(), *session.get_overridable_initializers()]


def _open(files: Mapping[str, Array], device: str, options: pb.CompileOptions) -> Any:
    settings, cpu_fallback = _settings(options)
    weights = {name: data for name, data in files.items() if name != model.MODEL}
    sizes = [len(data) for data in weights.values()]
    # A session copies each weight into a protobuf, unless told to use ours. Then ours must last as long as it does.
    if lent := max(sizes, default=0) >= 2**31:
        weights = {name: data.copy() for name, data in weights.items()}
        settings.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
    if weights:
        settings.add_external_initializers_from_files_in_memory(list(weights), list(weights.values()), sizes)
    provider: Any = "CPUExecutionProvider"
    if device != "cpu":
        provider = cuda.PROVIDER, {"device_id": device.partition(":")[2], "use_tf32": str(int(options.fast_math))}
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    try:
        session = onnxruntime.InferenceSession(
            files[model.MODEL].tobytes(),
            settings,
            [provider],
            enable_fallback=False,
            read_config_from_model=False,
            disabled_optimizers=["EliminateDropout"],  # It removes even one that is in training mode.
        )
    except Exception as error:
        raise _translate(error, CompileError) from None
    session.lent_weights = weights if lent else None
    if device != "cpu":
        cuda.check_placement(session, device, cpu_fallback)
    return session


def _settings(options: pb.CompileOptions) -> tuple[Any, bool]:
    cores = _platform.usable_cores()
    given = {"threads": str(cores), "cpu_fallback": "false", **options.runtime_options}
    threads, cpu_fallback = given.pop("threads"), given.pop("cpu_fallback")
    if given or not re.fullmatch(r"[1-9][0-9]{0,5}", threads) or cpu_fallback not in ("true", "false"):
        raise InvalidArgument(
            f"runtime_options is {dict(options.runtime_options)}, but onnxruntime takes only 'threads', "
            "a positive integer, and 'cpu_fallback', a bool"
        )
    level = options.optimization_level if options.HasField("optimization_level") else 3
    if level > 3:
        raise InvalidArgument(f"the option optimization_level is {level}, but must be 0 to 3")
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, _LEVELS[level])
    settings.intra_op_num_threads = min(int(threads), cores)
    settings.log_severity_level = _FATAL_ONLY
    # An arena never shrinks. The worker's own heap reuses memory as well, and gives it back in a pause.
    settings.enable_cpu_mem_arena = False
    # Threads that spin on after a run take the CPU from the processes that carry its result.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    settings.add_session_config_entry("session.load_model_format", "ONNX")  # Or it guesses from four bytes.
    return settings, cpu_fallback == "true"


def _run_on_raw_bytes(loaded: _Loaded, feed: Mapping[str, Array]) -> list[Array]:
    """`run` refuses bfloat16 and most 8-bit floats, and returns float8_e4m3fn as uint8."""
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
    values = {name: wrap(array, signature.ELEMENT_TYPES[array.dtype]) for name, array in feed.items()}
    outputs = []
    for value in loaded.session.run_with_ort_values(loaded.outputs, values):
        outputs.append(array := np.empty(value.shape(), signature.DTYPES[value.element_type()]))
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return outputs


def _translate(error: Exception, usual: type[Error]) -> Error:
    """onnxruntime calls most errors FAIL, so only the text tells them apart."""
    text = str(error)
    kinds = (_OUT_OF_MEMORY, ResourceExhausted), (_UNSUPPORTED, Unsupported), (_DEVICE_FAULT, Error)
    kind = next((kind for pattern, kind in kinds if pattern.search(text)), usual)
    message = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text).strip()[:4000]
    return (ResourceExhausted if isinstance(error, MemoryError) else kind)(f"onnxruntime: {message}")
