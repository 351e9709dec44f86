import asyncio
import concurrent.futures
import json
import re
import urllib.error
import urllib.request

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from grpc_health.v1 import health_pb2, health_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client.parser import text_string_to_metric_families

import offrun
from offrun_server.telemetry.tracing import tracing

from ..support import programs
from ..support.models import LOOKUP, store
from ..support.servers import Server, eventually

NAME = 'look"up {1}'
TOKEN = "a-secret-token"


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans = []

    def Export(self, request, context):
        self.spans += [span for each in request.resource_spans for scope in each.scope_spans for span in scope.spans]
        return trace_service_pb2.ExportTraceServiceResponse()


@pytest.fixture(scope="module")
def collector():
    server, collected = grpc.server(concurrent.futures.ThreadPoolExecutor(1)), Collector()
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collected, server)
    collected.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield collected
    server.stop(0)


@pytest.fixture(scope="module")
def observed(tmp_path_factory, collector):
    folder = tmp_path_factory.mktemp("observed")
    store(folder / "models/broken/1", model_onnx=LOOKUP, model_toml='"two\\nlines" = 1')
    store(folder / "models/traced/1", model_onnx=LOOKUP)
    options = "--metrics-port", 0, "--otlp-endpoint", collector.url, "--log-format", "json", "--max-lease-calls", 64
    with Server(folder, *options, env={"OFFRUN_TOKENS": TOKEN, "OTEL_BSP_SCHEDULE_DELAY": "20"}) as server:
        server.metrics_url = re.search(r"metrics are at (\S+/metrics)", server.log)[1]
        yield server


def scrape(server, **labels):
    with urllib.request.urlopen(server.metrics_url) as page:
        families = list(text_string_to_metric_families(page.read().decode()))
    assert all(family.name.startswith("offrun_") for family in families)
    samples = [sample for family in families for sample in family.samples]
    return {sample.name: sample.value for sample in samples if sample.labels == labels}


async def test_metrics_count_what_a_model_has_done(observed):
    async with offrun.aio.connect(observed.address, TOKEN) as client:
        await client.publish(NAME, await client.compile(programs.negate([8])), batching=True)
        model = await client.model(NAME)
        await asyncio.gather(*(model([1.0, 2.0]) for _ in range(20)))
        with pytest.raises(offrun.InvalidArgument):
            await model([1.0] * 9)
    found = scrape(observed, model=NAME, version="1")
    assert (found["offrun_calls_total"], found["offrun_rows_total"], found["offrun_batch_size_sum"]) == (20, 40, 40)
    assert 5 <= found["offrun_batch_size_count"] < 20
    assert found["offrun_queue_seconds_count"] == found["offrun_run_seconds_count"] == 20
    assert 0 < found["offrun_run_seconds_sum"] < 20
    assert (found["offrun_model_ready"], found["offrun_compiles_total"], found["offrun_cache_hits_total"]) == (1, 1, 0)
    assert scrape(observed, model=NAME, version="1", reason="INVALID_ARGUMENT") == {"offrun_errors_total": 1}
    assert scrape(observed, model="broken", version="1") == {"offrun_model_ready": 0}
    assert scrape(observed)["offrun_resident_memory_bytes"] > 100e6


def test_calls_that_run_out_of_time_or_reach_no_version_are_errors(observed):
    with offrun.connect(observed.address, TOKEN) as client:
        client.publish("slow", client.compile(programs.SPIN))
        with pytest.raises(offrun.DeadlineExceeded):
            client.model("slow").with_options(timeout=0.02)(30_000_000)
    labels = {"model": "slow", "version": "1"}
    eventually(lambda: scrape(observed, **labels, reason="DEADLINE_EXCEEDED") == {"offrun_errors_total": 1})
    assert [scrape(observed, **labels)[f"offrun_{each}_total"] for each in ("calls", "rows")] == [0, 0]

    assert observed.http("/v2/models/broken/infer", {"inputs": []}, {"Authorization": f"Bearer {TOKEN}"})[0] == 503
    assert scrape(observed, model="broken", version="", reason="UNAVAILABLE") == {"offrun_errors_total": 1}
    hurried = {"inputs": [], "parameters": {"timeout": 1}}
    assert observed.http("/v2/models/broken/infer", hurried, {"Authorization": f"Bearer {TOKEN}"})[0] == 504
    eventually(lambda: scrape(observed, model="broken", version="", reason="DEADLINE_EXCEEDED"))


