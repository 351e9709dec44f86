"""What the compiler hands to the worker: the calls that build a graph, or the files of a package."""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from offrun import Unsupported
from offrun._dtypes import Array, DType, Shape, format_type

from .options import Options

DATA_TYPES = {
    "bool": "MPSDataTypeBool",
    "int8": "MPSDataTypeInt8",
    "int16": "MPSDataTypeInt16",
    "int32": "MPSDataTypeInt32",
    "int64": "MPSDataTypeInt64",
    "uint8": "MPSDataTypeUInt8",
    "uint16": "MPSDataTypeUInt16",
    "uint32": "MPSDataTypeUInt32",
    "uint64": "MPSDataTypeUInt64",
    "float16": "MPSDataTypeFloat16",
    "bfloat16": "MPSDataTypeBFloat16",
    "float32": "MPSDataTypeFloat32",
}
CALL = "callSymbolName_inputTensors_outputTypes_name_"

# Past these, MPSNDArray aborts the process.
_MAX_RANK, _MAX_ELEMENTS, _MAX_BYTES = 16, 2**31 - 1, 2**32 - 1


def check_type(dtype: DType, shape: Shape, what: str) -> None:
    count = math.prod(shape)
    if dtype.name not in DATA_TYPES:
        problem = f"has no {dtype.name}"
    elif not count:
        problem = "has no empty tensors"
    elif len(shape) > _MAX_RANK or count > _MAX_ELEMENTS or count * dtype.itemsize > _MAX_BYTES:
        problem = f"takes at most {_MAX_RANK} axes, {_MAX_ELEMENTS} elements and {_MAX_BYTES} bytes in a tensor"
    else:
        return
    raise Unsupported(f"{what} is {format_type(dtype, shape)}, but runtime 'mpsgraph' {problem}")


def sizes_of(shape: Sequence[int]) -> list[int]:
    """In our graphs a scalar has the shape [1], since several of MPSGraph's ops fail at rank 0."""
    return list(shape) or [1]


class Port(NamedTuple):
    """An input or an output. Callers see `shape`, and MPSGraph sees `sizes`."""

    name: str
    dtype: str
    shape: list[int]
    sizes: list[int]


class Step(NamedTuple):
    """One call on the MPSGraph, with the dtype and sizes of each tensor that it must return.

    An argument is a plain value, a list, or one of `{"tensor": number}`, `{"enum": name}`, `{"data": file}` and
    `{"descriptor": [class, selector, arguments]}`. The inputs are the first tensors, and each step adds its own.
    A `CALL`'s arguments are only the callee's name and its input tensors.
    """

    selector: str
    arguments: list[Any]
    results: list[tuple[str, list[int]]]


@dataclasses.dataclass
class Plan:
    """With `steps`, `files` are constants and `targets` are the outputs' tensors.

    With none, `files` are a package, `targets` are the outputs in the order of its results, and `feeds` are the
    inputs' names in the order that it had when last seen.
    """

    inputs: list[Port]
    outputs: list[Port]
    options: Options
    files: dict[str, Array]
    targets: list[int]
    steps: list[Step] | None = None
    feeds: list[str] | None = None
    callees: dict[str, Plan] = dataclasses.field(default_factory=dict)

    def to_artifact(self) -> dict[str, Array]:
        manifest = vars(self) | {"files": list(self.files), "callees": list(self.callees)}
        artifact = {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)}
        artifact.update((f"file/{number}", data) for number, data in enumerate(self.files.values()))
        for number, callee in enumerate(self.callees.values()):
            artifact.update((f"callee/{number}/{name}", data) for name, data in callee.to_artifact().items())
        return artifact

    @classmethod
    def from_artifact(cls, artifact: Mapping[str, Any], prefix: str = "") -> Plan:
        manifest = json.loads(bytes(artifact[f"{prefix}manifest"]))
        return cls(
            [Port(*port) for port in manifest["inputs"]],
            [Port(*port) for port in manifest["outputs"]],
            Options(*manifest["options"]),
            {name: artifact[f"{prefix}file/{number}"] for number, name in enumerate(manifest["files"])},
            manifest["targets"],
            None if manifest["steps"] is None else [Step(*step) for step in manifest["steps"]],
            manifest["feeds"],
            {name: cls.from_artifact(artifact, f"{prefix}callee/{n}/") for n, name in enumerate(manifest["callees"])},
        )
