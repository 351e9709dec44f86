"""The stream and the same-host socket, as a client in another language would use them, mistakes included."""

import contextlib
import os
import queue
import socket
import struct
import time

import grpc
import numpy as np
import pytest

import offrun
from offrun import _platform
from offrun.v1 import execution_pb2 as pb
from offrun.v1.execution_pb2_grpc import ExecutionServiceStub
from tests.support import programs
from tests.support.servers import Server, eventually

X = np.array([1, 2, 3, 4], "<f4")
FOUR_FLOATS = {"dtype": {"code": 2, "bits": 32}, "shape": [4]}


class RawStream:
    def __init__(self, channel, **hello):
        self._outgoing = queue.SimpleQueue()
        self.call = ExecutionServiceStub(channel).Stream(iter(self._outgoing.get, None), timeout=60)
        self.send(hello=hello)
        self.welcome = next(self.call).welcome

    def send(self, **message):
        self._outgoing.put(pb.ClientMessage(**message) if message else None)

    def ask(self, **request):
        self.send(requests=[request])
        [response] = next(self.call).responses
        return response


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as opened:
        yield opened


@pytest.fixture
def stream(channel):
    stream = RawStream(channel, keep_for=5, lane=1)
    stream.ask(id=1, compile={"program": {"text": programs.accumulate()}, "executable": 1})
    stream.ask(id=2, load={"executable": 1, "loaded": 2})
    yield stream
    stream.send()


def put(handle):
    return {"put": {"values": [{"buffer": handle, "tensor": FOUR_FLOATS}]}}


def step(state, result):
    inputs = [{"buffer": state}, {"tensor": FOUR_FLOATS}]
    return {"execute": {"loaded": 2, "inputs": inputs, "execution": {"results": [result]}}, "attachment": X.tobytes()}


def test_dependent_requests_and_chunks_need_no_reply_in_between(stream):
    stream.send(requests=[{"id": 3, "chunked": 16, **put(10)}])
    stream.send(chunk=X.tobytes()[:5])
    stream.send(chunk=X.tobytes()[5:])
    stream.send(requests=[{"id": 4, **step(10, 11)}, {"id": 5, **step(11, 12)}, {"id": 6, "fetch": {"buffers": [12]}}])
    stream.send()  # The answers still come after the client has finished sending.
    responses = {response.id: response for message in stream.call for response in message.responses}
    assert responses[6].attachment == (X * 3).tobytes()


def test_a_request_sent_again_gets_its_answer_though_there_is_no_room_for_its_upload(stream):
    stream.ask(id=3, attachment=X.tobytes(), **put(10))
    first = stream.ask(id=4, once=True, **step(10, 11))
    assert stream.ask(id=4, once=True, execute=step(10, 11)["execute"], chunked=1 << 50) == first


