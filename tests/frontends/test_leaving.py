"""Callers that give up."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
from tritonclient.utils import InferenceServerException

from tests.frontends.repository import inputs_for, tensor
from tests.frontends.test_http import post

SPIN = "/v2/models/spin/infer"


def spin(steps):
    return {"inputs": [tensor("steps", steps, "INT64")]}


def test_a_waiting_call_never_runs_once_its_caller_has_gone(served):
    def counts():
        [stats] = served.http("/v2/models/spin/stats")[1]["model_stats"]
        return np.array([stats["execution_count"], stats["inference_stats"]["fail"]["count"]])

    assert served.http(SPIN, spin(1_000_000))[0] == 200  # After a slow run, the next ones take turns.
    before, inputs = counts(), inputs_for(triton_grpc, steps=np.array(1))
    with ThreadPoolExecutor() as pool, triton_grpc.InferenceServerClient(served.address) as client:
        running = pool.submit(served.http, SPIN, spin(120_000_000))
        time.sleep(0.1)
        with socket.create_connection(("127.0.0.1", served.http_port)) as sock:
            sock.sendall(post(SPIN, json.dumps(spin(1)).encode()))
            unary = client.async_infer("spin", inputs, lambda result, error: None)
            client.start_stream(lambda result, error: None)
            for _ in range(2):
                client.async_stream_infer("spin", inputs)
            with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
                client.infer("spin", inputs, client_timeout=0.2)
        unary.cancel()
        client.stop_stream(cancel_requests=True)
        assert running.result()[0] == 200
    assert served.http(SPIN, spin(1))[0] == 200
    assert (counts() - before).tolist() == [2, 5]
