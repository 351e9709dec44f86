"""Each limit refuses by name, and leaves the server and its other clients as they were."""

import contextlib
import dataclasses
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from jaxlib.mlir.dialects import stablehlo

import offrun
from offrun import _platform
from offrun._limits import Limits, flag_for
from offrun.v1 import execution_pb2 as pb
from offrun.v1.execution_pb2_grpc import ExecutionServiceStub
from offrun_server.programs import nesting
from tests.server import hard_programs
from tests.support import programs
from tests.support.servers import Server, eventually

X = np.array([1, 2, 3, 4], np.float32)
MIB = 1 << 20
SMALL = {
    "max_request_bytes": 2048 * MIB,
    "max_rank": 5,
    "max_program_bytes": MIB,
    "max_program_nesting": 20,
    "max_memory_bytes": 1024 * MIB,
    "max_lease_bytes": 10 * MIB,
    "max_handles": 50,
    "max_leases": 4,
    "max_lease_calls": 20,
    "max_lease_call_bytes": 3 * MIB,
    "max_compile_bytes": 350 * MIB,
}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="memory is measured on Linux only")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    options = [part for name, value in SMALL.items() for part in (flag_for(name), value)]
    with Server(tmp_path_factory.mktemp("limits"), *options) as server:
        yield server


@pytest.fixture(scope="module")
def bystander(small):
    with offrun.connect(small.address) as client:
        yield client.put(X)


@pytest.fixture
def client(small, bystander):
    with offrun.connect(small.address, same_host=False) as client:
        yield client
        assert client.put(X).fetch().tolist() == X.tolist()
    assert bystander.fetch().tolist() == X.tolist()


def refused(name):
    return pytest.raises(offrun.ResourceExhausted, match=flag_for(name))


def test_every_limit_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    assert [limit.name for limit in dataclasses.fields(Limits) if f"`{flag_for(limit.name)}`" not in page] == []


def test_program_size(client, small):
    text = programs.negate([4])
    assert client.compile(text.ljust(MIB)).outputs[0].shape == (4,)
    with offrun.connect(small.address) as near:
        for each in (client, near):
            with refused("max_program_bytes"):
                each.compile(text.ljust(MIB + 1))
    with grpc.insecure_channel(small.address) as channel, pytest.raises(grpc.RpcError, match="--max-program-bytes"):
        ExecutionServiceStub(channel).Compile(pb.CompileRequest(program={"text": text.ljust(MIB + 1)}))


def test_program_nesting(client):
    assert client.compile(hard_programs.nested(8)).load()(X)[0].tolist() == X.tolist()
    artifact = stablehlo.serialize_portable_artifact_str(hard_programs.nested(21), "1.10.0")
    for program in (hard_programs.nested(10), artifact, "module attributes {a.b = " + "[" * 500_000):
        with refused("max_program_nesting"):
            client.compile(program)


@pytest.mark.parametrize(
    ("text", "depth"),
    [(b'f("((\\"((" // ((\n[])', 2), (b"{() -> () -> () -> (())}", 3), (b'// "\n((())) "', 3), (b"(a >= [b])", 2)],
)
@pytest.mark.parametrize("repeats", [1, 10_000])
def test_only_real_brackets_count_as_nesting(text, depth, repeats):
    text, depth = b"[" + (text + b"\n") * repeats + b"]", depth + 1
    nesting.check_text(text, depth)
    with pytest.raises(offrun.ResourceExhausted, match=f"at least {depth} deep"):
        nesting.check_text(text, depth - 1)


def test_rank(client, small):
    buffer = client.put(np.zeros([1] * 5))
    for attempt in (
        lambda: client.put(np.zeros([1] * 6)),
        lambda: client.full([1] * 6, 0),
        lambda: buffer.reshape([1] * 6),
        lambda: client.compile(programs.negate([1] * 6)),
    ):
        with refused("max_rank"):
            attempt()
    with grpc.insecure_channel(small.address) as channel, pytest.raises(grpc.RpcError, match=r"65 axes.*--max-rank"):
        weight = {"tensor": {"dtype": {"bits": 8}, "shape": [1] * 65, "data": b"1"}}
        ExecutionServiceStub(channel).Compile(pb.CompileRequest(program={"text": "x"}, params=[weight]))


def test_tensor_size(client):
    with refused("max_request_bytes"):
        client.full(2048 * MIB + 1, 0, np.uint8)
    with refused("max_request_bytes"):
        client.compile(hard_programs.spread(1024 * MIB)).load()(1)


