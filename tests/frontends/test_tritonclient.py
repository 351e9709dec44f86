"""Unmodified tritonclient, on gRPC and on HTTP."""

import asyncio
import queue

import grpc
import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
import tritonclient.grpc.aio
import tritonclient.http as triton_http
import tritonclient.http.aio
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

from tests.frontends.repository import DATATYPES, X, inputs_for


@pytest.fixture(params=[triton_grpc, triton_http], ids=["grpc", "http"])
def api(request):
    return request.param


@pytest.fixture
def triton(api, served):
    with api.InferenceServerClient(served.address if api is triton_grpc else served.http_address) as client:
        yield client


@pytest.fixture
def stub(served):
    with grpc.insecure_channel(served.address) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def as_json(api):
    return {"as_json": True} if api is triton_grpc else {}


def response_of(api, result):
    return result.get_response(**as_json(api))


def test_a_call_gets_its_version_its_outputs_and_its_id(api, triton):
    result = triton.infer("math", inputs_for(api, y=X + 1, x=X), request_id="größe")
    assert result.as_numpy("sum").tolist() == (X + X + 1).tolist()
    assert result.as_numpy("other").tolist() == (X * (X + 1)).tolist()
    response = response_of(api, result)
    assert (response["model_name"], response["model_version"], response["id"]) == ("math", "2", "größe")

    result = triton.infer("math", inputs_for(api, x=X, y=X + 1), "1", [api.InferRequestedOutput("other")])
    assert result.as_numpy("other").tolist() == np.full((2, 4), -1).tolist()
    assert result.as_numpy("sum") is None
    assert "id" not in response_of(api, result)


def extremes(datatype):
    dtype = np.dtype(triton_to_np_dtype(datatype))
    if dtype.kind == "f":
        info = np.finfo(dtype)
        return np.array([info.min, info.max, info.smallest_subnormal, -0.0, 0.1, np.inf, -np.inf, np.nan], dtype)
    return np.array([True, False] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max, 1], dtype)


@pytest.mark.parametrize("datatype", DATATYPES)
def test_every_datatype_comes_back_bit_for_bit(api, triton, datatype):
    for x in (extremes(datatype), extremes(datatype)[:0]):
        results = [triton.infer(f"echo_{datatype}", inputs_for(api, x=x))]
        if api is triton_http:
            in_json = [api.InferRequestedOutput("y", binary_data=False)]
            results.append(triton.infer(f"echo_{datatype}", inputs_for(api, False, x=x), outputs=in_json))
        for y in (result.as_numpy("y") for result in results):
            assert (y.shape, y.tobytes()) == (x.shape, x.tobytes())


def test_bfloat16_and_scalars(api, triton):
    x = np.array([1.5, -3e38], ml_dtypes.bfloat16)
    assert triton.infer("bfloat", inputs_for(api, input_0=x)).as_numpy("output_0").tobytes() == x.tobytes()
    steps = triton.infer("spin", inputs_for(api, steps=np.array(3))).as_numpy("output_0")
    assert (steps.shape, steps.item()) == ((), 3)


def test_64_mib_passes_both_ways(api, triton):
    x = np.arange(16 << 20, dtype=np.int32)
    assert np.array_equal(triton.infer("echo_INT32", inputs_for(api, x=x)).as_numpy("y"), x)


@pytest.mark.parametrize("coding", ["gzip", "deflate"])
def test_compression(api, triton, coding):
    keys = (
        ["compression_algorithm"]
        if api is triton_grpc
        else [f"{way}_compression_algorithm" for way in ("request", "response")]
    )
    for size in (4, 300_000):
        x = np.arange(size, dtype=np.int32)
        result = triton.infer("echo_INT32", inputs_for(api, x=x), **dict.fromkeys(keys, coding))
        assert np.array_equal(result.as_numpy("y"), x)


def test_health_metadata_and_configuration(api, triton):
    assert triton.is_server_live() and triton.is_server_ready() and triton.is_model_ready("math", "1")
    assert not any(triton.is_model_ready(*each) for each in (["absent"], ["math", "3"], ["math", "newest"]))
    assert "binary_tensor_data" in triton.get_server_metadata(**as_json(api))["extensions"]

    metadata = triton.get_model_metadata("math", **as_json(api))
    assert (metadata["versions"], metadata["platform"]) == (["1", "2"], "onnxruntime_onnx")
    described = [(each["name"], each["datatype"], list(map(int, each["shape"]))) for each in metadata["outputs"]]
    assert described == [("sum", "FP32", [-1, 4]), ("other", "FP32", [-1, 4])]

    config = triton.get_model_config("math", **as_json(api))
    config = config.get("config", config)
    assert (config["name"], config["max_batch_size"]) == ("math", 8)
    assert "dynamic_batching" in config
    assert config["input"][0]["format"] == "FORMAT_NCHW"
    assert [(each["data_type"], list(map(int, each["dims"]))) for each in config["output"]] == [("TYPE_FP32", [4])] * 2
    assert config["parameters"] == {"metadata": {"string_value": "ours"}}


