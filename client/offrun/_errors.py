"""The errors that a caller can see. Each has a reason on the wire and a gRPC status."""

from typing import ClassVar

from .v1 import execution_pb2 as pb


class Error(Exception):
    """Base of every offrun error. Raised as itself when a run fails for no more specific reason."""

    reason: ClassVar[str] = "INTERNAL"
    status: ClassVar[str] = "INTERNAL"


class InvalidArgument(Error):
    """A wrong name, dtype, shape, count or order of calls."""

    reason = status = "INVALID_ARGUMENT"


class CompileError(Error):
    """The program is not valid. The message is the compiler's."""

    reason, status = "COMPILE_ERROR", "INVALID_ARGUMENT"


class Unsupported(Error):
    """The request is valid, but this server, runtime or device cannot serve it."""

    reason, status = "UNSUPPORTED", "UNIMPLEMENTED"


class NotFound(Error):
    """There is no such model or version; or the handle was freed, has outlived its lease or is another client's."""

    reason = status = "NOT_FOUND"


class PermissionDenied(Error):
    """The token is missing or wrong, or the program holds code that the server does not allow."""

    reason = status = "PERMISSION_DENIED"


class ResourceExhausted(Error):
    """The request is past a limit, or the device is out of memory."""

    reason = status = "RESOURCE_EXHAUSTED"


class DeadlineExceeded(Error):
    """The timeout passed. A run that had started still goes on to its end."""

    reason = status = "DEADLINE_EXCEEDED"


class Unavailable(Error):
    """The server cannot be reached or is stopping, or the client is closed."""

    reason = status = "UNAVAILABLE"


class WorkerCrashed(Error):
    """The runtime's process died during the call. The next call starts a new one."""

    reason, status = "WORKER_CRASHED", "ABORTED"


class BufferLost(Error):
    """The data was in a process that died, and must be given again."""

    reason, status = "BUFFER_LOST", "DATA_LOSS"


_BY_REASON = {kind.reason: kind for kind in Error.__subclasses__()}


def error_to_proto(error: Error) -> pb.Error:
    return pb.Error(reason=error.reason, message=str(error))


def error_for(reason: str, message: str) -> Error:
    return _BY_REASON.get(reason, Error)(message)
