"""MPSGraph behind offrun's runtime interface.

A worker's thread has no autorelease pool of its own, so each method that reaches a framework opens one.
"""

import dataclasses
import importlib.metadata
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import objc

from offrun import Error, Unsupported
from offrun._dtypes import Array
from offrun._programs.mpsgraph import PACKAGE_FORMAT
from offrun._programs.source import Source
from offrun.v1 import execution_pb2 as pb

from ...programs.program import CompileJob, Program
from ..interface import Compiled, Export, RunOptions, Runtime
from . import package
from .executable import Executable
from .gpu import Buffer, Gpu
from .options import dotted, read_options, read_save_options
from .plan import Plan

_PLATFORM = "mps"


class MpsGraphRuntime(Runtime):
    devices = (f"{_PLATFORM}:0",)
    takes_callables = True

    def __init__(self, max_nesting: int) -> None:
        self._max_nesting = max_nesting
        with objc.autorelease_pool():
            self._gpu = Gpu()
        self.version = f"macOS {dotted(self._gpu.macos)}"
        self.fingerprint = f"{self._gpu.name} {importlib.metadata.version('jaxlib')}"

    def read(self, source: Source, format: str) -> Program:
        options = read_options(source.settings.options, self._gpu.macos)
        if format == PACKAGE_FORMAT:
            with objc.autorelease_pool():
                return package.read(self._gpu, dict(list(source.files.items())[1:]), options)
        from . import lowering  # Only a compiler needs JAX.

        return lowering.read(source, format, _PLATFORM, self._max_nesting)

    def folds(self, program: Any, weight_bytes: int) -> bool:
        return not isinstance(program, package.Package) and program.folds(weight_bytes)

    def compile(self, program: Any, job: CompileJob) -> Compiled:
        with objc.autorelease_pool():
            plan, arguments = self._plan(program, job)
            # A rehearsal: if MPSGraph aborts on this program, it ends the compiler and not the worker.
            rehearsed = dataclasses.replace(plan, options=plan.options._replace(wait_for_compilation=True))
            Executable(self._gpu, rehearsed).check_output_types()
        return Compiled(plan.to_artifact(), arguments, list(map(package.spec_of, plan.outputs)))

    def export(self, program: Any, job: CompileJob, export: Export) -> Mapping[str, Array]:
        if export.format != PACKAGE_FORMAT:
            raise Unsupported(f"runtime 'mpsgraph' saves only the format {PACKAGE_FORMAT!r}, not {export.format!r}")
        options = read_save_options(export.options, self._gpu.macos)
        with objc.autorelease_pool():
            plan, arguments = self._plan(program, job)
            plan.options = plan.options._replace(wait_for_compilation=True)
            plan.outputs = [port._replace(name=n) for port, n in zip(plan.outputs, export.output_names, strict=True)]
            donated = [job.inputs[index].name for index in arguments if job.inputs[index].donated]
            return package.save(self._gpu, plan, donated, options, export.existing if options.append else {})

    def _plan(self, program: Any, job: CompileJob) -> tuple[Plan, Sequence[int]]:
        if isinstance(program, package.Package):
            return package.specialize(self._gpu, program, job), range(len(job.inputs))
        from . import lowering

        return lowering.lower(program, job, read_options(job.options, self._gpu.macos))

    def load(self, artifact: Mapping[str, Array], devices: Sequence[str], options: pb.CompileOptions) -> Executable:
        with objc.autorelease_pool():
            return Executable(self._gpu, Plan.from_artifact(artifact))

    def execute(self, loaded: Executable, arguments: list[list[Any]], options: RunOptions) -> tuple[Any, Future[None]]:
        with objc.autorelease_pool():
            outputs, done = loaded.run(arguments[0])
        return [outputs], done

    def put(self, array: Array, device: str, borrow: bool) -> Buffer:
        with objc.autorelease_pool():
            buffer = self._gpu.allocate(array.dtype, array.shape)
        buffer.view()[...] = array
        return buffer

    def get(self, buffer: Buffer) -> Array:
        return buffer.view()

    def host_view(self, buffer: Buffer) -> Array:
        return buffer.view()

    def explain(self, error: Exception) -> Error | None:
        return Error(f"MPSGraph raised {error}") if isinstance(error, objc.error) else None
