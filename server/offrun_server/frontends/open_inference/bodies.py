"""The bodies of REST requests and responses: JSON, and the binary tensors that may follow it. There is no I/O here."""

import codecs
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import orjson

from offrun import InvalidArgument, ResourceExhausted
from offrun._wire.messages import Data

from .calls import Call, Output, check_count, check_raw, read_answer, remembered, translate
from .tensors import brief

# Parsing holds up every other call, and takes many times the text's size in memory.
MAX_JSON_BYTES, MAX_JSON_VALUES = 64 << 20, 8 << 20
_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false", int: "an integer"}
_ABSENT: Any = object()


class Plan(NamedTuple):
    call: Call
    binary_inputs: tuple[bool, ...]
    # By the output's name, and under None for any other.
    binary_outputs: Mapping[str | None, bool]


class InferBody(NamedTuple):
    plan: Plan
    id: str
    tensors: list[Data]


def parse_infer(body: bytes, json_length: bytes | None, model: str, version: str = "") -> InferBody:
    """`json_length` is the Inference-Header-Content-Length header. Bad input raises `offrun.Error`."""
    end = len(body) if json_length is None else parse_length(json_length, "Inference-Header-Content-Length")
    if end > len(body):
        raise InvalidArgument(f"Inference-Header-Content-Length is {end}, but the body has only {len(body)} bytes")
    view = memoryview(body)
    request = parse_object(view[:end])
    request_id = _field(request, "id", str, "the request", "")
    inputs = _field(request, "inputs", list, "the request")
    check_count(len(inputs), len(_field(request, "outputs", list, "the request", [])))
    # With these taken out, what is left is the same from call to call.
    request.pop("id", None)
    lists = [each.pop("data", None) if type(each) is dict else None for each in inputs]
    try:
        plan: Plan = _plan(orjson.dumps(request), model, version)
        request_id.encode()
    except (orjson.JSONEncodeError, UnicodeError) as error:
        raise InvalidArgument(f"the request's JSON cannot be used: {error}") from None

    tensors: list[Data] = []
    for each, binary, values in zip(plan.call.inputs, plan.binary_inputs, lists, strict=True):
        if binary and values is None:
            tensors.append(view[end : end + each.nbytes])
            end += each.nbytes
        elif not binary and (type(values) is list or (values is None and not each.nbytes)):
            tensors.append(each.pack(values or []))
        elif not binary and values is not None and not each.shape:
            tensors.append(each.pack([values]))
        else:
            raise InvalidArgument(f"{each} needs either a list as its 'data' or the parameter 'binary_data_size'")
    check_raw(plan.call, tensors)
    if end != len(body):
        raise InvalidArgument(f"the body has {len(body) - end} bytes more than its JSON and its inputs account for")
    return InferBody(plan, request_id, tensors)


def parse_length(text: bytes, header: str) -> int:
    if not text.isdigit() or len(text) > 19:
        raise InvalidArgument(f"{header} is {brief(text.decode('latin-1'))}, but must be a number of bytes")
    return int(text)


def parse_object(text: Data) -> dict[str, Any]:
    if len(text) > MAX_JSON_VALUES:
        _check_json_size(len(text), "bytes", MAX_JSON_BYTES)
        # Each value comes after one of these.
        _check_json_size(sum(map(bytes(text).count, (b",", b"[", b"{"))), "values and lists", MAX_JSON_VALUES)
    try:
        parsed = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        parsed = _parse_leniently(bytes(text), error)
    if type(parsed) is not dict:
        raise InvalidArgument(f"the body is {brief(parsed)}, but must be a JSON object")
    return parsed


def _check_json_size(amount: int, unit: str, most: int) -> None:
    if amount > most:
        raise ResourceExhausted(
            f"the JSON has {amount} {unit}, but the most is {most}; send the tensors as binary data"
        )