def test_a_stopping_server_waits_for_a_slow_download(tmp_path):
    size = 64 << 20  # More than gRPC's buffers hold.
    full = {"full": {"sizes": [size // 4]}, "fill": {"dtype": FOUR_FLOATS["dtype"]}, "result": 1}
    with Server(tmp_path) as server, grpc.insecure_channel(server.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        stream = RawStream(channel)
        stream.ask(id=1, derive=full, attachment=bytes(4))
        assert stream.ask(id=2, fetch={"buffers": [1]}).chunked == size
        server.process.terminate()
        eventually(lambda: "finishing accepted work" in server.log)
        time.sleep(0.3)
        assert server.http("/v2/health/live")[0] == 200
        assert sum(len(message.chunk) for message in stream.call) == size
        stream.send()
        assert server.process.wait(20) == 0


def test_a_request_sent_again_takes_effect_once_and_the_old_stream_ends(stream, channel):
    stream.ask(id=3, attachment=X.tobytes(), **put(10))
    first = stream.ask(id=4, once=True, **step(10, 11))
    again = RawStream(channel, lease=stream.welcome.lease, lane=1)
    assert list(stream.call) == []
    assert again.ask(id=4, once=True, **step(10, 11)) == first
    assert again.ask(id=5, settled=[4], fetch={"buffers": [11]}).attachment == (X * 2).tobytes()
    assert "donated" in again.ask(id=6, **step(10, 12)).error.message
    assert "donated" in again.ask(id=7, fetch={"buffers": [12]}).error.message
    again.send()


def test_a_call_seen_before_is_still_checked_against_its_bytes(stream):
    call = {"loaded": 2, "inputs": [{"tensor": FOUR_FLOATS}] * 2}
    for _ in range(2):
        assert stream.ask(id=3, execute=call, attachment=X.tobytes()).attachment == (X * 2).tobytes()
    assert "spans bytes 0 to 16, but there are 8" in stream.ask(id=3, execute=call, attachment=bytes(8)).error.message


def test_an_upload_past_the_limit_is_refused_before_it_is_sent(stream):
    error = stream.ask(id=3, chunked=1 << 50, **put(10)).error
    assert (error.reason, "--max-request-bytes" in error.message) == ("RESOURCE_EXHAUSTED", True)


def test_a_stream_that_breaks_the_protocol_is_told_why(stream):
    stream.send(requests=[{"id": 3, "chunked": 16, **put(10)}])
    stream.send(chunk=bytes(17))
    with pytest.raises(grpc.RpcError, match="a chunk has 17 bytes") as caught:
        next(stream.call)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_padding_between_outputs_holds_nobody_elses_data(stream, server):
    types = ("tensor<1xi8>", "tensor<100000xi8>")
    with offrun.connect(server.address, same_host=False) as other:
        other.put(np.full(100_064, 0x55, np.uint8))  # This stays behind in the server's scratch memory.
    stream.ask(id=3, compile={"program": {"text": programs.identity(*types)}, "executable": 3})
    stream.ask(id=4, load={"executable": 3, "loaded": 4})
    inputs = [{"tensor": {"dtype": {"bits": 8}, "shape": [size], "strides": [0]}} for size in (1, 100_000)]
    response = stream.ask(id=5, execute={"loaded": 4, "inputs": inputs}, attachment=b"\0", expected_bytes=100_064)
    assert response.attachment == bytes(100_064)


def ask_on_socket(offer, request=None, descriptor=None):
    """The response to a request, the welcome if there is none, or None if the server hangs up."""

    def exchange(descriptors=(), **fields):
        data = pb.ClientMessage(**fields).SerializeToString()
        socket.send_fds(sock, [struct.pack("<I", len(data)) + data], descriptors)
        with contextlib.suppress(ConnectionResetError):
            if reply := sock.recv(1 << 16):
                return pb.ServerMessage.FromString(reply[4:])

    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(30)
        sock.connect(offer.address)
        reply = exchange(hello={"ticket": offer.ticket})
        if request is None:
            return reply
        reply = exchange([descriptor], requests=[request])
        return reply and reply.responses[0]


def test_the_socket_takes_only_a_ticket(stream):
    offer = stream.welcome.same_host
    assert ask_on_socket(offer).welcome.same_host.proof == offer.proof
    for wrong in ("", stream.welcome.lease):
        assert ask_on_socket(pb.SameHostOffer(address=offer.address, ticket=wrong)) is None


@pytest.mark.skipif(not _platform.LINUX, reason="needs memfd seals")
def test_a_region_must_be_sealed_and_hold_what_the_request_says(stream):
    offer, sealed, unsealed = (
        stream.welcome.same_host,
        _platform.create_shared_memory(4096),
        _platform.create_memfd("test"),
    )
    os.ftruncate(unsealed, 4096)
    assert ask_on_socket(offer, {"id": 3, "region": 16, **put(10)}, unsealed) is None
    assert ask_on_socket(offer, {"id": 4, "region": 4097, **put(11)}, sealed) is None
    beyond = {"put": {"values": [{"buffer": 12, "tensor": {**FOUR_FLOATS, "byte_offset": 4090}}]}}
    assert "spans bytes 4090 to 4106" in ask_on_socket(offer, {"id": 5, "region": 4096, **beyond}, sealed).error.message
    assert ask_on_socket(offer, {"id": 6, "region": 16, **put(13)}, sealed).buffers.device == "cpu"
    with pytest.raises(PermissionError):
        os.ftruncate(sealed, 0)
    for descriptor in (sealed, unsealed):
        os.close(descriptor)


def test_the_server_answers_at_a_requests_deadline(stream):
    stream.ask(id=3, compile={"program": {"text": programs.SPIN}, "executable": 3})
    stream.ask(id=4, load={"executable": 3, "loaded": 4})
    call = {"loaded": 4, "inputs": [{"tensor": {"dtype": {"bits": 64}}}]}
    response = stream.ask(id=5, timeout=0.01, execute=call, attachment=struct.pack("<q", 30_000_000))
    assert response.error.reason == "DEADLINE_EXCEEDED"


@pytest.mark.skipif(not _platform.LINUX, reason="needs memfd seals")
def test_a_program_sent_in_a_region_cannot_be_changed_afterwards(stream):
    text, sealed = programs.negate([4]).encode(), _platform.create_shared_memory(4096)
    os.pwrite(sealed, text + b" ", 0)
    file = {"name": "program", "tensor": {"dtype": {"code": 1, "bits": 8}, "shape": [len(text) + 1]}}
    request = {"id": 3, "region": len(text) + 1, "compile": {"program": {"files": [file]}, "executable": 3}}
    assert ask_on_socket(stream.welcome.same_host, request, sealed).compile.executable == 3
    os.pwrite(sealed, bytes(len(text)), 0)
    os.close(sealed)
    assert stream.ask(id=4, source={"executable": 3}).attachment == text + b" "
