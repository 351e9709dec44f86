"""Clients that send too much, read too little or give up, and what they leave behind."""

import asyncio
import contextlib
import socket
import struct
import sys
import threading
import time

import grpc
import numpy as np
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import offrun
from offrun._wire.pipes import BlockingPipe
from offrun.v1 import execution_pb2 as pb
from offrun.v1.execution_pb2_grpc import ExecutionServiceStub
from tests.server import hard_programs
from tests.server.test_resources import memory, processes
from tests.server.test_stream import FOUR_FLOATS, RawStream
from tests.support import programs
from tests.support.servers import Server, eventually, load

pytestmark = [pytest.mark.stress, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]
X = np.array([1, 2, 3, 4], np.float32)
MIB = 1 << 20


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("floods"), "--max-memory-bytes", 2048 * MIB) as server:
        yield server


@pytest.fixture
def neighbour(capped):
    with offrun.connect(capped.address, timeout=30) as client:
        negate = client.compile(programs.negate([4])).load()
        for _ in range(200):
            negate(X)
        yield lambda: negate(X)[0].tolist() == (-X).tolist()


@contextlib.contextmanager
def stream_with(server, program):
    with grpc.insecure_channel(server.address) as channel:
        stream = RawStream(channel)
        stream.ask(id=1, compile={"program": {"text": program}, "executable": 1})
        assert stream.ask(id=2, load={"executable": 1, "loaded": 2}).load.loaded == 2
        yield stream
        stream.call.cancel()


def calls(count, tensor, data):
    call = {"loaded": 2, "inputs": [{"tensor": tensor}]}
    return [{"id": 10 + number, "execute": call, "attachment": data} for number in range(count)]


def settled_growth(server, before):
    """Once the server has done all that it is going to."""

    def is_still():
        spent = [sum(process.cpu_times()[:2]) for process in processes(server)]
        time.sleep(0.3)
        return sum(sum(process.cpu_times()[:2]) for process in processes(server)) - sum(spent) < 0.03

    eventually(is_still)
    return memory(server) - before


def test_a_call_passes_a_flood_of_small_ones_that_came_first(capped, neighbour):
    count, answers = 30_000, []

    def read():
        while len(answers) < count:
            answers.extend(response.attachment for response in next(stream.call).responses)

    with stream_with(capped, programs.negate([4])) as stream:
        stream.ask(**calls(1, FOUR_FLOATS, X.tobytes())[0])
        stream.send(requests=calls(count, FOUR_FLOATS, X.tobytes()))
        (reader := threading.Thread(target=read)).start()
        eventually(lambda: answers)
        assert neighbour()
        assert len(answers) < count / 2
        reader.join()
    assert answers == [(-X).tobytes()] * count


def test_a_client_cannot_take_every_thread(capped):
    with offrun.connect(capped.address, timeout=30) as client:
        spin, [worker] = client.compile(programs.SPIN).load(), capped.children("worker")
        with stream_with(capped, programs.SPIN) as stream:
            stream.send(requests=calls(200, {"dtype": {"bits": 64}}, struct.pack("<q", programs.FOR_EVER)))
            time.sleep(1)  # For all that will start to have started.
            try:
                assert int(spin(3)[0]) == 3
            finally:
                worker.kill()
                eventually(lambda: not worker.is_running())


