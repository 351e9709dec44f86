"""The compiler process's job: name a program's inputs and outputs, bind its weights, and compile it."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np

from offrun import InvalidArgument, TensorSpec, Unsupported
from offrun._dtypes import Array
from offrun._programs.source import Source
from offrun._signature import Specs, spec_to_proto
from offrun._tensor import as_array
from offrun._wire.tensors import NOTHING, Payload

from ..runtimes import CompileJob, Program, Runtime, RuntimeSettings
from . import tasks_pb2
from .cache import CompileCache


class Builder:
    def __init__(self, name: str, runtime: Runtime, settings: RuntimeSettings) -> None:
        self._name, self._runtime = name, runtime
        self._cache = None
        if settings.cache_dir is not None and runtime.fingerprint is not None:
            # A hit skips the checks on the program, so the setting that they depend on is part of the key.
            scope = (name, runtime.version, list(runtime.devices), runtime.fingerprint, settings.allow_native_code)
            self._cache = CompileCache(settings.cache_dir, settings.cache_bytes, repr(scope))

    def build(self, build: tasks_pb2.Build, memory: Array | bytes, result: tasks_pb2.Result) -> Payload:
        key = repr((build.digest, build.platform, [list(shape.sizes) for shape in build.shapes]))
        if self._cache is not None and (entry := self._cache.get(key)):
            result.cache_hit = True
            result.built.ParseFromString(entry.description)
            return Payload.of_bytes(entry.artifact)
        artifact = self._compile(build, Source.from_request(build.source, memory), result.built)
        if self._cache is not None:
            self._cache.put(key, result.built.SerializeToString(), list(artifact.pieces()))
        return artifact

    def _compile(self, build: tasks_pb2.Build, source: Source, built: tasks_pb2.Built) -> Payload:
        program = self._runtime.read(source, build.format)
        settings = source.settings
        inputs, weights = _bind(program, source)
        outputs = _named("output", program.outputs, settings.output_names)
        visible = [index for index in range(len(inputs)) if index not in weights]

        built.platform = self._choose_platform(program, build.platform)
        built.replicas = self._count_replicas(settings.options.replicas or program.replicas, built.platform)
        built.inputs.extend(spec_to_proto(inputs[index]) for index in visible)
        if program.needs_shapes and not build.shapes and any(inputs[index].nbytes is None for index in visible):
            built.needs_shapes = True
            built.outputs.extend(map(spec_to_proto, outputs))
            return NOTHING

        shapes = dict(zip(visible, [tuple(shape.sizes) for shape in build.shapes], strict=False))
        declared = Specs("input", inputs)
        for index, array in weights.items():
            inputs[index] = TensorSpec(inputs[index].name, array.dtype, array.shape)
        for index, shape in shapes.items():
            inputs[index] = dataclasses.replace(inputs[index], shape=shape)
        declared.check((index, inputs[index].dtype, inputs[index].shape) for index in [*weights, *shapes])  # type: ignore[misc]

        # A plain number has been converted, so only the code can hold it.
        folds = self._runtime.folds(program, sum(array.nbytes for array in weights.values()))
        resident = {
            index: position
            for position, index in enumerate(weights)
            if not folds and position not in settings.untyped_params
        }
        constants = {index: array for index, array in weights.items() if index not in resident}
        job = CompileJob(inputs, constants, built.platform, built.replicas, settings.options)
        compiled = self._runtime.compile(program, job)

        places = {index: place for place, index in enumerate([*visible, *resident])}
        built.arguments.extend(places[index] for index in compiled.arguments)
        built.weights.extend(resident.values())
        built.fixed_time = compiled.fixed_time
        for spec, exact in zip(outputs, compiled.outputs, strict=True):
            built.outputs.append(spec_to_proto(dataclasses.replace(exact, name=spec.name)))
        artifact = Payload([np.frombuffer(data, np.uint8) for data in compiled.artifact.values()])
        built.artifact.extend(artifact.values(compiled.artifact))
        return artifact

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
