"""What callers can make the front process hold before any request has been checked."""

import asyncio
import json

import grpc
import numpy as np
import pytest

import offrun
from offrun._wire.messages import field_header
from offrun.v1 import execution_pb2 as pb
from offrun_server.frontends.open_inference.rest import create_app
from offrun_server.frontends.parsing import MAX_STRUCTURE_BYTES, parse
from offrun_server.models import inference_pb2 as oip
from tests.frontends.repository import tensor
from tests.support.embedded import ask, in_process, until
from tests.support.models import store, times

OURS, THEIRS = "/offrun.v1.ExecutionService/", "/inference.GRPCInferenceService/"


def empties(number):
    return field_header(number, 0) * (MAX_STRUCTURE_BYTES // 2 + 1)


def within(number, content):
    return field_header(number, len(content)) + content


@pytest.mark.parametrize(
    ("method", "messages", "code"),
    [
        (OURS + "Execute", lambda: [empties(2)], "RESOURCE_EXHAUSTED"),
        (OURS + "Execute", lambda: [b"\xff"], "INVALID_ARGUMENT"),
        (OURS + "Stream", lambda: [within(3, b""), within(1, within(11, empties(2)))], "INVALID_ARGUMENT"),
        (THEIRS + "ModelInfer", lambda: [empties(5)], "RESOURCE_EXHAUSTED"),
    ],
)
def test_a_message_that_would_swell_is_refused_before_it_is_parsed(served, method, messages, code):
    messages = messages()
    expected = "bytes of fields" if len(messages[-1]) > 1 else "not a valid"
    with grpc.insecure_channel(served.address) as channel, pytest.raises(grpc.RpcError, match=expected) as caught:
        list(channel.stream_stream(method)(iter(messages), timeout=60))
    assert caught.value.code().name == code


def test_only_what_swells_is_counted():
    size = 2 * MAX_STRUCTURE_BYTES
    for message in (
        pb.ClientMessage(requests=[{"id": 1, "timeout": 1, "once": True, "attachment": bytes(size // 256)}] * 256),
        pb.SetInputRequest(tensor={"data": bytes(size), "shape": [-1]}),
        oip.ModelInferRequest.FromString(within(5, within(5, within(6, bytes(size))))),
    ):
        assert parse(type(message), message.SerializeToString()) == message
    with pytest.raises(offrun.ResourceExhausted):
        parse(pb.ReleaseRequest, within(1, bytes(5 * MAX_STRUCTURE_BYTES)))
    with pytest.raises(offrun.InvalidArgument):
        parse(pb.SetInputRequest, within(3, within(7, bytes(size)))[:-1])


async def test_bodies_that_arrive_together_share_a_limit(tmp_path):
    store(tmp_path / "double/1", model_onnx=times(2))
    body = json.dumps({"inputs": [tensor("x", np.ones((1, 4)))]}).encode()

    async def post(rest):
        sent, pieces = asyncio.Queue(), [{"type": "http.request", "body": b" " * 2000, "more_body": True}]
        scope = {"type": "http", "method": "POST", "path": "/v2/models/double/infer", "headers": []}

        async def receive():
            return pieces.pop() if pieces else await rest.get()

        await app(scope, receive, sent.put)
        return sent.get_nowait()["status"]

    async with in_process(tmp_path, max_lease_call_bytes=3000) as (engine, models):
        app, rests = create_app(engine, models), [asyncio.Queue() for _ in range(4)]
        posts = [asyncio.create_task(post(rest)) for rest in rests[:3]]
        await until(posts[2].done)
        rests[0].put_nowait({"type": "http.disconnect"})
        for rest in rests[1:]:
            rest.put_nowait({"type": "http.request", "body": body})
        assert [await posts[2], await posts[1], await post(rests[3])] == [429, 200, 200]
        assert isinstance(posts[0].exception(), asyncio.QueueEmpty)  # Nothing is sent to one that has gone.


async def test_stock_clients_calls_share_the_limit_on_one_clients_bytes(tmp_path):
    store(tmp_path / "double/1", model_onnx=times(2))
    body = json.dumps({"inputs": [tensor("x", np.ones((100, 4)))]}).encode()
    async with in_process(tmp_path, max_lease_call_bytes=3000) as (engine, models):
        app = create_app(engine, models)
        answers = await asyncio.gather(*(ask(app, "POST", "/v2/models/double/infer", body) for _ in range(4)))
    assert [status for status, _ in answers] == [200, 200, 429, 429]
