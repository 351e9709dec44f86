"""The unary RPCs, from bare stubs, with a new channel for each call."""

import re
import shutil
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pool, json_format, message_factory
from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from grpc_status import rpc_status

from offrun.v1 import execution_pb2 as pb
from offrun.v1.execution_pb2_grpc import ExecutionServiceStub
from offrun.v1.tensor_pb2 import Tensor, Value
from tests.support import programs

X = np.array([1, 2, 3, 4], "<f4")
FLOAT32 = {"code": 2, "bits": 32}


def tensor(array=X, **fields):
    return Tensor(**{"dtype": FLOAT32, "shape": array.shape, "data": array.tobytes(), **fields})


def floats(message):
    return np.frombuffer(message.data, "<f4").reshape(message.shape).tolist()


class Caller:
    def __init__(self, server, program=programs.SUM_AND_PRODUCT):
        self.address, self.lease = server.address, None
        self.compiled = self("Compile", program={"text": program})
        self.lease = self.compiled.lease
        self.loaded = self("Load", executable=self.compiled.executable).loaded

    def __call__(self, method, timeout=None, **fields):
        with grpc.insecure_channel(self.address, [("grpc.max_receive_message_length", -1)]) as channel:
            metadata = [("offrun-lease", self.lease)] if self.lease else []
            request = getattr(pb, f"{method}Request")(**fields)
            return getattr(ExecutionServiceStub(channel), method)(request, timeout, metadata)

    def error(self, method, **fields):
        with pytest.raises(grpc.RpcError) as caught:
            self(method, **fields)
        info = error_details_pb2.ErrorInfo()
        assert rpc_status.from_call(caught.value).details[0].Unpack(info)
        assert info.domain == "offrun"
        return caught.value.code().name, info.reason, caught.value.details()


@pytest.fixture
def call(server):
    caller = Caller(server)
    yield caller
    caller("Release", end_lease=True)


def test_the_five_rpcs_run_a_program(call):
    assert [(spec.name, list(spec.shape), spec.dtype.bits) for spec in call.compiled.inputs] == [
        ("x", [4], 32),
        ("y", [4], 32),
    ]
    call("SetInput", loaded=call.loaded, name="x", tensor=tensor())
    call("SetInput", loaded=call.loaded, name="y", tensor=tensor(X * 10))
    call("Execute", loaded=call.loaded)
    assert floats(call("FetchOutput", loaded=call.loaded, name="product").tensor) == [10, 40, 90, 160]


def test_execute_may_carry_inputs_and_return_outputs(call):
    for inputs in (
        [Value(tensor=tensor()), Value(tensor=tensor(-X * 2))],
        [Value(name="y", tensor=tensor(-X * 2)), Value(name="x", tensor=tensor())],
    ):
        outputs = call("Execute", loaded=call.loaded, inputs=inputs).outputs
        assert {value.name: floats(value.tensor) for value in outputs} == {
            "sum": [-1, -2, -3, -4],
            "product": [-2, -8, -18, -32],
        }


def test_strides_and_an_offset_are_honoured(call):
    data = np.arange(10, dtype="<f4").tobytes()
    backwards, repeated = tensor(data=data, strides=[-2], byte_offset=36), tensor(data=data, strides=[0], byte_offset=4)
    outputs = call(
        "Execute", loaded=call.loaded, inputs=[Value(tensor=backwards), Value(tensor=repeated)], outputs=["sum"]
    ).outputs
    assert [floats(value.tensor) for value in outputs] == [[10, 8, 6, 4]]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"strides": [1, 1]}, "1 axes, but 2 strides"),
        ({"shape": [-4]}, "negative size"),
        ({"shape": [2**62, 4]}, "overflow"),
        ({"strides": [2**62]}, "spans bytes"),
        ({"strides": [-1]}, "spans bytes -12 to 4"),
        ({"byte_offset": 2**64 - 4}, "spans bytes"),
        ({"data": bytes(15)}, "spans bytes 0 to 16, but there are 15"),
        ({"data": bytes(32)}, r"has 32 bytes, but float32\[4\] needs 16"),
        ({"dtype": {**FLOAT32, "lanes": 4}}, "4 lanes"),
        ({"dtype": {"code": 3, "bits": 32}}, "no supported dtype"),
        ({"dtype": {"code": 0, "bits": 32}}, r"is int32\[4\], but the program takes float32\[4\]"),
        ({"device": {"device_type": 2}}, "must be the CPU"),
    ],
)
def test_a_bad_description_is_refused(call, fields, message):
    code, reason, details = call.error("SetInput", loaded=call.loaded, name="x", tensor=tensor(**fields))
    assert (code, reason) == ("INVALID_ARGUMENT", "INVALID_ARGUMENT")
    assert re.search(message, details)


def test_a_bad_tensor_with_no_name_is_called_by_its_number(call):
    bad = tensor(data=b"")
    assert call.error("SetInput", loaded=call.loaded, index=1, tensor=bad)[2].startswith("tensor 1: ")
    inputs = [Value(tensor=tensor()), Value(tensor=bad)]
    assert call.error("Execute", loaded=call.loaded, inputs=inputs)[2].startswith("tensor 1: ")


