"""Saves an executable as a `.mpsgraphpackage`, and finds a package's signature."""

import dataclasses
import hashlib
import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import Foundation
import MetalPerformanceShadersGraph as mps
import numpy as np

from offrun import CompileError, InvalidArgument, TensorSpec, Unsupported
from offrun._dtypes import Array, checked_dtype
from offrun._programs.mpsgraph import PACKAGE_SUFFIX, read_folder, write_folder
from offrun._signature import ANY_SIZE

from ...programs.program import CompileJob, Program
from .building import data_type, shaped_type
from .executable import Executable, OpenPackage, compilation_descriptor, names_of
from .gpu import Gpu
from .note import NOTE, Note, read_note
from .options import Options, SaveOptions
from .plan import DATA_TYPES, Plan, Port, check_type


@dataclasses.dataclass
class Package(Program):
    """A size that each call chooses is -1 in `plan`."""

    plan: Plan


def read(gpu: Gpu, given: Mapping[str, Array], options: Options) -> Package:
    files = {name: data for name, data in given.items() if name != NOTE}
    if options.run_through == "graph":
        raise Unsupported("a package holds an executable and no graph, so run_through cannot be 'graph'")
    donated = []
    if NOTE in given:
        note = read_note(given[NOTE].tobytes())
        plan = Plan(note.inputs, note.outputs, options, files, note.targets, feeds=note.feeds)
        donated = note.donated
    else:
        plan = _examine(gpu, files, options, None)
    inputs, outputs = [spec_of(port, port.name in donated) for port in plan.inputs], list(map(spec_of, plan.outputs))
    return Package(inputs, outputs, plan, needs_shapes=any(spec.nbytes is None for spec in inputs))


def specialize(gpu: Gpu, package: Package, job: CompileJob) -> Plan:
    if job.constants or job.callables:
        raise Unsupported(
            "a package is compiled already, so it takes no callables, and no params that must become part of its code"
        )
    plan = package.plan
    if package.needs_shapes:
        plan = _examine(gpu, plan.files, plan.options, job.inputs)
    for port in (*plan.inputs, *plan.outputs):
        if -1 in port.sizes:
            raise Unsupported(f"the shape of {port.name or 'an output'!r} depends on values; results are preallocated")
        check_type(checked_dtype(port.dtype), tuple(port.shape), f"the package's {port.name or 'output'!r}")
    return plan


def spec_of(port: Port, donated: bool = False) -> TensorSpec:
    shape = tuple(ANY_SIZE if size < 0 else size for size in port.shape)
    return TensorSpec(port.name, checked_dtype(port.dtype), shape, donated)


def _examine(gpu: Gpu, files: dict[str, Array], options: Options, given: Sequence[TensorSpec] | None) -> Plan:
    """The signature as MPSGraph tells it, for the `given` inputs or else for the declared ones."""
    descriptor = compilation_descriptor(options)
    package = OpenPackage(files, descriptor)
    feeds = package.native.feedTensors()
    names = names_of(feeds)
    if names is None:
        raise Unsupported("MPSGraph does not tell this package's inputs; compile its program here and save it again")
    inputs = [_port(name, tensor) for name, tensor in zip(names, feeds, strict=True)]
    if given is not None:
        shapes = [list(map(int, spec.shape)) for spec in given]
        inputs = [port._replace(shape=shape, sizes=shape) for port, shape in zip(inputs, shapes, strict=True)]
        for port in inputs:
            check_type(checked_dtype(port.dtype), tuple(port.shape), f"input {port.name!r}")
    types = package.native.getOutputTypesWithDevice_inputTypes_compilationDescriptor_(
        gpu.device, [shaped_type(port.dtype, port.sizes) for port in inputs], descriptor
    )
    if not types:
        raise CompileError(f"MPSGraph gives no output types for the inputs {[str(spec_of(p)) for p in inputs]}")
    output_names = names_of(package.native.targetTensors()) or [""] * len(types)
    outputs = [_port(name, found) for name, found in zip(output_names, types, strict=True)]
    return Plan(inputs, outputs, options, files, list(range(len(outputs))), feeds=names)


def _port(name: str, typed: Any) -> Port:
    dtype = next((dtype for dtype in DATA_TYPES if data_type(dtype) == typed.dataType()), None)
    if dtype is None or typed.shape() is None:
        problem = "no rank" if dtype else f"the MPSDataType {typed.dataType():#x}"
        raise Unsupported(f"the package's {name or 'output'!r} has {problem}, which runtime 'mpsgraph' does not take")
    sizes = [max(int(size), -1) for size in typed.shape()]
    return Port(name, dtype, sizes, sizes)


def save(
    gpu: Gpu, plan: Plan, donated: list[str], options: SaveOptions, existing: Mapping[str, Array]
) -> dict[str, Array]:
    """Return the package's files. `existing` are those of the package to append to."""
    executable = Executable(gpu, plan, inline_callees=True)
    executable.check_output_types()
    feeds = [plan.inputs[index].name for index in executable.feeds]
    note = Note(_digest(plan), plan.inputs, plan.outputs, donated, feeds, executable.targets)
    if existing:
        earlier = read_note(existing[NOTE].tobytes()) if NOTE in existing else None
        # Apple does not say which of two different programs a package would then load.
        if earlier is None or (earlier.program, earlier.targets) != (note.program, note.targets):
            raise InvalidArgument("the package holds another program; append only to one saved from this executable")
        if earlier.feeds != note.feeds:
            note.feeds = None

    descriptor = mps.MPSGraphExecutableSerializationDescriptor.alloc().init()
    descriptor.setAppend_(options.append)
    descriptor.setDeploymentPlatform_(getattr(mps, options.platform))
    if options.minimum_target is not None:
        descriptor.setMinimumDeploymentTarget_(options.minimum_target)
    with tempfile.TemporaryDirectory(prefix="offrun-") as folder:
        path = Path(folder, f"program{PACKAGE_SUFFIX}")
        if existing:
            write_folder(path, {name: data for name, data in existing.items() if name != NOTE})
        url = Foundation.NSURL.fileURLWithPath_(str(path))
        executable.native.serializeToMPSGraphPackageAtURL_descriptor_(url, descriptor)
        if not path.is_dir():
            raise CompileError("MPSGraph wrote no package; the server's log may say why")
        return read_folder(path) | {NOTE: np.frombuffer(json.dumps(vars(note)).encode(), np.uint8)}


def _digest(plan: Plan) -> str:
    digest = hashlib.sha256()
    for data in plan.to_artifact().values():
        digest.update(data.data)
    return digest.hexdigest()
