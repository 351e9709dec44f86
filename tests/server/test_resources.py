"""How much memory a large tensor takes on its way, and that an idle server uses nothing."""

import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import offrun
from tests.runtimes.onnxruntime.onnx_models import node, program, unary, value
from tests.support import programs
from tests.support.proxy import Proxy
from tests.support.servers import Server, eventually

pytestmark = [pytest.mark.stress, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]
N = 256 << 20


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("resources")) as server:
        yield server


def processes(server):
    return [psutil.Process(server.process.pid), *server.children()]


def status_bytes(process, name):
    return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024


def memory(server):
    """Private memory, and each shared region once, whether or not it is mapped."""
    total, regions = 0, {}
    for process in processes(server):
        total += status_bytes(process, "RssAnon")
        for link in Path(f"/proc/{process.pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if "memfd" in os.readlink(link):
                    regions[link.stat().st_ino] = link.stat().st_blocks * 512
    return total + sum(regions.values())


def settled_memory(server):
    """Once it has given back what earlier tests freed."""

    def is_still():
        before = memory(server)
        time.sleep(2.2)  # Longer than anything is kept for reuse.
        return abs(memory(server) - before) < N / 32

    eventually(is_still)
    return memory(server)


@contextlib.contextmanager
def memory_samples(server):
    samples, done = [settled_memory(server)], threading.Event()

    def sample():
        while not done.wait(0.005):
            samples.append(memory(server))

    sampler = threading.Thread(target=sample)
    sampler.start()
    yield samples
    done.set()
    sampler.join()


@pytest.mark.parametrize("same_host", [True, False])
def test_a_tensor_costs_the_client_two_copies_and_the_server_three_at_most(alone, same_host):
    text = programs.negate([N // 4])
    script = f"""
import re, numpy as np, offrun
peak = lambda: int(re.search(r"VmHWM:(.*)kB", open("/proc/self/status").read())[1]) * 1024
x = np.ones({N // 4}, np.float32)
loaded = offrun.connect({alone.address!r}, same_host={same_host}).compile({text!r}).load()
before = peak()
for _ in range(6):
    assert np.asarray(loaded(x)[0]).max() == -1
print(peak() - before)"""
    with offrun.connect(alone.address) as client:
        client.compile(text).load()
    with memory_samples(alone) as samples:
        in_client = int(subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout)
    assert N / 2 < in_client <= 2 * N
    assert N < max(samples) - samples[0] <= 3 * N
    eventually(lambda: memory(alone) < samples[0] + N / 8)


def test_an_onnx_model_costs_its_compiler_no_more_than_onnxruntime_needs(tmp_path):
    weights = {f"w{n}": np.full(N // 64, n, np.float32) for n in range(8)}  # N / 2 bytes.
    nodes, ends = [node("Sum", ["x", *weights], ["y"])], [[value(name, [N // 64])] for name in "xy"]
    with Server(tmp_path) as server, offrun.connect(server.address) as client:
        client.compile(unary("Neg"))
        [compiler] = server.children("compiler", "onnxruntime")
        before = status_bytes(compiler, "VmHWM")
        client.compile(program(nodes, *ends, weights))
        # The upload, which it maps, and a session's two copies.
        assert status_bytes(compiler, "VmHWM") - before < 3.5 * N / 2


def test_calls_of_one_size_reuse_their_memory_from_the_start(tmp_path):
    x = np.ones(2_250_000, np.float32)
    with Server(tmp_path) as server, offrun.connect(server.address) as client:
        loaded = client.compile(unary("Neg", x.shape)).load()
        [worker] = server.children("worker", "onnxruntime")
        before = status_bytes(worker, "RssAnon")
        for _ in range(30):
            loaded(x)
        assert status_bytes(worker, "RssAnon") - before < 6 * x.nbytes


def test_a_dropped_buffer_goes_back_to_the_system(alone):
    with offrun.connect(alone.address) as client:
        client.put(0)
        before = settled_memory(alone)
        buffer = client.full(N, 1, np.uint8)
        assert memory(alone) > before + N * 0.9
        del buffer
        eventually(lambda: memory(alone) < before + N / 8)


def test_an_upload_cut_off_halfway_is_freed(alone):
    with Proxy(alone.port) as proxy, offrun.connect(proxy.address, same_host=False, wait=0) as client:
        client.put(0)
        proxy.cut_after_bytes = N // 2
        with memory_samples(alone) as samples, pytest.raises(offrun.Unavailable):
            client.put(np.ones(N, np.uint8))
        assert max(samples) > samples[0] + N / 4
        eventually(lambda: memory(alone) < samples[0] + N / 8)


def test_an_idle_server_uses_no_cpu(alone):
    def ticks():
        return sum(sum(process.cpu_times()[:2]) for process in processes(alone))

    def a_quiet_second():
        before = ticks()
        time.sleep(1)
        return ticks() - before < 0.011

    with offrun.connect(alone.address) as near, offrun.connect(alone.address, same_host=False) as far:
        for client in (near, far):
            client.compile(programs.negate([])).load()(1)
        eventually(a_quiet_second, 10)


@pytest.mark.skipif(psutil.virtual_memory().available < 16 << 30, reason="needs 16 GiB of free memory")
@pytest.mark.parametrize("same_host", [True, False])
def test_one_tensor_of_3_gib_passes_both_ways(alone, same_host):
    before, count = memory(alone), 3 << 27
    with offrun.connect(alone.address, same_host=same_host) as client:
        (y,) = client.compile(programs.negate([count], "int64")).load()(np.arange(count))
    y = np.asarray(y)
    assert np.array_equal(y[::4099], -np.arange(0, count, 4099))
    assert y.sum() == -count * (count - 1) // 2
    del y
    eventually(lambda: memory(alone) < before + N)


def test_a_worker_gives_way_to_the_front_except_in_its_thread_for_quick_runs(alone):
    with offrun.connect(alone.address) as client:
        client.compile(programs.negate([4])).load()(np.ones(4, np.float32))
    front = os.getpriority(os.PRIO_PROCESS, alone.process.pid)
    if front == 19:
        pytest.skip("the tests already run at the lowest priority")
    [worker] = alone.children("worker")
    threads = {thread.id: os.getpriority(os.PRIO_PROCESS, thread.id) for thread in worker.threads()}
    assert threads[worker.pid] == min(front + 10, 19)
    # With the one that finishes background runs, and any that a library started as it was imported.
    assert 1 <= list(threads.values()).count(front) < len(threads) / 2
