"""Starting, guarding and stopping a server, and what happens when its workers die."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import offrun
from offrun import _platform
from offrun.v1 import execution_pb2 as pb
from offrun.v1.execution_pb2_grpc import ExecutionServiceStub
from offrun_server.workers.cache import CompileCache
from tests.support import programs
from tests.support.servers import OFFRUN, Server, eventually

X = np.array([1, 2, 3, 4], np.float32)


def failed_start(*options, **env):
    finished = subprocess.run(
        [*OFFRUN, "serve", *map(str, options)], capture_output=True, text=True, timeout=30, env=os.environ | env
    )
    assert finished.returncode != 0
    assert "Traceback" not in finished.stderr
    return finished.stderr


def wait_until_running(worker):
    spent = sum(worker.cpu_times()[:2])
    eventually(lambda: sum(worker.cpu_times()[:2]) > spent + 0.05)


def test_it_listens_on_loopback_alone_and_logs_what_it_serves(server):
    listening = [each.laddr for each in psutil.Process(server.process.pid).net_connections() if each.status == "LISTEN"]
    found = sorted((address.ip.removeprefix("::ffff:"), address.port) for address in listening)
    assert found == sorted([("127.0.0.1", server.port), ("127.0.0.1", server.http_port)])
    assert f"offrun {offrun.__version__} is serving pjrt" in server.log


def test_the_front_process_loads_no_runtime(server, blocking):
    blocking.compile(programs.negate([4])).load()(X)
    libraries = [each.path for each in psutil.Process(server.process.pid).memory_maps()]
    assert [path for path in libraries if any(name in path for name in ("jaxlib", "xla", "onnx", "tvm"))] == []
    assert len(server.children("worker")) == 1
    assert server.children("compiler")


def test_a_mistake_at_start_is_one_clear_line(server, tmp_path):
    for host in ("0.0.0.0", "::"):
        assert "pass --token-file FILE, or --no-auth" in failed_start("--host", host)
    assert "--no-auth" in failed_start(OFFRUN_HOST="0.0.0.0")
    assert "is the port free" in failed_start("--port", server.port)
    assert "cannot read" in failed_start("--token-file", tmp_path / "absent")
    (tmp_path / "empty").write_text("# to do\n\n")
    assert "at least one token" in failed_start("--token-file", tmp_path / "empty")
    assert "NAME=PATH" in failed_start("--pjrt-plugin", "cuda")


def test_a_token_is_needed_for_everything_but_health(tmp_path, monkeypatch):
    (tmp_path / "tokens").write_text("# team\nfirst-secret\n second-secret \n", "utf-8-sig", newline="\r\n")
    with Server(tmp_path, "--token-file", tmp_path / "tokens", env={"OFFRUN_TOKEN": "first-secret"}) as server:
        for token, message in ((None, "needs a token"), ("first", "not one of"), ("# team", "not one of")):
            with pytest.raises(offrun.PermissionDenied, match=message):
                offrun.connect(server.address, token)
        with grpc.insecure_channel(server.address) as channel:
            assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
            with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
                ExecutionServiceStub(channel).Info(pb.InfoRequest())
        offrun.connect(server.address, "second-secret").close()
        for variable, value in (("OFFRUN_TOKEN_FILE", tmp_path / "tokens"), ("OFFRUN_TOKEN", "second-secret")):
            monkeypatch.setenv(variable, str(value))
            with offrun.connect(server.address) as client:
                assert client.put(X).fetch().tolist() == X.tolist()
        assert "secret" not in server.log + str(server.children("worker")[0].environ())


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
async def test_tls_is_served_and_checked(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=offrun -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with Server(tmp_path, "--tls-cert", certificate, "--tls-key", key) as server:
        async with offrun.aio.connect(server.address, tls=certificate, same_host=False) as client:
            assert (await (await client.put(X)).fetch()).tolist() == X.tolist()
        for tls in (None, True):
            with pytest.raises(offrun.Unavailable):
                offrun.connect(server.address, tls=tls, wait=0)


@pytest.mark.parametrize(("stop", "same_host"), [(signal.SIGTERM, False), (signal.SIGINT, True)])
def test_a_stop_drops_readiness_finishes_accepted_work_and_exits_0(tmp_path, stop, same_host):
    with Server(tmp_path) as server, offrun.connect(server.address, same_host=same_host) as client:
        spin, children = client.compile(programs.SPIN).load(), server.children()
        with ThreadPoolExecutor() as pool, grpc.insecure_channel(server.address) as channel:
            running = pool.submit(spin, 100_000_000)
            wait_until_running(server.children("worker")[0])
            server.process.send_signal(stop)
            eventually(lambda: health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 2)
            with pytest.raises(offrun.Unavailable, match="shutting down"):
                spin(1)
            assert int(running.result()[0]) == 100_000_000
        assert server.process.wait(20) == 0
        assert psutil.wait_procs(children, 5)[1] == []


def test_workers_die_with_a_killed_server_even_in_the_middle_of_a_run(tmp_path):
    with Server(tmp_path) as server, offrun.connect(server.address, wait=0) as client:
        client.compile(programs.SPIN).load().execution([programs.FOR_EVER]).submit()
        wait_until_running(server.children("worker")[0])
        client.put(np.ones(1 << 20))
        children, address = server.children(), client._session.dialer._offer.address
        if sys.platform == "linux":  # A memfd has no name, and so goes with the last process that has it.
            shared = {each.path for each in server.children("worker")[0].memory_maps() if "offrun" in each.path}
            assert {path.split()[0] for path in shared if not os.path.isfile(path)} == {"/memfd:offrun"}
        server.process.kill()
        server.process.wait()
        eventually(lambda: all(not child.is_running() or child.status() == "zombie" for child in children))
        with socket.socket(socket.AF_UNIX) as sock, pytest.raises(OSError):
            sock.connect(address)


def test_a_crash_is_loud_and_small(tmp_path):
    with Server(tmp_path) as server, offrun.connect(server.address) as client, ThreadPoolExecutor() as pool:
        spin, stored = client.compile(programs.SPIN).load(), client.compile(programs.SUM_AND_PRODUCT).load()
        stored.load_params({"x": X})
        assert stored(X)["sum"].tolist() == (X * 2).tolist()
        buffer, compiles = client.put(X), client.info().compiles
        running, [worker] = pool.submit(spin, programs.FOR_EVER), server.children("worker")
        wait_until_running(worker)
        assert int(spin(3)[0]) == 3
        worker.kill()
        with pytest.raises(offrun.WorkerCrashed, match="SIGKILL"):
            running.result(10)
        with pytest.raises(offrun.BufferLost):
            buffer.fetch()
        with pytest.raises(offrun.BufferLost, match="input 'x' was lost"):
            stored(X)
        stored.load_params({"x": -X})
        assert (int(spin(3)[0]), stored(X)["sum"].tolist()) == (3, [0] * 4)
        assert client.info().compiles == compiles


def test_a_restart_compiles_nothing_and_a_damaged_entry_is_compiled_again(tmp_path):
    def counts(*options):
        with Server(tmp_path, *options) as server, offrun.connect(server.address) as client:
            for shape in ([4], ["?"]):
                assert client.compile(programs.negate(shape)).load()(X)[0].tolist() == (-X).tolist()
            return client.info().compiles

    assert [counts(), counts()] == [2, 0]
    largest = max((tmp_path / "cache").iterdir(), key=lambda path: path.stat().st_size)
    assert (largest.stat().st_mode & 0o777, largest.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    largest.write_bytes(largest.read_bytes()[:-100] + bytes(100))
    assert counts() == 1


def test_the_cache_is_bounded_and_keyed_by_what_code_depends_on(tmp_path):
    cache = CompileCache(str(tmp_path), 3500, "jaxlib 1")
    for key in "abcd":
        cache.put(key, b"description", [memoryview(bytes(1000))])
        time.sleep(0.02)  # Longer than a tick of the file system's clock.
        assert cache.get("a").description == b"description"
    assert [key for key in "abcd" if cache.get(key)] == ["a", "c", "d"]
    assert len(list(tmp_path.iterdir())) == 3
    assert CompileCache(str(tmp_path), 3500, "jaxlib 2").get("a") is None


@pytest.mark.parametrize(
    ("files", "most"),
    [
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "max 100000"}, None),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_thread_pools_are_sized_from_the_containers_quota(tmp_path, files, most):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert _platform.usable_cores(tmp_path) == (most or _platform.usable_cores(tmp_path / "none"))
