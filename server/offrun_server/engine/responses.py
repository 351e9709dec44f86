"""Reads the serialized responses that workers and handlers pass along."""

import functools

from offrun._errors import error_for
from offrun._wire.tensors import ANY_LENGTH, Layout, read_layout
from offrun.v1 import execution_pb2 as pb


def parsed_response(serialized: bytes) -> pb.Response:
    """It raises the response's error."""
    response = pb.Response.FromString(serialized)
    if response.HasField("error"):
        raise error_for(response.error.reason, response.error.message)
    return response


@functools.lru_cache(1024)
def output_layouts(response: bytes, available: int = ANY_LENGTH) -> list[Layout]:
    """A run's outputs, in an attachment of so many bytes. It raises the run's error."""
    return [read_layout(value.tensor, available) for value in parsed_response(response).execute.outputs]
