"""A program carries the source of each executable that it calls as two more of its files."""

import numpy as np

from .._dtypes import Array
from .._errors import InvalidArgument
from ..v1 import execution_pb2 as pb
from .source import Source

_REQUEST, _ATTACHMENT = "callable-request:", "callable-attachment:"


def callable_files(name: str, request: pb.CompileRequest, attachment: Array) -> dict[str, Array]:
    serialized = np.frombuffer(request.SerializeToString(deterministic=True), np.uint8)
    return {_REQUEST + name: serialized, _ATTACHMENT + name: attachment}


def take_callables(source: Source) -> dict[str, Source]:
    """Remove them from the source's files."""
    from google.protobuf.message import DecodeError

    callables = {}
    for name in [file.removeprefix(_REQUEST) for file in list(source.files)[1:] if file.startswith(_REQUEST)]:
        try:
            request = pb.CompileRequest.FromString(source.files.pop(_REQUEST + name).tobytes())
            callables[name] = Source.from_request(request, np.ascontiguousarray(source.files.pop(_ATTACHMENT + name)))
        except KeyError, DecodeError:
            raise InvalidArgument(f"the callable {name!r} must be a CompileRequest and its attachment") from None
    return callables
