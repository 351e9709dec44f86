"""The REST body parser, in process."""

import contextlib
import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tritonclient.utils import triton_to_np_dtype

import offrun
from offrun_server.frontends.open_inference import bodies
from tests.frontends.repository import DATATYPES

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def parse(request, binary=None):
    text = request if isinstance(request, bytes) else json.dumps(request).encode()
    return bodies.parse_infer(text + (binary or b""), None if binary is None else b"%d" % len(text), "m")


def one(datatype, data, shape=None, **more):
    return {"inputs": [{"name": "x", "datatype": datatype, "shape": shape or [len(data)], "data": data, **more}]}


@st.composite
def requests(draw):
    """A valid request, the bytes that follow it, and the arrays that it stands for."""
    inputs, binary, meant = [], b"", []
    for index, datatype in enumerate(draw(st.lists(st.sampled_from(DATATYPES), max_size=3))):
        array = draw(
            arrays.arrays(triton_to_np_dtype(datatype), arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
        )
        entry = {"name": f"x{index}", "datatype": datatype, "shape": list(array.shape)}
        form = draw(st.sampled_from(["flat", "nested", "binary"]))
        if form == "binary":
            entry["parameters"] = {"binary_data_size": array.nbytes}
            binary += array.tobytes()
        else:
            entry["data"] = (array.ravel() if form == "flat" else np.atleast_1d(array)).tolist()
        inputs.append(entry)
        meant.append(array)
    request = {
        "id": draw(st.text(max_size=3)),
        "inputs": inputs,
        "parameters": {"timeout": 1},
        "outputs": [{"name": "y"}],
    }
    return request, binary, meant


@seeded
@given(requests())
def test_flat_nested_and_binary_tensors_are_read_as_meant(drawn):
    request, binary, meant = drawn
    plan, request_id, tensors = parse(request, binary)
    assert request_id == request["id"]
    for each, data, array in zip(plan.call.inputs, tensors, meant, strict=True):
        np.testing.assert_array_equal(np.frombuffer(data, each.dtype).reshape(each.shape), array, strict=True)


def check_is_whole_or_refused(*body):
    with contextlib.suppress(offrun.InvalidArgument, offrun.ResourceExhausted):
        plan, _, tensors = parse(*body)
        assert list(map(len, tensors)) == [math.prod(each.shape) * each.dtype.itemsize for each in plan.call.inputs]


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


@seeded
@given(requests(), JUNK, st.data())
def test_any_value_in_any_place_is_read_or_refused(drawn, junk, data):
    request, binary, _ = drawn
    owner, key = data.draw(st.sampled_from(list(places(request))))
    owner[key] = junk
    check_is_whole_or_refused(request, binary)


@seeded
@given(requests(), st.integers(0, 400), st.integers(0, 4), st.binary(max_size=4))
def test_damaged_text_is_read_or_refused(drawn, start, cut, patch):
    text = json.dumps(drawn[0]).encode()
    start %= len(text)
    check_is_whole_or_refused(text[:start] + patch + text[start + cut :], drawn[1])


@seeded
@given(
    st.sampled_from([each for each in DATATYPES if "INT" in each]),
    st.integers(0, 65),
    st.integers(-2, 2),
    st.booleans(),
)
def test_an_integer_is_exact_or_refused(datatype, bits, nudge, negative):
    number, info = (-1) ** negative * (2**bits + nudge), np.iinfo(triton_to_np_dtype(datatype))
    if info.min <= number <= info.max:
        assert np.frombuffer(parse(one(datatype, [0.0, number])).tensors[0], info.dtype).tolist() == [0, number]
    else:
        with pytest.raises(offrun.InvalidArgument, match=f"does not fit {datatype}"):
            parse(one(datatype, [0.0, number]))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (one("INT32", [1.5]), "1.5, which does not fit INT32"),
        (one("INT64", [2.0**53]), "does not fit INT64"),
        (one("INT32", [math.nan]), "nan, which does not fit"),
        (one("INT32", [True]), "True, which does not fit"),
        (one("BOOL", [2]), "2, which does not fit BOOL"),
        (one("FP32", ["1"]), "'1', which does not fit"),
        (one("FP32", [None]), "None, which does not fit"),
        (one("FP32", [math.inf, 1e39]), r"1e\+39, which does not fit FP32"),
        (one("FP16", [65520]), "does not fit FP16"),
        (one("BF16", [3.4e38]), "does not fit BF16"),
        (one("FP64", [math.nan, 10**400]), "does not fit FP64"),
        (json.dumps(one("FP64", [math.nan, 7])).replace("7", "1e999").encode(), "1e999"),
        (one("FP32", [[1, 2]] * 3, [2, 3]), "nested lists that do not have its shape"),
        (one("FP32", [[1], [2, 3, 4]], [2, 2]), "nested lists"),
        (one("FP32", [1], [2]), "needs 2 values, but has 1"),
        (one("FP32", [1], [1.0]), "shape"),
        (one("FP32", [1], [1] * 65), "up to 64 integers"),
        (one("float32", [1]), "datatype 'float32', but it must be one of BOOL"),
        (one("FP32", [1], parameters={"binary_data_size": 4}), "either"),
        (one("FP32", [1]) | {"parameters": {"timeout": "1s"}}, "microseconds"),
        (one("FP32", [1]) | {"id": 7}, "'id' of the request is 7, but must be a string"),
        ({"instances": [1]}, "has no 'inputs'"),
        ([], "must be a JSON object"),
        (b"[" * 100_000 + b"NaN", "not valid JSON"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_input_is_refused_with_its_cause(body, cause):
    with pytest.raises(offrun.InvalidArgument, match=cause):
        parse(body)


def test_binary_data_must_be_exactly_what_the_json_describes():
    request = {"inputs": [{"name": "x", "datatype": "INT16", "shape": [2], "parameters": {"binary_data_size": 4}}]}
    for binary, cause in ((b"123", "needs 4 bytes, but has 3"), (b"12345", "1 bytes more"), (None, "but has 0")):
        with pytest.raises(offrun.InvalidArgument, match=cause):
            parse(request, binary)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(encoding):
    assert parse(json.dumps(one("UINT8", [1, 2])).encode(encoding)).tensors == [b"\1\2"]


def test_too_much_json_is_refused_unread():
    with pytest.raises(offrun.ResourceExhausted, match="send the tensors as binary data"):
        parse(bytes(bodies.MAX_JSON_BYTES + 1))
    with pytest.raises(offrun.ResourceExhausted, match="10000000 values and lists"):
        parse(b"[]," * 5_000_000)
    with pytest.raises(offrun.ResourceExhausted, match="5000 inputs"):
        parse({"inputs": [{}] * 5000})
    with pytest.raises(offrun.ResourceExhausted, match="names, shapes and parameters"):
        parse(one("FP32", [1], [1] * 600_000))
