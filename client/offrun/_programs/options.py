"""How to compile."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._errors import InvalidArgument
from ..v1 import execution_pb2 as pb

if TYPE_CHECKING:
    from .._api.executable import Executable


@dataclasses.dataclass(frozen=True)
class CompileOptions:
    """Settings for `Client.compile`.

    `optimization_level` is 0 to 3, or None for the runtime's default. `fast_math` lets the compiler assume that no
    value is NaN or infinite, and lets a GPU multiply float32 with fewer bits. `replicas` is how many devices run the
    program together, if not the number that it declares. `runtime_options` are the runtime's own, such as XLA's
    `xla_cpu_prefer_vector_width`. `callables` are other executables that the program calls by name, on a runtime
    that can.
    """

    optimization_level: int | None = None
    fast_math: bool = False
    replicas: int | None = None
    runtime_options: Mapping[str, str | int | float | bool] = dataclasses.field(default_factory=dict)
    # Quoted, or inspect.signature fails on the name.
    callables: Mapping[str, "Executable[Any]"] = dataclasses.field(default_factory=dict)  # noqa: UP037

    def __post_init__(self) -> None:
        if self.optimization_level not in (None, 0, 1, 2, 3):
            raise InvalidArgument(f"optimization_level is {self.optimization_level!r}, but must be 0 to 3, or None")
        if self.replicas is not None and not (isinstance(self.replicas, int) and 0 < self.replicas < 2**16):
            raise InvalidArgument(f"replicas is {self.replicas!r}, but must be a number of devices, or None")


def options_to_proto(options: CompileOptions) -> pb.CompileOptions:
    if not isinstance(options, CompileOptions):
        raise InvalidArgument(f"options is a {type(options).__name__}, but must be an offrun.CompileOptions")
    return pb.CompileOptions(
        optimization_level=options.optimization_level,
        fast_math=options.fast_math,
        replicas=options.replicas,
        runtime_options=as_text(options.runtime_options),
    )


def as_text(options: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in options.items()}
