"""The compiler process's job: name a program's inputs and outputs, bind its weights, and compile it."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from offrun import InvalidArgument, PermissionDenied, TensorSpec, Unsupported
from offrun._dtypes import Array
from offrun._programs.callables import take_callables
from offrun._programs.source import Source
from offrun._signature import Specs, spec_from_proto, spec_to_proto
from offrun._tensor import as_array
from offrun._wire.tensors import Payload, read_layout

from ..programs.formats import HEAD_BYTES
from ..runtimes import Callee, CompileJob, Export, Program, Runtime, RuntimeSettings
from ..runtimes.interface import find_providers
from . import tasks_pb2
from .cache import CompileCache

_MAX_CALLABLE_DEPTH = 8


class _Prepared(NamedTuple):
    """There is no `job` if the program needs shapes first. `given` are the inputs that a run has, in its order."""

    program: Program
    job: CompileJob | None
    outputs: list[TensorSpec]
    given: Sequence[int] = ()


class Builder:
    def __init__(self, name: str, runtime: Runtime, settings: RuntimeSettings) -> None:
        self._name, self._runtime, self._settings = name, runtime, settings
        self._cache = None
        if settings.cache_dir is not None and runtime.fingerprint is not None:
            # A hit skips the checks on the program, so the setting that they depend on is part of the key.
            scope = (name, runtime.version, list(runtime.devices), runtime.fingerprint, settings.allow_native_code)
            self._cache = CompileCache(settings.cache_dir, settings.cache_bytes, repr(scope))

    def build(self, build: tasks_pb2.Build, memory: Array | bytes, result: tasks_pb2.Result) -> Payload:
        if build.HasField("export"):
            return self._export(build, memory, result.built)
        key = repr((build.digest, build.platform, [list(shape.sizes) for shape in build.shapes]))
        if self._cache is not None and (entry := self._cache.get(key)):
            result.cache_hit = True
            result.built.ParseFromString(entry.description)
            return Payload.of_bytes(entry.artifact)
        artifact = _pack(self._compile(build, Source.from_request(build.source, memory), result.built), result.built)
        if self._cache is not None:
            self._cache.put(key, result.built.SerializeToString(), list(artifact.pieces()))
        return artifact

    def _export(self, build: tasks_pb2.Build, memory: Array | bytes, built: tasks_pb2.Built) -> Payload:
        request, own = build.export, memory[build.export_offset :]
        build.shapes.extend(request.shapes)
        program, job, outputs, _ = self._prepare(build, Source.from_request(build.source, memory), built, 0, True)
        if job is None:
            inputs = Specs.from_proto("input", built.inputs)
            raise InvalidArgument(
                f"a {request.format} has fixed shapes, but the inputs are {inputs}; give their shapes"
            )
        existing = {file.name: read_layout(file.tensor, len(own)).view(own) for file in request.existing}
        export = Export(request.format, dict(request.options), [spec.name for spec in outputs], existing)
        return _pack(self._runtime.export(program, job, export), built)

    def _compile(
        self, build: tasks_pb2.Build, source: Source, built: tasks_pb2.Built, depth: int = 0
    ) -> Mapping[str, bytes | Array]:
        """A `depth` above 0 is a callee's. It is given only its inputs, so all its weights are folded."""
        program, job, outputs, given = self._prepare(build, source, built, depth, depth > 0)
        if job is None:
            built.needs_shapes = True
            built.outputs.extend(map(spec_to_proto, outputs))
            return {}
        compiled = self._runtime.compile(program, job)
        places = {index: place for place, index in enumerate(given)}
        built.arguments.extend(places[index] for index in compiled.arguments)
        built.fixed_time = compiled.fixed_time
        for spec, exact in zip(outputs, compiled.outputs, strict=True):
            built.outputs.append(spec_to_proto(dataclasses.replace(exact, name=spec.name)))
        return compiled.artifact

    def _prepare(
        self, build: tasks_pb2.Build, source: Source, built: tasks_pb2.Built, depth: int, fold_all: bool
    ) -> _Prepared:
        callables = take_callables(source)
        if callables and not self._runtime.takes_callables:
            raise Unsupported(f"runtime {self._name!r} takes no callables, but was given {list(callables)}")
        program = self._runtime.read(source, build.format)
        settings = source.settings
        inputs, weights = _bind(program, source)
        outputs = _named("output", program.outputs, settings.output_names)
        visible = [index for index in range(len(inputs)) if index not in weights]

        built.platform = self._choose_platform(program, build.platform)
        built.replicas = self._count_replicas(settings.options.replicas or program.replicas, built.platform)
        built.inputs.extend(spec_to_proto(inputs[index]) for index in visible)
        if program.needs_shapes and not build.shapes and any(inputs[index].nbytes is None for index in visible):
            return _Prepared(program, None, outputs)

        shapes = dict(zip(visible, [tuple(shape.sizes) for shape in build.shapes], strict=False))
        declared = Specs("input", inputs)
        for index, array in weights.items():
            inputs[index] = TensorSpec(inputs[index].name, array.dtype, array.shape)
        for index, shape in shapes.items():
            inputs[index] = dataclasses.replace(inputs[index], shape=shape)
        declared.check((index, inputs[index].dtype, inputs[index].shape) for index in [*weights, *shapes])  # type: ignore[misc]

        # A plain number has been converted, so only the code can hold it.
        folds = fold_all or self._runtime.folds(program, sum(array.nbytes for array in weights.values()))
        resident = {
            index: position
            for position, index in enumerate(weights)
            if not folds and position not in settings.untyped_params
        }
        constants = {index: array for index, array in weights.items() if index not in resident}
        built.weights.extend(resident.values())
        callees = {name: self._callee(name, callee, built.platform, depth + 1) for name, callee in callables.items()}
        job = CompileJob(inputs, constants, built.platform, built.replicas, settings.options, callees)
        return _Prepared(program, job, outputs, [*visible, *resident])

    def _callee(self, name: str, source: Source, platform: str, depth: int) -> Callee:
        if depth > _MAX_CALLABLE_DEPTH:
            raise Unsupported(f"callables are nested more than {_MAX_CALLABLE_DEPTH} deep, at {name!r}")
        head = next(iter(source.files.values()))[:HEAD_BYTES].tobytes()
        format = next((each for each in find_providers(self._settings)[self._name].formats if each.matches(head)), None)
        if format is None:
            raise Unsupported(f"the callable {name!r} is in no format that runtime {self._name!r} takes")
        # The front has checked only the caller's format.
        if format.native and not self._settings.allow_native_code:
            raise PermissionDenied(f"the callable {name!r} is native code, which needs --allow-native-code")
        built = tasks_pb2.Built()
        artifact = self._compile(tasks_pb2.Build(format=format.name, platform=platform), source, built, depth)
        inputs, outputs = list(map(spec_from_proto, built.inputs)), list(map(spec_from_proto, built.outputs))
        if built.needs_shapes:
            raise Unsupported(f"the callable {name!r} must have fixed shapes, but takes {list(map(str, inputs))}")
        return Callee(inputs, outputs, list(built.arguments), artifact)

    def _choose_platform(self, program: Program, wanted: str) -> str:
        here = [wanted] if wanted else list(dict.fromkeys(name.partition(":")[0] for name in self._runtime.devices))
        for platform in here:
            if platform in program.platforms or not program.platforms:
                return platform
        raise Unsupported(
            f"the program was exported for {list(program.platforms)}, but must run on {here[0]!r} here; "
            f"export it with jax.export.export(fn, platforms=[{here[0]!r}])"
        )

    def _count_replicas(self, replicas: int, platform: str) -> int:
        devices = sum(name.partition(":")[0] == platform for name in self._runtime.devices)
        if not 0 < replicas <= devices:
            hint = f"; start the server with --cpu-devices {replicas}" if platform == "cpu" else ""
            raise Unsupported(
                f"the program needs {replicas} {platform} devices, but {self._name!r} has {devices}{hint}"
            )
        return replicas


