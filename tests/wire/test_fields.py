import onnx
import pytest
from google.protobuf.message import DecodeError

from offrun._wire.fields import fields, take_out


def test_a_field_comes_out_uncopied_and_the_rest_stays_a_message():
    tensor = onnx.TensorProto(dims=[300, 2], name="w", raw_data=b"x" * 600, doc_string="after")
    data = tensor.SerializeToString()
    rest, [taken] = take_out(memoryview(data), tensor.RAW_DATA_FIELD_NUMBER)
    tensor.ClearField("raw_data")
    assert (onnx.TensorProto.FromString(rest), taken) == (tensor, b"x" * 600)
    assert taken.obj is data


def test_every_wire_type_is_read():
    message = b"\x08\xac\x02" + b"\x11" + bytes([1, *[0] * 7]) + b"\x1a\x02hi" + b"\x25\x02\0\0\0"
    assert list(fields(memoryview(message))) == [(1, 300, 0, 3), (2, 1, 3, 12), (3, b"hi", 12, 16), (4, 2, 16, 21)]


def test_a_field_inside_a_group_stays_there():
    group = b"\x2b" + b"\x1a\x02in" + b"\x2c"
    assert take_out(memoryview(group + b"\x1a\x03out"), 3) == (group, [b"out"])


@pytest.mark.parametrize("message", [b"\x08", b"\x08\x80", b"\x1a\x03hi", b"\x25\0", b"\x0b", b"\x80" * 11])
def test_a_damaged_message_is_refused(message):
    with pytest.raises(DecodeError):
        list(fields(memoryview(message)))