def test_a_name_and_an_index_together_are_refused(call):
    for method, fields in [
        ("SetInput", {"name": "y", "index": 0, "tensor": tensor()}),
        ("Execute", {"inputs": [Value(name="y", index=0, tensor=tensor()), Value(index=1, tensor=tensor())]}),
        ("FetchOutput", {"name": "y", "index": 0}),
    ]:
        code, _, details = call.error(method, loaded=call.loaded, **fields)
        assert (code, details) == ("INVALID_ARGUMENT", "both the name 'y' and the index 0 are given; leave one out")


def test_a_bool_that_is_neither_0_nor_1_is_refused(server):
    call = Caller(server, programs.identity("tensor<4xi1>"))
    flags = {"dtype": {"code": 6, "bits": 8}, "shape": [4]}
    call("SetInput", loaded=call.loaded, index=0, tensor=Tensor(**flags, data=b"\0\1\0\1"))
    code, _, details = call.error("SetInput", loaded=call.loaded, index=0, tensor=Tensor(**flags, data=b"\0\1\0\xff"))
    assert (code, details) == ("INVALID_ARGUMENT", "tensor 0 has a byte that is neither 0 nor 1")
    call("Release", end_lease=True)


def test_a_program_with_both_text_and_data_is_refused(call):
    program = {"text": programs.SUM_AND_PRODUCT, "data": programs.negate([4]).encode()}
    assert call.error("Compile", program=program)[2] == "the program has both text and data; give one"


def test_each_error_has_its_status_and_reason(call):
    assert call.error("Compile", program={"text": "é" * 20_000})[:2] == ("INVALID_ARGUMENT", "COMPILE_ERROR")
    assert call.error("Load", executable=call.compiled.executable, device="tpu")[:2] == ("UNIMPLEMENTED", "UNSUPPORTED")
    assert call.error("Execute", loaded=call.compiled.executable)[:2] == ("INVALID_ARGUMENT", "INVALID_ARGUMENT")
    spread = tensor(shape=[1 << 32], strides=[0])
    assert call.error("SetInput", loaded=call.loaded, name="x", tensor=spread)[:2] == ("RESOURCE_EXHAUSTED",) * 2


def test_a_handle_means_nothing_without_its_lease(call, server):
    stranger = Caller(server)
    assert stranger.error("Execute", loaded=call.loaded)[:2] == ("NOT_FOUND", "NOT_FOUND")
    stranger("Release", handles=[call.loaded, stranger.loaded])
    assert "was freed" in stranger.error("Execute", loaded=stranger.loaded)[2]
    assert "set_input" in call.error("Execute", loaded=call.loaded)[2]
    stranger("Release", end_lease=True)
    assert "no such lease" in stranger.error("Load", executable=stranger.compiled.executable)[2]
    stranger.lease = None
    assert "offrun-lease" in stranger.error("Execute", loaded=call.loaded)[2]


def test_a_failed_first_compile_leaves_no_lease(call):
    lease, call.lease, before = call.lease, None, call("Info", first_only=True).leases
    call.error("Compile", program={"text": "nonsense"})
    assert call("Info", first_only=True).leases <= before
    call.lease = lease


def test_64_mib_passes_both_ways(server):
    x = np.arange(16 << 20, dtype="<f4")
    call = Caller(server, programs.negate(x.shape))
    [output] = call("Execute", loaded=call.loaded, inputs=[Value(tensor=tensor(x))]).outputs
    assert output.tensor.data == (-x).tobytes()
    call("Release", end_lease=True)


def test_health_is_serving(server):
    with grpc.insecure_channel(server.address) as channel:
        for service in ("", "offrun.v1.ExecutionService"):
            status = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service)).status
            assert status == health_pb2.HealthCheckResponse.SERVING


def test_reflection_is_enough_to_make_a_call(server):
    with grpc.insecure_channel(server.address) as channel:
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        method = pool.FindServiceByName("offrun.v1.ExecutionService").FindMethodByName("Compile")
        request, response = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        rpc = channel.unary_unary("/offrun.v1.ExecutionService/Compile", request.SerializeToString, response.FromString)
        assert rpc(json_format.ParseDict({"program": {"text": programs.SPIN}}, request())).inputs[0].name == "steps"


@pytest.mark.skipif(not (shutil.which("grpcurl") and shutil.which("jq")), reason="needs grpcurl and jq")
def test_the_grpcurl_walkthrough_in_the_docs_works(server):
    page = (Path(__file__).parents[2] / "docs/protocol.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("127.0.0.1:8001", server.address)
    printed = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert printed.split()[-4:] == ["2", "4", "6", "8"]


def test_large_answers_are_whole_each_time(server):
    ramp = np.arange(300_000, dtype="<f4")
    call = Caller(server, programs.identity("tensor<4xf32>", "tensor<300000xf32>"))
    for step in range(3):
        outputs = call("Execute", loaded=call.loaded, inputs=[{"tensor": tensor(x + step)} for x in (X, ramp)]).outputs
        assert [(value.name, value.tensor.byte_offset) for value in outputs] == [("output_0", 0), ("output_1", 0)]
        assert [value.tensor.data for value in outputs] == [(x + step).tobytes() for x in (X, ramp)]
        for index, x in enumerate((X, ramp)):
            call("SetInput", loaded=call.loaded, index=index, tensor=tensor(x - step))
        call("Execute", loaded=call.loaded)
        assert call("FetchOutput", loaded=call.loaded, index=1).tensor.data == (ramp - step).tobytes()
    call("Release", end_lease=True)