def test_a_client_that_stops_reading_over_grpc_waits_alone_and_then_gets_everything(capped, neighbour):
    count, size = 1200, MIB
    with stream_with(capped, hard_programs.spread(size // 4)) as stream:
        before = memory(capped)
        stream.send(requests=calls(count, {"dtype": {"code": 2, "bits": 32}}, struct.pack("<f", 0)))
        assert settled_growth(capped, before) < count * size / 3
        assert neighbour()
        answered = set()
        while len(answered) < count:
            answered.update(each.id for each in next(stream.call).responses if len(each.attachment) == size)


def test_a_client_that_stops_reading_its_socket_waits_alone_and_then_gets_everything(capped, neighbour):
    count, size = 20_000, 1 << 16
    with stream_with(capped, hard_programs.spread(size // 4)) as stream:
        pipe, offer = BlockingPipe(socket.socket(socket.AF_UNIX)), stream.welcome.same_host
        pipe.socket.connect(offer.address)
        pipe.send([(pb.ClientMessage(hello={"ticket": offer.ticket}).SerializeToString(), ())])
        pipe.receive(10)
        before = memory(capped)
        requests = calls(count, {"dtype": {"code": 2, "bits": 32}}, struct.pack("<f", 0))
        messages = [(pb.ClientMessage(requests=[request]).SerializeToString(), ()) for request in requests]
        held_back = threading.Event()

        def send():
            pipe.send(messages)
            held_back.wait()
            pipe.send([(pb.ClientMessage(requests=[{"id": 3, "release": {}}]).SerializeToString(), ())] * count)

        (sender := threading.Thread(target=send, daemon=True)).start()
        assert settled_growth(capped, before) < count * size / 3
        held_back.set()
        assert neighbour()
        sender.join(1)
        assert sender.is_alive()
        answered = set()
        while len(answered) < count:
            for message in pipe.receive(10):
                responses = pb.ServerMessage.FromString(message).responses
                answered.update(each.id for each in responses if len(each.attachment) == size)
        while sender.is_alive():
            pipe.receive(0.1)
        pipe.shut_down()


def test_calls_and_health_checks_go_on_during_a_compile(capped, neighbour):
    with grpc.insecure_channel(capped.address) as channel:
        request = pb.CompileRequest(program={"text": hard_programs.slow_to_compile(0)})
        compiling = ExecutionServiceStub(channel).Compile.future(request)
        for _ in range(200):
            assert neighbour()
            assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), 10).status == 1
        assert not compiling.done()
        compiling.cancel()


def footprint(server):
    """Of the front and the worker, once they have given back what they keep for reuse."""
    time.sleep(3)
    kept = [psutil.Process(server.process.pid), *server.children("worker")]
    private = sum(process.memory_info().rss - process.memory_info().shared for process in kept)
    return np.array([private, sum(each.num_threads() for each in kept), sum(each.num_fds() for each in kept)])


@pytest.mark.slow
@pytest.mark.parametrize("same_host", [True, False])
async def test_50000_cancelled_calls_leave_memory_flat(tmp_path, same_host):
    async def cancel(count):
        for batch in range(count // 100):
            if batch % 10 == 0:  # Or the peak would be that of a backlog, which depends on the machine's load.
                await client.put(X)
            tasks = [asyncio.create_task(call()) for call in (lambda: spin(10_000), lambda: client.put(X)) * 50]
            await asyncio.sleep(0.001)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        assert int((await spin(3))[0]) == 3
        return await asyncio.to_thread(footprint, server)

    with Server(tmp_path) as server:
        async with offrun.aio.connect(server.address, same_host=same_host) as client:
            spin = await load(client, programs.SPIN)
            before, after = await cancel(50_000), await cancel(50_000)
            assert after[0] < before[0] * 1.05
            assert (await client.info()).memory_in_use == 0


@pytest.mark.slow
def test_200_cycles_of_good_and_failed_loads_return_everything(tmp_path):
    def cycles(sizes):
        for size in sizes:
            with offrun.connect(server.address) as client:
                executable = client.compile(programs.negate([size]))
                assert executable.load()(np.ones(size, np.float32))[0].tolist() == [-1] * size
                with pytest.raises(offrun.Unsupported):
                    executable.load("cuda:7")
                with pytest.raises(offrun.CompileError):
                    client.compile(programs.negate([size]).replace("negate", "no_such_thing"))
        return footprint(server)

    with Server(tmp_path) as server:
        before, after = cycles(range(20_000, 20_030)), cycles(range(21_000, 21_200))
        assert (after <= before * 1.05 + 2).all(), (before, after)