def test_statistics_count_calls_rows_and_runs(api, triton):
    def counts():
        [stats] = triton.get_inference_statistics("math", "2", **as_json(api))["model_stats"]
        timed = [stats["inference_stats"][key].get("count", 0) for key in ("success", "queue", "compute_infer")]
        pairs = sum(
            int(each["compute_infer"]["count"]) for each in stats.get("batch_stats", []) if int(each["batch_size"]) == 2
        )
        return np.array([stats.get("inference_count", 0), stats.get("execution_count", 0), pairs, *timed], int)

    before = counts()
    for _ in range(3):
        triton.infer("math", inputs_for(api, x=X, y=X))
    assert (counts() - before).tolist() == [6, 3, 3, 3, 3, 3]
    everything = triton.get_inference_statistics(**as_json(api))["model_stats"]
    assert {("math", "1"), ("math", "2"), ("spin", "1")} <= {(each["name"], each["version"]) for each in everything}


def test_the_repository_lists_unloads_and_loads(api, triton):
    def state():
        index = triton.get_model_repository_index(**as_json(api))
        [entry] = [each for each in (index["models"] if api is triton_grpc else index) if each["name"] == "spare"]
        return entry["version"], entry["state"], triton.is_model_ready("spare")

    assert state() == ("1", "READY", True)
    triton.unload_model("spare")
    assert state() == ("1", "UNAVAILABLE", False)
    with pytest.raises(InferenceServerException, match=r"UNAVAILABLE|503"):
        triton.infer("spare", inputs_for(api, x=X[0]))
    with pytest.raises(InferenceServerException, match=r"the parameter '(config|file:1/model.onnx)' is not supported"):
        triton.load_model("spare", config="{}", files={"file:1/model.onnx": b"x"})
    triton.load_model("spare")
    assert state() == ("1", "READY", True)
    assert triton.infer("spare", inputs_for(api, x=X[0])).as_numpy("y").tolist() == (-X[0]).tolist()


def test_each_mistake_gets_its_status_and_its_cause(api, triton):
    def refused(statuses, cause, model="math", inputs=None, **options):
        with pytest.raises(InferenceServerException, match=cause) as caught:
            triton.infer(model, inputs or inputs_for(api, x=X, y=X), **options)
        assert caught.value.status().removeprefix("StatusCode.") == statuses[api is triton_http]

    missing, invalid = ("NOT_FOUND", "404"), ("INVALID_ARGUMENT", "400")
    refused(missing, "absent", "absent")
    refused(missing, "version 3", model_version="3")
    refused(missing, "no version '0'", model_version="0")
    refused(invalid, "'z'", inputs=inputs_for(api, x=X, z=X))
    refused(invalid, "still needed.*'y:", inputs=inputs_for(api, x=X))
    refused(invalid, "'x'", inputs=inputs_for(api, x=X) * 2)
    refused(invalid, "float64", inputs=inputs_for(api, x=X, y=X.astype(float)))
    refused(invalid, "'BYTES'", inputs=inputs_for(api, x=np.array([b"text"], object)))
    refused(invalid, "'nothing'", outputs=[api.InferRequestedOutput("nothing")])
    lying = inputs_for(api, x=X, y=X)
    lying[1].set_shape([3, 4])
    refused(invalid, r"input 'y', FP32\[3, 4\], needs 48 bytes, but .*32", inputs=lying)
    refused(invalid, "parameter 'sequence_", sequence_id=7)
    refused(invalid, "parameter 'temperature'", parameters={"temperature": 1})
    refused(invalid, "parameter 'classification'", outputs=[api.InferRequestedOutput("sum", class_count=2)])
    shared = api.InferRequestedOutput("sum")
    shared.set_shared_memory("region", 32)
    refused(invalid, "parameter 'shared_memory_", outputs=[shared])
    refused(("UNIMPLEMENTED", "501"), "complex64", "complex", inputs_for(api, input_0=X[0, :2]))
    with pytest.raises(InferenceServerException, match="shared-memory extensions are not served"):
        triton.register_system_shared_memory("region", "/key", 32)


