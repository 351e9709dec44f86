"""Reads the tensors in a response."""

import functools

from .._dtypes import Array
from .._links.lane import Call
from .._links.owning import own_memory
from .._tensor import Outputs, Tensor
from .._wire.tensors import ANY_LENGTH, Layout, read_layout
from ..v1 import execution_pb2 as pb


@functools.lru_cache(256)
def _read_values(serialized: bytes, available: int) -> tuple[tuple[str, ...], list[Layout]]:
    values = pb.ExecuteResponse.FromString(serialized).outputs
    return tuple(value.name for value in values), [read_layout(value.tensor, available) for value in values]


def read_types(call: Call) -> list[Layout]:
    """Of the buffers that a run made."""
    return _read_values(call.result().execute.SerializeToString(), ANY_LENGTH)[1]


def take_memory(call: Call) -> Array:
    attachment, call.attachment = call.attachment, None
    return own_memory(attachment)


def read_outputs(call: Call) -> Outputs:
    assert call.response is not None
    memory = take_memory(call)
    # A loop gets the same descriptions each time, and comparing their bytes is quicker than reading them.
    names, layouts = _read_values(call.response.execute.SerializeToString(), len(memory))
    outputs = Outputs([Tensor(layout.view(memory)) for layout in layouts])
    outputs.names = names
    return outputs
