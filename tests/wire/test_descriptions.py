"""Seeded property tests of what reads the wire."""

import itertools
from collections import deque

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offrun import InvalidArgument
from offrun._wire import messages
from offrun._wire.tensors import Payload, allocate, read_layout
from offrun.v1 import execution_pb2 as pb
from offrun.v1.tensor_pb2 import Tensor

quick = settings(max_examples=300, derandomize=True, database=None, deadline=None)


@quick
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-5, 5)), max_size=3), st.integers(0, 40), st.integers(0, 60))
def test_a_description_is_accepted_exactly_when_every_element_lies_within_the_bytes(axes, offset, available):
    shape, strides = [size for size, _ in axes], [stride for _, stride in axes]
    tensor = Tensor(dtype={"code": 1, "bits": 16}, shape=shape, strides=strides, byte_offset=offset)
    places = [offset + 2 * int(np.dot(index, strides)) for index in itertools.product(*map(range, shape))]
    data = bytes(range(available))
    if all(0 <= place <= available - 2 for place in places):
        expected = [int.from_bytes(data[place : place + 2], "little") for place in places]
        assert read_layout(tensor, available).view(data).reshape(-1).tolist() == expected
    else:
        with pytest.raises(InvalidArgument, match="spans bytes"):
            read_layout(tensor, available)


@pytest.mark.parametrize("sizes", [[1], [127], [128], [16384, 1], [1 << 20], [(1 << 20) - 1, 0, 3], [5, 3 << 20]])
def test_chunks_are_ordinary_protobuf_and_come_back_whole(sizes):
    payload = Payload([np.random.default_rng(size).integers(0, 256, size, np.uint8) for size in sizes])
    sent = [data for data, _ in messages.encode([(1, b"", payload), (2, b"", b"x")])]
    parsed = [pb.ClientMessage.FromString(data) for data in sent]
    assert [message.SerializeToString() for message in parsed] == sent
    assert b"".join(message.chunk for message in parsed) == payload.tobytes()

    decoder = messages.Decoder(
        lambda data: pb.ClientMessage.FromString(data).requests, deque(), lambda item: allocate(item.chunked)
    )
    received = [(request.id, bytes(attachment)) for data in sent for request, attachment in decoder.feed(data)]
    assert received == [(1, payload.tobytes()), (2, b"x")]


def test_a_message_holds_as_many_items_as_encode_puts_in_it_but_not_any_number():
    decoder = messages.Decoder(lambda data: pb.ClientMessage.FromString(data).requests, deque())
    count = messages.MAX_ITEMS_PER_MESSAGE + 1
    assert sum(len(decoder.feed(data)) for data, _ in messages.encode([(1, b"", b"")] * count)) == count
    with pytest.raises(messages.ProtocolError, match=f"has {count} items"):
        decoder.feed(b"\x0a\x00" * count)