def test_calls_that_the_protocol_itself_refuses_are_errors(observed):
    with offrun.connect(observed.address, TOKEN) as client:
        client.publish("picky", client.compile(LOOKUP))
    headers = {"authorization": f"Bearer {TOKEN}"}
    body = {"inputs": [{"name": "index", "datatype": "INT64", "shape": [1], "data": [1.5]}]}
    assert observed.http("/v2/models/picky/infer", body, headers)[0] == 400
    assert observed.http("/v2/models/picky/versions/latest/infer", body, headers)[0] == 404
    assert observed.http("/v2/models/absent/infer", body, headers)[0] == 400
    with triton.InferenceServerClient(observed.address) as stock, pytest.raises(triton.InferenceServerException):
        stock.infer("picky", [triton.InferInput("index", [1], "BYTES")], headers=headers)
    assert scrape(observed, model="picky", version="1", reason="INVALID_ARGUMENT") == {"offrun_errors_total": 2}
    assert scrape(observed, model="picky", version="", reason="NOT_FOUND") == {"offrun_errors_total": 1}
    assert not scrape(observed, model="absent", version="", reason="INVALID_ARGUMENT")
    (stats,) = observed.http("/v2/models/picky/stats", headers=headers)[1]["model_stats"]
    assert stats["inference_stats"]["fail"]["count"] == 2


async def test_calls_past_a_clients_limit_are_errors(observed):
    async with offrun.aio.connect(observed.address, TOKEN) as client:
        await client.publish("swamped", await client.compile(LOOKUP))
        model = await client.model("swamped")
        answers = await asyncio.gather(*(model([1]) for _ in range(100)), return_exceptions=True)
    refused = sum(isinstance(answer, offrun.ResourceExhausted) for answer in answers)
    assert 0 < refused < 100
    counted = scrape(observed, model="swamped", version="1", reason="RESOURCE_EXHAUSTED")
    assert counted == {"offrun_errors_total": refused}


def test_the_metrics_port_has_nothing_else_and_the_main_one_needs_a_token(observed):
    with pytest.raises(urllib.error.HTTPError, match="404") as refusal:
        urllib.request.urlopen(observed.metrics_url.replace("/metrics", "/v2/models/traced"))
    refusal.value.close()
    assert observed.http("/metrics")[0] == 401
    status, page = observed.http("/metrics", headers={"Authorization": f"Bearer {TOKEN}"})
    assert status == 200 and b"offrun_ready " in page


def test_spans_continue_the_callers_trace(observed, collector):
    with offrun.connect(observed.address, TOKEN) as client:
        model = client.model("traced")
        with TracerProvider().get_tracer("test").start_as_current_span("caller") as span:
            model([1])
            with pytest.raises(offrun.InvalidArgument):
                model([99])
    trace, parent = span.get_span_context().trace_id, span.get_span_context().span_id
    headers = {"Authorization": f"Bearer {TOKEN}", "traceparent": f"00-{trace:032x}-{parent:016x}-01"}
    body = {"inputs": [{"name": "index", "datatype": "INT64", "shape": [1], "data": [2]}]}
    assert observed.http("/v2/models/traced/infer", body, headers)[0] == 200

    def calls():
        return [s for s in collector.spans if s.trace_id == trace.to_bytes(16) and s.name == "offrun.infer"]

    eventually(lambda: len(calls()) == 3)
    assert {each.parent_span_id for each in calls()} == {parent.to_bytes(8)}
    attributes = [{a.key: a.value.string_value or a.value.int_value for a in each.attributes} for each in calls()]
    good = {"offrun.model": "traced", "offrun.model.version": 1}
    assert attributes == [good, {"offrun.model": "traced", "error.type": "INVALID_ARGUMENT"}, good]


def test_an_endpoint_that_is_no_url_is_named():
    with pytest.raises(offrun.InvalidArgument, match="--otlp-endpoint 'http://"), tracing(None, "http://[::1:4317"):
        pass


def test_each_probe_tells_the_truth_while_a_worker_restarts(observed):
    with offrun.connect(observed.address, TOKEN) as client, grpc.insecure_channel(observed.address) as channel:

        def serving(service):
            check = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
            return check.status == check.SERVING

        client.put(np.zeros(1))
        theirs = min(observed.children("worker", "pjrt"), key=lambda worker: worker.create_time())
        eventually(lambda: serving(""))
        theirs.kill()
        eventually(lambda: not serving(""))
        assert serving("inference.GRPCInferenceService") and observed.http("/v2/health/ready")[0] == 200
        eventually(lambda: serving(""))
        assert scrape(observed, runtime="pjrt", pool="clients") == {"offrun_worker_restarts_total": 1}

        observed.children("worker", "onnxruntime")[0].kill()
        eventually(lambda: observed.http("/v2/health/ready")[0] == 503)
        eventually(lambda: observed.http("/v2/health/ready")[0] == 200 and serving(""))


def test_each_line_of_the_log_is_json_and_none_has_the_token(observed):
    eventually(lambda: "failed to load" in observed.log)
    records = [json.loads(line) for line in observed.log.splitlines()]
    assert any(each["level"] == "ERROR" and "model 'broken'" in each["message"] for each in records)
    assert TOKEN not in observed.log
