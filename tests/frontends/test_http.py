"""REST by hand: curl, limits, and clients that misbehave."""

import contextlib
import gzip
import json
import shutil
import socket
import subprocess
import time

import psutil
import pytest

from tests.frontends.repository import MATH, X, tensor
from tests.support.servers import eventually

INFER = "/v2/models/math/infer"


def connect(server):
    return socket.create_connection(("127.0.0.1", server.http_port), 20)


def post(path, body, *headers):
    head = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*head, "", ""]).encode() + body


def echo(size, *headers):
    large = {"name": "x", "datatype": "UINT8", "shape": [size], "parameters": {"binary_data_size": size}}
    head = json.dumps({"inputs": [large], "parameters": {"binary_data_output": True}}).encode()
    length = f"Inference-Header-Content-Length: {len(head)}"
    return post("/v2/models/echo_UINT8/infer", head + b"\7" * size, length, *headers)


def read_to_end(sock):
    received = b""
    with contextlib.suppress(ConnectionError):
        while piece := sock.recv(1 << 20):
            received += piece
    return received


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize(
    "options", [[], ["--compressed", "-H", "Transfer-Encoding: chunked", "-H", "Expect: 100-continue"]]
)
def test_curl(served, options):
    command = ["curl", "-sS", "--fail-with-body", "--noproxy", "*", *options, "-d", json.dumps(MATH | {"id": "7"})]
    answer = json.loads(subprocess.check_output([*command, served.http_address + INFER]))
    assert (answer["id"], answer["model_name"], answer["model_version"]) == ("7", "math", "2")
    assert answer["outputs"][0] == {
        "name": "sum",
        "datatype": "FP32",
        "shape": [2, 4],
        "data": (X * 2).ravel().tolist(),
    }


def test_probes_answer_in_the_status_and_in_the_body(served):
    assert served.http("/v2/health/live") == (200, {"live": True})
    assert served.http("/v2/health/ready") == (200, {"ready": True})
    assert served.http("/v2/models/math/versions/1/ready") == (200, {"name": "math", "ready": True})
    assert served.http("/v2/models/absent/ready") == (404, {"name": "absent", "ready": False})


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "cause"),
    [
        ("/v1/models/math:predict", {}, {}, 404, "/v2/models/NAME/infer"),
        ("/v2/models/..%2F..%2Fetc/config", None, {}, 404, "nothing at"),
        ("/v2/models/absent", None, {}, 404, "absent"),
        ("/v2/repository/models/absent/load", b"", {}, 404, "absent"),
        (INFER, None, {}, 405, "takes POST"),
        (INFER, b'{"inputs": [', {}, 400, "not valid JSON"),
        (INFER, b"{}", {"Content-Encoding": "br"}, 400, "must be gzip or deflate"),
        (INFER, gzip.compress(b"{}")[:-3], {"Content-Encoding": "gzip"}, 400, "cut short"),
        (INFER, b"{}", {"Inference-Header-Content-Length": "3"}, 400, "only 2 bytes"),
        ("/v2/models/echo_UINT8/infer", {"inputs": [tensor("x", [256], "UINT8")]}, {}, 400, "256, which does not fit"),
        (INFER, b"", {"Content-Length": str(1 << 40)}, 413, "--max-http-body-bytes"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_request_gets_its_status_and_its_cause(served, path, body, headers, status, cause):
    got, answer = served.http(path, body, headers)
    assert got == status
    assert cause in answer["error"]


def test_a_body_is_refused_once_it_has_grown_past_the_limit(served):
    status, answer = served.http(INFER, gzip.compress(bytes(81 << 20), 1), {"Content-Encoding": "gzip"})
    assert (status, "decompresses to at least" in answer["error"]) == (413, True)
    status, answer = served.http(INFER, (bytes(1 << 20) for _ in range(81)))
    assert (status, "--max-http-body-bytes" in answer["error"]) == (413, True)


def test_endless_headers_are_refused(served):
    with connect(served) as sock:
        sock.sendall(b"GET /v2 HTTP/1.1\r\nHost: localhost\r\nX: " + b"x" * (65 << 10))
        assert b"headers are larger than" in read_to_end(sock)


def test_stalled_clients_hold_up_nobody_and_are_cut_off(served):
    def connections():
        found = psutil.Process(served.process.pid).net_connections()
        return sum(each.laddr.port == served.http_port and each.status != "LISTEN" for each in found)

    whole = post(INFER, json.dumps(MATH).encode())
    with contextlib.ExitStack() as stack:
        for sent in [echo(16 << 20), *[b"", whole[:30], whole[:-10], whole] * 50]:
            stack.enter_context(connect(served)).sendall(sent)
        assert served.http(INFER, MATH)[0] == 200
        assert connections() > 100
        trickling = stack.enter_context(connect(served))
        with pytest.raises(ConnectionError):
            for byte in whole:
                trickling.send(bytes([byte]))
                time.sleep(0.1)
        eventually(lambda: not connections())


def test_a_slow_but_steady_reader_gets_its_whole_answer(served):
    with connect(served) as sock:
        sock.sendall(echo(32 << 20, "Connection: close"))
        received = bytearray()
        while piece := sock.recv(1 << 20):
            received += piece
            time.sleep(len(piece) / 12e6)
    assert received.endswith(b"\7" * (32 << 20))


def test_pipelined_requests_are_answered_in_order_or_dropped_quietly(served):
    requests = [post(INFER, json.dumps(MATH | {"id": f"call-{index}"}).encode()) for index in range(20)]
    slow = post("/v2/models/spin/infer", json.dumps({"inputs": [tensor("steps", 5_000_000, "INT64")]}).encode())
    with connect(served) as sock:
        sock.sendall(b"".join([slow, *requests]))
    with connect(served) as sock:
        sock.sendall(b"".join([slow, *requests, post(INFER, b"", "Connection: close")]))
        received = read_to_end(sock)
    places = [received.index(f'"call-{index}"'.encode()) for index in range(20)]
    assert places == sorted(places)
    assert "Traceback" not in served.log
