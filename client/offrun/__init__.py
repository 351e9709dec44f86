"""Run compiled tensor programs on another machine as if they were local."""

from . import aio
from ._api.buffer import Buffer
from ._api.client import Client, RuntimeInfo, ServerInfo
from ._api.executable import Executable
from ._api.execution import ExecuteContext, Execution
from ._api.loaded import LoadedExecutable
from ._api.model import Model, ModelInfo
from ._blocking import connect, local
from ._errors import (
    BufferLost,
    CompileError,
    DeadlineExceeded,
    Error,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    Unavailable,
    Unsupported,
    WorkerCrashed,
)
from ._programs.options import CompileOptions
from ._programs.tvm import TvmGraph
from ._signature import TensorSpec
from ._tensor import Outputs, Tensor
from ._version import __version__

__all__ = [
    "Buffer",
    "BufferLost",
    "Client",
    "CompileError",
    "CompileOptions",
    "DeadlineExceeded",
    "Error",
    "Executable",
    "ExecuteContext",
    "Execution",
    "InvalidArgument",
    "LoadedExecutable",
    "Model",
    "ModelInfo",
    "NotFound",
    "Outputs",
    "PermissionDenied",
    "ResourceExhausted",
    "RuntimeInfo",
    "ServerInfo",
    "Tensor",
    "TensorSpec",
    "TvmGraph",
    "Unavailable",
    "Unsupported",
    "WorkerCrashed",
    "__version__",
    "aio",
    "connect",
    "local",
]

# So that a traceback says offrun.NotFound, which is the name to catch.
for _kind in (Error, *Error.__subclasses__()):
    _kind.__module__ = __name__