def _parse_leniently(text: bytes, refusal: Exception) -> Any:
    """Stock clients write NaN and Infinity, and Windows starts files with a byte order mark. JSON has neither."""
    try:
        if text.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE)) or b"NaN" in text or b"Infinity" in text:
            return json.loads(text, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        refusal = error
    raise InvalidArgument(f"the body is not valid JSON: {refusal}") from None


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"the number {brief(text)} does not fit any datatype")
    return number


def _field[T](owner: Any, key: str, kind: type[T], what: str, default: T = _ABSENT) -> T:
    if type(owner) is not dict:
        raise InvalidArgument(f"{what} is {brief(owner)}, but must be an object")
    value = owner.get(key)
    if type(value) is kind:
        return value
    if value is not None:
        raise InvalidArgument(f"{key!r} of {what} is {brief(value)}, but must be {_KINDS[kind]}")
    if default is _ABSENT:
        raise InvalidArgument(f"{what} has no {key!r}")
    return default


def parameters_of(owner: Any, what: str) -> dict[str, Any]:
    return _field(owner, "parameters", dict, what, {})


@remembered
def _plan(description: bytes, model: str, version: str) -> Plan:
    request = orjson.loads(description)
    parameters = parameters_of(request, "the request")
    inputs, sizes, outputs = [], [], []
    for each in request["inputs"]:
        what = f"input {brief(name := _field(each, 'name', str, 'an input'))}"
        own = parameters_of(each, what)
        inputs.append((name, _field(each, "datatype", str, what), _field(each, "shape", list, what), own))
        sizes.append(None if own.get("binary_data_size") is None else _field(own, "binary_data_size", int, what))
    binary_outputs: dict[str | None, bool] = {
        None: _field(parameters, "binary_data_output", bool, "the request", False)
    }
    for each in request.get("outputs") or ():
        what = f"output {brief(name := _field(each, 'name', str, 'an output'))}"
        outputs.append((name, own := parameters_of(each, what)))
        binary_outputs[name] = _field(own, "binary_data", bool, what, binary_outputs[None])
    call = translate(model, version, parameters, inputs, outputs)
    for tensor, size in zip(call.inputs, sizes, strict=True):
        if size not in (None, tensor.nbytes):
            raise InvalidArgument(f"{tensor} needs {tensor.nbytes} bytes, but its binary_data_size is {size}")
    return Plan(call, tuple(size is not None for size in sizes), binary_outputs)


_read_answer = remembered(read_answer)


def write_infer(plan: Plan, request_id: str, response: bytes, memory: memoryview) -> tuple[bytes, list[Data]]:
    """The JSON, and the tensors that follow it. Raises the response's error."""
    version, outputs = _read_answer(response)
    described, tensors, budget = [], [], MAX_JSON_VALUES
    for each in outputs:
        entry: dict[str, object] = {"name": each.name, "datatype": each.datatype, "shape": each.shape}
        data = memory[each.place]
        if plan.binary_outputs.get(each.name, plan.binary_outputs[None]):
            entry["parameters"] = {"binary_data_size": len(data)}
            tensors.append(data)
        elif (budget := budget - len(data) // each.dtype.itemsize) < 0:
            raise ResourceExhausted(
                f"the outputs have over {MAX_JSON_VALUES} values, which is the most for JSON; "
                "ask for them with the parameter 'binary_data_output'"
            )
        else:
            entry["data"] = _numbers(each, data)
        described.append(entry)
    document = {"model_name": plan.call.model, "model_version": version, "outputs": described}
    if request_id:
        document["id"] = request_id
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY), list(tensors)


def _numbers(output: Output, data: memoryview) -> Any:
    array = np.frombuffer(data, output.dtype)
    if output.dtype.kind in "biu":
        return array.copy()  # orjson needs it aligned.
    with np.errstate(invalid="ignore"):
        wide = array.astype(np.float64)  # So that the text is the exact value, whatever type it is read as.
    # orjson would write NaN and the infinities all as null.
    return wide if np.isfinite(wide).all() else orjson.Fragment(json.dumps(wide.tolist()))