def test_a_leases_memory_counts_every_way_to_keep_data(client, small):
    six = np.ones(6 * MIB // 4, np.float32)
    loaded, held = client.compile(programs.negate(six.shape)).load(), client.put(six)
    for attempt in (
        lambda: client.put(six),
        lambda: client.full(six.shape, 0, six.dtype),
        held.copy,
        lambda: loaded.set_input(0, six),
        lambda: loaded.load_params({0: six}),
        loaded.execution([held]).run_sync,
        lambda: loaded.execution([held]).submit()[0][0].fetch(),
    ):
        with refused("max_lease_bytes"):
            attempt()
    with offrun.connect(small.address) as other:
        other.put(six)
    assert np.array_equal(loaded(held)[0], -six)
    held.delete()
    for _ in range(3):  # Each takes the place of the last.
        loaded.set_input(0, six)


def test_a_dropped_buffer_makes_room_for_the_very_next_upload(client):
    for _ in range(8):
        client.put(np.zeros(6 * MIB, np.uint8))


def test_a_handle_that_is_dropped_just_before_a_refused_upload_is_freed(small):
    with offrun.connect(small.address, same_host=False) as client:
        client._session._sweeper.stop()  # So that the news rides on a request.
        buffer, program = client.full(6 * MIB, 0, np.uint8), b" " * (2 * MIB)
        del buffer
        with pytest.raises(offrun.ResourceExhausted, match="--max-program-bytes"):
            client.compile(program)
        client.full(6 * MIB, 0, np.uint8)


def test_requests_that_come_together_cannot_share_one_piece_of_room(client):
    def attempt(_):
        with contextlib.suppress(offrun.ResourceExhausted):
            return client.full(3 * MIB, 0, np.uint8)

    with ThreadPoolExecutor(8) as pool:
        assert sum(buffer is not None for buffer in list(pool.map(attempt, range(8)))) == 3


def test_a_donation_needs_no_more_room_and_a_refused_run_consumes_nothing(client):
    size = MIB
    accumulate = client.compile(programs.accumulate(size)).load()
    state, step = client.full(size, 0, np.float32), client.full(size, 1, np.float32)
    with refused("max_lease_bytes"):
        accumulate.execution([state, step]).non_donatable_input_indices([0]).run_sync()
    for _ in range(3):
        [[state]] = accumulate.execution([state, step]).submit()
    assert set(np.unique(state.fetch())) == {3}


def test_handles(client):
    loaded = client.compile(programs.negate([4])).load()
    held = []
    with refused("max_handles"):
        for _ in range(51):
            held.append(client.put(X))
    assert len(held) >= 48
    [[first]] = loaded.execution([held[0]]).submit()
    [[second]] = loaded.execution([first]).submit()
    with refused("max_handles"):
        second.fetch()
    held.pop().delete()


def test_leases(client, small):
    with offrun.connect(small.address), offrun.connect(small.address):
        with refused("max_leases"):
            offrun.connect(small.address)
        with grpc.insecure_channel(small.address) as channel, pytest.raises(grpc.RpcError, match="--max-leases"):
            ExecutionServiceStub(channel).Compile(pb.CompileRequest(program={"text": programs.negate([4])}))
    offrun.connect(small.address).close()


def test_queue_depth(client):
    spin, negate = (client.compile(each).load() for each in (programs.SPIN, programs.negate([])))
    [[_, value]] = spin.execution([30_000_000]).submit()
    results = [negate.execution([value]).submit()[0][0] for _ in range(25)]
    with refused("max_lease_calls"):
        results[-1].fetch()

    def first_result():
        with contextlib.suppress(offrun.ResourceExhausted):
            return results[0].fetch().tolist()

    assert eventually(first_result) == pytest.approx(-0.739085)


def test_bytes_in_a_queue(client):
    large = np.ones(MIB // 2, np.float32)
    spin = client.compile(programs.SPIN).load()
    both = client.compile(programs.identity("tensor<f32>", programs.tensor_type(large.shape))).load()
    [[_, value]] = spin.execution([30_000_000]).submit()
    results = [both.execution([value, large]).submit()[0][1] for _ in range(3)]
    with refused("max_lease_call_bytes"):
        results[2].fetch()
    assert np.array_equal(results[1].fetch(), large)
    for _ in range(3):
        both(1, large)


@linux_only
def test_memory_in_all_refuses_what_is_known_to_be_too_large(client):
    with refused("max_memory_bytes"):
        client.full(1024 * MIB, 0, np.uint8)
    with refused("max_memory_bytes"):
        client.put(np.zeros(1024 * MIB, np.uint8))
    with refused("max_memory_bytes"):
        client.compile(hard_programs.spread(150 * MIB)).load()(1)


@linux_only
def test_a_run_that_would_exhaust_memory_fails_alone(client, small):
    assert client.compile(hard_programs.large_scratch(1000)).load()(3)[0].tolist() == [3]
    [worker] = small.children("worker")
    with refused("max_memory_bytes"):
        client.compile(hard_programs.large_scratch(256 * MIB)).load()(3)
    assert small.children("worker") == [worker]


@linux_only
def test_compile_memory(client):
    with refused("max_compile_bytes"):
        client.compile(hard_programs.doubling_calls(40))


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": "1000"}, 1000),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "2000"}, 2000),
        ("4:memory:/docker/1\n1:cpu:/", {"memory/memory.limit_in_bytes": "3000"}, 3000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": str(2**63)}, None),
    ],
)
def test_the_default_memory_is_the_containers(tmp_path, membership, files, expected):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    machine = _platform.usable_memory(tmp_path, tmp_path / "none")
    assert _platform.usable_memory(tmp_path, tmp_path / "membership") == (expected or machine)
