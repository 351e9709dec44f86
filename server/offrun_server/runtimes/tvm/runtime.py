"""TVM behind offrun's runtime interface. A library is already machine code, so compiling only links and checks it."""

import dataclasses
import json
import platform
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from offrun import InvalidArgument
from offrun._dtypes import Array, checked_dtype
from offrun._programs.source import Source
from offrun._programs.tvm import is_elf
from offrun.v1 import execution_pb2 as pb

from ...programs.program import CompileJob, Program
from ..interface import Compiled, RunOptions, Runtime
from . import archive, native
from .files import Files
from .memory import aligned_clone
from .models import Executor, open_model
from .threads import Cores

_MANIFEST = "manifest"


@dataclasses.dataclass
class _Program(Program):
    files: Files


class _Loaded(NamedTuple):
    """`constants` are the positions, in order, of the inputs that were given to `compile`."""

    executor: Executor
    constants: list[int]
    threads: int


class TvmRuntime(Runtime):
    def __init__(self) -> None:
        self.version = f"apache-tvm {native.VERSION}"
        self.fingerprint = platform.machine()
        self._cores = Cores()

    def read(self, source: Source, format: str) -> _Program:
        files = Files.from_named(source.files)
        if not is_elf(files.library.data):
            with files.library.blamed():
                files = files._replace(library=files.library._replace(data=archive.link(files.library.data)))
        model = open_model(files, _chosen_function(source.settings.options), len(source.settings.output_names))
        return _Program(model.inputs, model.outputs, files)

    def compile(self, program: _Program, job: CompileJob) -> Compiled:
        files, constants = program.files.named(), sorted(job.constants.items())
        manifest = {
            "files": list(files),
            "outputs": len(program.outputs),
            "constants": [(position, array.dtype.name, array.shape) for position, array in constants],
        }
        artifact = {_MANIFEST: json.dumps(manifest).encode(), **files}
        artifact.update((f"constant/{position}", array.tobytes()) for position, array in constants)
        arguments = [position for position in range(len(job.inputs)) if position not in job.constants]
        return Compiled(artifact, arguments, program.outputs)

    def load(self, artifact: Mapping[str, Array], devices: Sequence[str], options: pb.CompileOptions) -> _Loaded:
        manifest = json.loads(artifact[_MANIFEST].tobytes())
        files = Files.from_named({name: artifact[name] for name in manifest["files"]})
        constants = {
            position: artifact[f"constant/{position}"].view(checked_dtype(dtype)).reshape(shape)
            for position, dtype, shape in manifest["constants"]
        }
        model = open_model(files, _chosen_function(options), manifest["outputs"])
        return _Loaded(model.start(constants), list(constants), _threads(options))

    def execute(self, loaded: _Loaded, arguments: list[list[Any]], options: RunOptions) -> tuple[Any, None]:
        (row,) = arguments
        for position in loaded.constants:
            row.insert(position, None)
        return [self._cores.run(lambda: loaded.executor.run(row), loaded.threads)], None

    def put(self, array: Array, device: str, borrow: bool) -> Array:
        # Aligned, so that kernels read a stored input or weight in place. The executors copy what they cannot.
        return array if borrow else aligned_clone(array)


def _chosen_function(options: pb.CompileOptions) -> str | None:
    _threads(options)
    if unknown := sorted(set(options.runtime_options) - {"function", "threads"}):
        raise InvalidArgument(f"the runtime options {unknown} are unknown; 'tvm' has only 'function' and 'threads'")
    return options.runtime_options.get("function")


def _threads(options: pb.CompileOptions) -> int:
    given = options.runtime_options.get("threads", "65536")
    if not re.fullmatch(r"[1-9][0-9]{0,9}", given):
        raise InvalidArgument(f"the runtime option threads is {given!r}, but must be a positive integer")
    return int(given)
