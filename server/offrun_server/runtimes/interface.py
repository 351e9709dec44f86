"""What a runtime must do. Validation, handles, caching and ordering are written once, above this."""

import abc
import dataclasses
import importlib.metadata
import importlib.util
import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from offrun import Error, TensorSpec, Unsupported
from offrun._array_ops import compact_copy
from offrun._dtypes import Array
from offrun._limits import Limits
from offrun._programs.source import Source
from offrun.v1 import execution_pb2 as pb

from ..programs.formats import Format
from ..programs.program import CompileJob, Program


@dataclasses.dataclass(frozen=True)
class RuntimeSettings:
    """The part of the server's settings that its workers get. It holds no secret."""

    cpu_devices: int = 1
    allow_native_code: bool = False
    pjrt_plugins: Mapping[str, str] = dataclasses.field(default_factory=dict)
    pjrt_options: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    cache_dir: str | None = None
    cache_bytes: int = 4 << 30
    max_program_nesting: int = Limits.max_program_nesting
    json_logs: bool = False


class Export(NamedTuple):
    """A request to save a program in a format of the runtime's own. `existing` are the files to add to."""

    format: str
    options: Mapping[str, str]
    output_names: Sequence[str]
    existing: Mapping[str, Array]


class Compiled(NamedTuple):
    """`artifact` is the files that `load` gets. `arguments` are the inputs that the code takes, in its order.

    `fixed_time` promises that a run's time does not depend on the inputs' values, so quick runs may share a thread.
    """

    artifact: Mapping[str, bytes | Array]
    arguments: Sequence[int]
    outputs: Sequence[TensorSpec]
    fixed_time: bool = False


class RunOptions(NamedTuple):
    """`keep` are the arguments that the program marks as donated, but that must survive the run."""

    keep: Sequence[int] = ()
    launch_id: int = 0
    context: Any = None


class Runtime(abc.ABC):
    """`read` and `compile` run in the compiler process, one at a time. The rest run in a worker, on many threads.

    A buffer is any object with a NumPy `dtype` and a `shape`, and dropping it frees it. The defaults suit a runtime
    whose buffers are NumPy arrays. Raise offrun's own errors for whatever the caller can mend.
    """

    version: str
    devices: Sequence[str] = ("cpu",)
    # Whatever else compiled code depends on, such as a GPU's model. None turns the cache off for this runtime.
    fingerprint: str | None = None
    takes_callables = False

    @abc.abstractmethod
    def read(self, source: Source, format: str) -> Program: ...

    @abc.abstractmethod
    def compile(self, program: Any, job: CompileJob) -> Compiled: ...

    @abc.abstractmethod
    def load(self, artifact: Mapping[str, Array], devices: Sequence[str], options: pb.CompileOptions) -> Any:
        """`artifact` is valid only during this call."""

    @abc.abstractmethod
    def execute(
        self, loaded: Any, arguments: list[list[Any]], options: RunOptions
    ) -> tuple[Sequence[Sequence[Any]], Future[None] | None]:
        """Take and return buffers, `[device][position]`, with a future if the run has not finished yet.

        Types have been checked. An embedded weight that has not been replaced is None.
        An output must share no memory with an input, another output or a later run.
        """

    def folds(self, program: Any, weight_bytes: int) -> bool:
        """Whether weights of this total size become constants. Otherwise they are put on the device once."""
        return True

    def export(self, program: Any, job: CompileJob, export: Export) -> Mapping[str, Array]:
        """Return files, by relative path. This runs in the compiler process, and every weight is a constant."""
        raise Unsupported(f"this executable's runtime cannot save a {export.format}; compile it for one that can")

    def put(self, array: Array, device: str, borrow: bool) -> Any:
        """With `borrow`, the array outlives the buffer's one run, which may read it in place but not write it."""
        return array if borrow and array.flags.c_contiguous and array.flags.aligned else compact_copy(array)

    def get(self, buffer: Any) -> Array:
        """The contents, to be read at once."""
        return buffer  # type: ignore[no-any-return]

    def host_view(self, buffer: Any) -> Array | None:
        """The buffer's own memory, if the host can write it in place."""
        return buffer  # type: ignore[no-any-return]

    def create_context(self) -> Any:
        raise Unsupported("this runtime has no execute contexts; PJRT plugins loaded with --pjrt-plugin do")

    def explain(self, error: Exception) -> Error | None:
        """offrun's error for one of the runtime's own. Any other is logged as a bug."""
        return None

    def collect(self) -> None:  # noqa: B027
        """Finish freeing whatever has been dropped."""


class Provider(NamedTuple):
    """How the front process knows of a runtime without importing it.

    A package offers these through a function in the entry-point group `offrun.runtimes`, which takes
    `RuntimeSettings` and returns a list. `create` runs only in a worker. `install` is what to
    install to get the modules in `needs`, and `host` is the system that they exist for, if not any.
    """

    name: str
    formats: Sequence[Format]
    create: Callable[[], Runtime]
    needs: Sequence[str] = ()
    install: str = ""
    host: str = ""

    @property
    def requirement(self) -> str:
        return f"{self.host and f'{self.host}, and '}the server to install {self.install or ', '.join(self.needs)!r}"

    @property
    def installed(self) -> bool:
        return all(map(importlib.util.find_spec, self.needs))


def find_providers(settings: RuntimeSettings) -> dict[str, Provider]:
    """`pjrt` comes first, as the default."""
    points = sorted(importlib.metadata.entry_points(group="offrun.runtimes"), key=lambda p: (p.name != "pjrt", p.name))
    providers: dict[str, Provider] = {}
    for point in points:
        try:
            providers.update((provider.name, provider) for provider in point.load()(settings))
        except Error:
            raise
        except Exception as error:  # One broken package must not take the other runtimes with it.
            logging.getLogger("offrun").warning("skipping the runtimes of %s: %r", point.value, error)
    return providers
