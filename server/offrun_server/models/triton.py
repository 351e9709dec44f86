"""Triton's `config.pbtxt`. Each setting is honoured, refused by name, or logged as having no effect on results."""

import difflib
import itertools
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from offrun import Error, InvalidArgument, Unsupported
from offrun._dtypes import checked_dtype
from offrun._files import read_file

from . import inference_pb2 as oip
from .config import Config, Declared, TritonSettings, checked_options

log = logging.getLogger("offrun")

# The protocol's datatypes, and NumPy's names for them. In a configuration each starts with TYPE_.
DATATYPES = {
    "BOOL": "bool",
    **{f"{kind.upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
}

_EVERY_VERSION = 1 << 30
_MAX_INSTANCES = 64
# Triton has these, and our schema leaves them out.
_ABSENT = {
    *("batch_input", "batch_output", "cc_model_filenames", "ensemble_scheduling", "model_operations"),
    *("model_repository_agents", "secondary_devices", "sequence_batching"),
}
# A configuration that Triton printed has these, and they ask for nothing.
_EMPTY_LISTS = re.compile(r"\b(batch_input|batch_output|secondary_devices)\s*:?\s*\[\s*\][ \t]*[,;]?")
_REFUSED_FLAGS = ("allow_ragged_batch", "is_non_linear_format_io", "is_shape_tensor", "optional")
_TUNING = ("metric_tags", "model_metrics", "model_warmup", "optimization", "response_cache")
_THREADS = "intra_op_thread_count"
# onnxruntime's own session keys have dots, and some change the arithmetic. These concern only memory and threads.
_HARMLESS_PARAMETERS = (
    *("memory.enable_memory_arena_shrinkage", "session.use_device_allocator_for_initializers"),
    *("session.intra_op.allow_spinning", "session.inter_op.allow_spinning", "session.force_spinning_stop"),
)
_CHANGES_ARITHMETIC = re.compile("precision|fp16_enable|bf16_enable|int8_enable|tf32|plugin|sparsity")
_FULL_PRECISION = ("", "0", "false", "fp32")


def read_config(path: Path, name: str) -> Config:
    """`name` is the model's. Errors name the file by it, and not by where the server keeps it."""
    origin = f"{name}/config.pbtxt"
    try:
        message = _parse(read_file(path))
        _check_supported(message, name)
        triton = TritonSettings(
            max_batch_size=message.max_batch_size,
            inputs=_declare("input", message.input, message.max_batch_size),
            outputs=_declare("output", message.output, message.max_batch_size),
            **_version_policy(message.version_policy),
            source=message.SerializeToString(deterministic=True),
        )
        options = _options(message)
    except Error as error:
        raise type(error)(f"{origin}: {str(error).replace(str(path), 'it')}") from None
    config = Config(checked_options(options, origin), triton)
    if ignored := list(dict.fromkeys(_without_effect(message))):
        log.info("%s: ignoring settings that do not change results: %s", origin, ", ".join(ignored))
    return config


def _parse(content: bytes) -> oip.ModelConfig:
    # Only a comment can be in another encoding. The parser would take a lone CR for part of one.
    text = re.sub("\r\n?", "\n", content.decode("utf-8-sig", errors="replace"))
    text = _EMPTY_LISTS.sub(lambda found: "\n" * found[0].count("\n"), text)
    try:
        return text_format.Parse(text, oip.ModelConfig())
    except RecursionError:
        raise InvalidArgument("its settings are nested too deeply") from None
    except (text_format.ParseError, ValueError) as error:
        unknown = re.match(r'(\d+):\d+ : .*?Message type "([\w.]+)" has no field named "(\w+)"', str(error))
        if unknown is None:
            raise InvalidArgument(f"it is not a valid configuration in UTF-8: {str(error)[:300]}") from None
    line, parent, key = unknown.groups()
    if key in _ABSENT:
        raise _refusal(key)
    known = list(oip.DESCRIPTOR.pool.FindMessageTypeByName(parent).fields_by_name)
    close = difflib.get_close_matches(key, known, 1)
    hint = f"; did you mean {close[0]!r}?" if close else ""
    raise InvalidArgument(f"line {line}: there is no setting {key!r}{hint}")


def _refusal(setting: str) -> Unsupported:
    return Unsupported(f"{setting} is not supported, and ignoring it could change results; remove it to go on without")


def _check_supported(message: oip.ModelConfig, name: str) -> None:
    for key, wanted in (("backend", "onnxruntime"), ("platform", "onnxruntime_onnx")):
        if getattr(message, key) not in ("", wanted):
            raise Unsupported(f"{key} is {getattr(message, key)!r}, but only {wanted!r} is served")
    if message.name not in ("", name):
        raise InvalidArgument(f"name is {message.name!r}, but the model's folder is {name!r}; make them the same")
    if message.max_batch_size < 0:
        raise InvalidArgument(f"max_batch_size is {message.max_batch_size}, but must be 0 or more")
    if message.runtime:
        raise _refusal("runtime")
    if message.model_transaction_policy.decoupled:
        raise _refusal("model_transaction_policy.decoupled")
    for key in message.parameters:
        if ("." in key and key not in _HARMLESS_PARAMETERS) or _CHANGES_ARITHMETIC.search(key):
            raise _refusal(f"the parameter {key!r}")
    accelerators = message.optimization.execution_accelerators
    for accelerator in (*accelerators.gpu_execution_accelerator, *accelerators.cpu_execution_accelerator):
        if accelerator.name not in ("cuda", "openvino", "tensorrt"):
            raise _refusal(f"the accelerator {accelerator.name!r}")
        for key, value in accelerator.parameters.items():
            if _CHANGES_ARITHMETIC.search(key) and value.lower() not in _FULL_PRECISION:
                raise _refusal(f"{accelerator.name}'s {key} of {value!r}")


def _declare(role: str, tensors: Any, max_batch_size: int) -> tuple[Declared, ...]:
    batch = (-1,) if max_batch_size else ()
    declared: dict[str, Declared] = {}
    for tensor in tensors:
        what = f"{role} {tensor.name!r}"
        if not tensor.name or tensor.name in declared:
            raise InvalidArgument(f"{what} needs a name of its own")
        for flag in _REFUSED_FLAGS:
            if getattr(tensor, flag, False):
                raise _refusal(f"{flag} on {what}")
        if tensor.data_type == oip.TYPE_STRING:
            raise Unsupported(f"{what} is TYPE_STRING, but offrun's tensors hold only numbers")
        dtype = next((DATATYPES[key] for key in DATATYPES if oip.DataType.Value(f"TYPE_{key}") == tensor.data_type), "")
        if not dtype:
            raise InvalidArgument(f"{what} needs a data_type, such as TYPE_FP32")
        dims, reshape = list(tensor.dims), list(tensor.reshape.shape) if tensor.HasField("reshape") else None
        if min([*dims, *(reshape or ())], default=0) < -1:
            raise InvalidArgument(f"{what} has a size below -1, which is the one that stands for any")
        if reshape is not None and _fixed_runs(dims) != _fixed_runs(reshape):
            raise InvalidArgument(
                f"{what} has dims {dims} and reshape {reshape}, which hold unlike numbers of elements"
            )
        program_shape = None if reshape is None else (*batch, *reshape)
        declared[tensor.name] = Declared(tensor.name, checked_dtype(dtype), (*batch, *dims), program_shape)
    return tuple(declared.values())


def _fixed_runs(shape: list[int]) -> list[int]:
    """The number of elements before, between and after the sizes that a call chooses."""
    edges = [-1, *(axis for axis, size in enumerate(shape) if size == -1), len(shape)]
    return [math.prod(shape[start + 1 : end]) for start, end in itertools.pairwise(edges)]


def _version_policy(policy: oip.VersionPolicy) -> dict[str, Any]:
    match policy.WhichOneof("policy_choice"):
        case "latest":
            if not policy.latest.num_versions:
                raise InvalidArgument("version_policy.latest needs a num_versions of 1 or more")
            return {"serve_newest": policy.latest.num_versions}
        case "specific":
            if min(policy.specific.versions, default=0) < 1:
                raise InvalidArgument("version_policy.specific needs versions, each 1 or more")
            return {"serve_newest": _EVERY_VERSION, "specific": frozenset(policy.specific.versions)}
        case "all":
            return {"serve_newest": _EVERY_VERSION}
    return {}


def _options(message: oip.ModelConfig) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if message.backend or message.platform:
        options["runtime"] = "onnxruntime"
    if message.max_batch_size:
        options |= {"batching": message.HasField("dynamic_batching"), "max_batch_size": message.max_batch_size}
    if program := message.default_model_filename:
        if program in (".", "..") or re.search(r"[/\\\0]", program):
            raise InvalidArgument(f"default_model_filename is {program!r}, but must be a name in the version's folder")
        options["program"] = program
    if _THREADS in message.parameters:
        threads = message.parameters[_THREADS].string_value
        if not re.fullmatch("[0-9]{1,6}", threads):
            raise InvalidArgument(f"the parameter {_THREADS} is {threads!r}, but must be a count")
        options["threads"] = int(threads) or None
    if placements := _placements(message):
        device, instances = next(iter(placements.items()))
        options |= {"device": device, "instances": min(instances, _MAX_INSTANCES)}
    return options


def _placements(message: oip.ModelConfig) -> dict[str | None, int]:
    """How many instances each device is to have. A model runs on one, the first, so any GPU comes first."""
    counts: dict[str | None, int] = {}
    for group in message.instance_group:
        if group.passive:
            raise _refusal("instance_group.passive")
        if min([group.count, *group.gpus]) < 0:
            raise InvalidArgument("instance_group has a negative count or GPU")
        devices: list[str | None]
        if group.kind == group.KIND_CPU:
            if group.gpus:
                raise InvalidArgument("an instance_group of KIND_CPU cannot have gpus")
            devices = ["cpu"]
        else:
            devices = [f"cuda:{gpu}" for gpu in group.gpus] or ["cuda:0" if group.kind == group.KIND_GPU else None]
        for device in devices:
            counts[device] = counts.get(device, 0) + (group.count or 1)
    return dict(sorted(counts.items(), key=lambda item: {None: 1, "cpu": 2}.get(item[0], 0)))


def _without_effect(message: oip.ModelConfig) -> Iterator[str]:
    yield from (field.name for field, _ in message.ListFields() if field.name in _TUNING)
    yield from (f"parameter {key!r}" for key in sorted(message.parameters) if key != _THREADS)
    if message.HasField("dynamic_batching") and not message.max_batch_size:
        yield "dynamic_batching, since max_batch_size is 0"
    for field, _ in message.dynamic_batching.ListFields():
        if field.name != "preserve_ordering":  # A stream is always answered in order.
            yield f"dynamic_batching.{field.name}"
    for group in message.instance_group:
        for field, _ in group.ListFields():
            if field.name in ("host_policy", "profile", "rate_limiter"):
                yield f"instance_group.{field.name}"
    placements = list(_placements(message).items())
    yield from (f"the instances on {device or 'any other device'}" for device, _ in placements[1:])
    if placements and placements[0][1] > _MAX_INSTANCES:
        yield f"instances past {_MAX_INSTANCES}"
    if any(output.label_filename for output in message.output):
        yield "label_filename"