def test_priority_is_logged_once(api, triton, served):
    for priority in (1, 2, 2):
        assert triton.infer("math", inputs_for(api, x=X, y=X), priority=priority).as_numpy("sum").shape == (2, 4)
    assert served.log.count("'priority'") == 1


def test_the_timeout_parameter_is_a_deadline(api, triton):
    with pytest.raises(InferenceServerException, match=r"(DEADLINE_EXCEEDED|504).*0\.005 s"):
        triton.infer("spin", inputs_for(api, steps=np.array(20_000_000)), timeout=5000)
    assert triton.infer("spin", inputs_for(api, steps=np.array(1)), timeout=60_000_000).as_numpy("output_0") == 1


async def test_calls_in_flight_together_each_get_their_own_rows(api, served):
    aio, address = (
        (tritonclient.grpc.aio, served.address) if api is triton_grpc else (tritonclient.http.aio, served.http_address)
    )
    arrays = [np.full((1 + index % 3, 4), index, np.float32) for index in range(100)]
    async with aio.InferenceServerClient(address) as client:
        results = await asyncio.gather(*(client.infer("math", inputs_for(api, x=x, y=x)) for x in arrays))
    assert [result.as_numpy("other").tolist() for result in results] == [(x * x).tolist() for x in arrays]


def test_a_stream_answers_in_order_and_outlives_an_error(served):
    answers = queue.Queue()
    with triton_grpc.InferenceServerClient(served.address) as client:
        client.start_stream(lambda result, error: answers.put(error or result))
        client.async_stream_infer("spin", inputs_for(triton_grpc, steps=np.array(3_000_000)), request_id="slow")
        client.async_stream_infer("absent", inputs_for(triton_grpc, x=X))
        client.async_stream_infer("math", inputs_for(triton_grpc, x=X), sequence_id=1)
        for index in range(600):
            client.async_stream_infer("math", inputs_for(triton_grpc, x=X, y=X + index), request_id=str(index))
        client.stop_stream()
    slow, absent, sequence, *rest = answers.queue
    assert slow.get_response().id == "slow"
    assert slow.get_response().parameters["triton_final_response"].bool_param
    assert "absent" in str(absent) and "sequence_" in str(sequence)
    assert [(each.get_response().id, each.as_numpy("sum")[0, 0]) for each in rest] == [(str(n), n) for n in range(600)]


def typed(datatype, shape, raw=(), **contents):
    tensor = {"name": "x", "datatype": datatype, "shape": shape, "contents": contents}
    return service_pb2.ModelInferRequest(model_name=f"echo_{datatype}", inputs=[tensor], raw_input_contents=raw)


def test_typed_contents_are_taken_and_answered_raw(stub):
    for datatype, field in [
        ("BOOL", "bool"),
        ("INT8", "int"),
        ("UINT16", "uint"),
        ("UINT64", "uint64"),
        ("FP32", "fp32"),
    ]:
        x = extremes(datatype)
        response = stub.ModelInfer(typed(datatype, x.shape, **{f"{field}_contents": x.tolist()}))
        assert response.raw_output_contents == [x.tobytes()]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (typed("INT8", [1], int_contents=[128]), "128, which does not fit INT8"),
        (typed("INT8", [2], int_contents=[1]), "needs 2 values, but has 1"),
        (typed("FP32", [1], fp64_contents=[1]), "they belong in fp32_contents"),
        (typed("FP16", [1], fp32_contents=[1]), "they belong in raw_input_contents"),
        (typed("INT8", [1], [b"1"], int_contents=[1]), "send one"),
        (typed("INT8", [1], [b"1", b"2"]), "1 inputs, but 2 raw_input_contents"),
        (typed("INT8", [-1], [b"1"]), "negative size"),
        (typed("INT8", [1 << 40] * 2, [b"1"]), "overflow"),
        (typed("BOOL", [1], [b"\2"]), "neither 0 nor 1"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_contents_that_disagree_with_their_description_are_refused(stub, message, cause):
    with pytest.raises(grpc.RpcError) as caught:
        stub.ModelInfer(message)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert cause in caught.value.details()


@pytest.mark.parametrize(("size", "cause"), [(81 << 20, "--max-http-body-bytes"), (200 << 20, "Decompressed")])
def test_a_message_that_decompresses_past_the_limit_is_refused(stub, size, cause):
    with pytest.raises(grpc.RpcError, match=f"(?s)RESOURCE_EXHAUSTED.*{cause}"):
        stub.ModelInfer(typed("INT8", [size], [bytes(size)]), compression=grpc.Compression.Gzip)