def _pack(files: Mapping[str, bytes | Array], built: tasks_pb2.Built) -> Payload:
    payload = Payload([np.frombuffer(data, np.uint8) for data in files.values()])
    built.artifact.extend(payload.values(files))
    return payload


def _bind(program: Program, source: Source) -> tuple[list[TensorSpec], dict[int, Array]]:
    """The inputs under their final names, and the weight for each that has one, in the order of `params`."""
    names = source.settings.input_names
    inputs = _named("input", program.inputs, ())
    required = [index for index, spec in enumerate(inputs) if not spec.embedded]
    names_cover_all = len(names) == len(required)
    if names_cover_all:
        _rename(inputs, required, names)
    specs = Specs("input", inputs)
    weights = {}
    for position, (index, array) in enumerate(zip(specs.indices(source.params), source.params.values(), strict=True)):
        if position in source.settings.untyped_params:
            array = as_array(array.tolist(), inputs[index].dtype, f"weight {inputs[index].name!r}")
        weights[index] = array
    specs.check((index, array.dtype, array.shape) for index, array in weights.items())
    if not names_cover_all:
        _rename(inputs, [index for index in required if index not in weights], names)
    return inputs, weights


def _rename(inputs: list[TensorSpec], indices: Sequence[int], names: Sequence[str]) -> None:
    for index, spec in zip(indices, _named("input", [inputs[index] for index in indices], names), strict=True):
        inputs[index] = spec
    if len({spec.name for spec in inputs}) < len(inputs):
        raise InvalidArgument(f"input_names is {list(names)}, but one of those is a weight's name")


def _named(role: str, specs: Sequence[TensorSpec], given: Sequence[str]) -> list[TensorSpec]:
    if given and (len(given) != len(specs) or len(set(given)) < len(given) or not all(given)):
        raise InvalidArgument(
            f"{role}_names is {list(given)}, but must be {len(specs)} different names, one for each {role}"
        )
    names = list(given) or [spec.name for spec in specs]
    counts = Counter(names)
    for index, name in enumerate(names):
        if not name or counts[name] > 1:
            names[index] = f"{role}_{index}"
            while names[index] in counts:
                names[index] += "_"
    return [dataclasses.replace(spec, name=name) for spec, name in zip(specs, names, strict=True)]
