import concurrent.futures
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest
import tritonclient.http

import offrun

from ..support.models import store, times
from ..support.servers import eventually
from .tools import ROOT, SIGMOID, X, infer, request, require_only_loopback, triton

ADDRESS, TOKEN = "127.0.0.1:8000", "a-token"


class Ray:
    def __init__(self, process, models):
        self.process, self.models = process, models

    def replicas(self):
        print(file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith("replicas "):
                return [psutil.Process(pid) for pid in json.loads(line.partition(" ")[2]) if psutil.pid_exists(pid)]
        raise AssertionError("the cluster has stopped")


@pytest.fixture(scope="module")
def ray():
    require_only_loopback()
    with tempfile.TemporaryDirectory() as name:  # pytest's own has too long a path for Ray's sockets.
        home = Path(name)
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        (home / "tokens").write_text(f"{TOKEN} call")
        models = shutil.copytree(ROOT / "examples/models", home / "models")
        env = os.environ | {
            "HOME": name,
            "RAY_TMPDIR": name,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        arguments = json.dumps({"models": str(models), "token_file": str(home / "tokens")})
        command = [sys.executable, "-m", "tests.deploy.ray_cluster", arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=ROOT, env=env, text=True, **pipes) as process:
            started = Ray(process, models)
            eventually(lambda: len(started.replicas()) == 2, 240)
            eventually(lambda: request(ADDRESS, "/v2/health/ready")[0] == 200)
            yield started
            workers = [worker for replica in started.replicas() for worker in replica.children()]
            process.communicate(timeout=120)
        eventually(lambda: not any(map(is_alive, workers)))


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_it_serves_the_directory_to_those_with_a_token(ray):
    with triton(tritonclient.http, ADDRESS, TOKEN) as call:
        np.testing.assert_allclose(call("sigmoid", X), SIGMOID, rtol=1e-5)
        store(ray.models / "triple/1", model_onnx=times(3))
        for rows in (1, 100_000) * 3:
            large = np.tile(X, (rows, 1))
            assert np.array_equal(call("triple", large), 3 * large)
    assert request(ADDRESS, "/v2/models/sigmoid")[0] == 401
    assert request(ADDRESS, "/v2/models/absent", token=TOKEN)[0] == 404


def test_calls_share_batches_larger_than_rays_own_limit(ray):
    def check(index):
        x = X[:1] + index / 64
        np.testing.assert_allclose(infer(ADDRESS, "sigmoid", x, TOKEN), 1 / (1 + np.exp(-x)), rtol=1e-5)

    def largest_batch():
        list(pool.map(check, range(256)))
        (stats,) = request(ADDRESS, "/v2/models/sigmoid/stats", token=TOKEN)[1]["model_stats"]
        return max((each["batch_size"] for each in stats["batch_stats"]), default=0)

    with concurrent.futures.ThreadPoolExecutor(64) as pool:
        eventually(lambda: largest_batch() > 5, 60)


def test_a_killed_replica_is_replaced_and_later_calls_are_right(ray):
    killed, _ = ray.replicas()
    workers = killed.children()
    assert workers
    killed.kill()
    eventually(lambda: not any(map(is_alive, [killed, *workers])))

    def check():
        np.testing.assert_allclose(infer(ADDRESS, "sigmoid", X, TOKEN), SIGMOID, rtol=1e-5)
        return [replica for replica in ray.replicas() if replica != killed]

    eventually(lambda: len(check()) == 2, 240)
    for _ in range(50):
        check()


@pytest.mark.filterwarnings("ignore::DeprecationWarning:ray")
def test_it_refuses_to_serve_with_no_word_on_tokens_or_an_unknown_limit(tmp_path):
    from offrun_server.frontends.ray_serve import Arguments, application

    with pytest.raises(offrun.InvalidArgument, match="token_file=FILE, or no_auth"):
        application(Arguments(models=tmp_path))
    with pytest.raises(offrun.InvalidArgument, match="no limit 'max_queue'"):
        application(Arguments(models=tmp_path, no_auth=True, limits={"max_queue": 1}))
