"""Readiness, as a proxy sees it."""

import queue
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import tritonclient.grpc as triton_grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.frontends.repository import inputs_for, tensor, write_models
from tests.support.servers import Server, eventually


def test_probes_follow_the_models_and_a_stop_drops_them_before_it_drains(tmp_path):
    def probes():
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        return {health.status == health.SERVING, client.is_server_ready(), server.http("/v2/health/ready")[0] == 200}

    def spin(steps):
        return server.http("/v2/models/spin/infer", {"inputs": [tensor("steps", steps, "INT64")]})

    with (
        Server(tmp_path, write_models(tmp_path / "models", "spin"), "--unready-seconds", 600) as server,
        grpc.insecure_channel(server.address) as channel,
        triton_grpc.InferenceServerClient(server.address) as client,
        ThreadPoolExecutor() as pool,
    ):
        assert probes() == {False}  # The model is still compiling.
        eventually(lambda: probes() == {True}, 60)
        answers = queue.Queue()
        client.start_stream(lambda result, error: answers.put(error or result))

        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: probes() == {False})
        assert server.http("/v2/health/live")[0] == spin(1)[0] == 200
        [worker] = [child for child in server.children() if "compiler" not in child.cmdline()]
        spent, running = sum(worker.cpu_times()[:2]), pool.submit(spin, 60_000_000)
        client.async_stream_infer("spin", inputs_for(triton_grpc, steps=np.array(5)))
        eventually(lambda: sum(worker.cpu_times()[:2]) > spent + 0.05)

        server.process.send_signal(signal.SIGTERM)  # This ends only the unready time.
        eventually(lambda: "finishing accepted work" in server.log)
        assert spin(1) == (503, {"error": "the server is shutting down"})
        assert running.result()[1]["outputs"][0]["data"] == [60_000_000]
        assert answers.get(timeout=20).as_numpy("output_0") == 5
        assert server.process.wait(20) == 0
        client.stop_stream()
        assert answers.empty()
