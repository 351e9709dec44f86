"""The programs that install.sh sets up, and the shipped files as they read them."""

import contextlib
import functools
import http.client
import json
import os
import socket
import subprocess
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
DEPLOY, TOOLS = ROOT / "deploy", ROOT / ".venv-deploy"

X = np.arange(8, dtype=np.float32).reshape(2, 4) - 4
SIGMOID = 1 / (1 + np.exp(-X))


def require_only_loopback():
    """These tests use the shipped ports, and Ray probes whatever network it has."""
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"]:
        raise RuntimeError(f"this network has {interfaces}, but must have only loopback; run `make test-deploy`")


def environment():
    folders = [TOOLS / "conda/bin", TOOLS / "debian/usr/bin", TOOLS / "debian/usr/sbin", os.environ["PATH"]]
    libraries = [*TOOLS.glob("debian/usr/lib/*-linux-gnu"), TOOLS / "debian/usr/lib"]
    return os.environ | {"PATH": ":".join(map(str, folders)), "LD_LIBRARY_PATH": ":".join(map(str, libraries))}


def run(*command, **options):
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment(), **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@contextlib.contextmanager
def running(log, *command, env=None):
    with log.open("a") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, env=environment() | (env or {}))
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@functools.cache
def compose(*files, profile="*"):
    """The project as Compose itself resolves it, from the repository's root."""
    options = [option for file in files for option in ("--file", DEPLOY / file)]
    return json.loads(run("docker-compose", *options, "--profile", profile, "config", "--format", "json", cwd=ROOT))


def request(address, path, body=None, token=None):
    """The status and the body, parsed if it is JSON. The status is None if nothing answers."""
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    with contextlib.closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        try:
            connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
            response = connection.getresponse()
            parse = json.loads if response.getheader("content-type") == "application/json" else bytes.decode
            return response.status, parse(response.read())
        except (OSError, http.client.HTTPException) as error:
            return None, str(error)


def infer(address, model, x, token):
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.ravel().tolist()}]}
    status, answer = request(address, f"/v2/models/{model}/infer", body, token)
    assert status == 200, answer
    return np.reshape(answer["outputs"][0]["data"], answer["outputs"][0]["shape"])


@contextlib.contextmanager
def triton(module, address, token):
    """Calls to a model of `x` and `y`, through `tritonclient.grpc` or `tritonclient.http`."""

    def call(model, x):
        given = module.InferInput("x", list(x.shape), "FP32").set_data_from_numpy(x)
        return client.infer(model, [given], headers={"authorization": f"Bearer {token}"}).as_numpy("y")

    with module.InferenceServerClient(address) as client:
        yield call
