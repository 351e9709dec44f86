"""The kserve client, which clashes with tritonclient, and perf_analyzer. Each is installed apart."""

import csv
import json
import os
import platform
import shutil
import subprocess
import sys
import zipfile

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

KSERVE = """
import asyncio, json, sys
import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.grpc import grpc_predict_v2_pb2 as pb

def request(binary):
    inputs = [InferInput(name, [1, 4], "FP32") for name in "xy"]
    for each in inputs:
        each.set_data_from_numpy(np.array([[1, 2, 3, 4]], np.float32), binary_data=binary)
    return InferRequest("math", inputs, "7", parameters={"binary_data_output": binary})

async def main(address, url):
    rpc, rest = InferenceGRPCClient(address), InferenceRESTClient(RESTConfig(protocol="v2"))
    probes = [await rpc.is_server_live(), await rpc.is_server_ready(), await rpc.is_model_ready("math")]
    probes += [await rest.is_server_live(url), await rest.is_server_ready(url), await rest.is_model_ready(url, "math")]
    answers = []
    for binary in (False, True):
        for response in (await rpc.infer(request(binary)), await rest.infer(url, request(binary), "math")):
            answers.append([response.id, response.get_output_by_name("other").as_numpy().tolist()])
    await rpc._client_stub.RepositoryModelUnload(pb.RepositoryModelUnloadRequest(model_name="spare"))
    unloaded = [await rpc.is_model_ready("spare"), await rest.is_model_ready(url, "spare")]
    loaded = await rpc._client_stub.RepositoryModelLoad(pb.RepositoryModelLoadRequest(model_name="spare"))
    print(json.dumps([probes, answers, unloaded, loaded.isLoaded and await rpc.is_model_ready("spare")]))

asyncio.run(main(*sys.argv[1:]))
"""


def installed(request, name, install):
    """A folder that `install` fills once, and pytest's cache then keeps."""
    folder = request.config.cache.mkdir(name)
    if not (folder / "complete").exists():
        install(folder)
        (folder / "complete").touch()
    return folder


def test_the_kserve_client(request, served):
    def install(folder):
        # It does not run on offrun's own Python.
        subprocess.run([os.environ.get("PEER_PYTHON", "python3.11"), "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", "kserve==0.21.0"], check=True)

    python = installed(request, "kserve", install) / "bin/python"
    printed = subprocess.check_output([python, "-c", KSERVE, served.address, f"http://{served.http_address}"])
    assert json.loads(printed) == [[True] * 6, [["7", [[1, 4, 9, 16]]]] * 4, [False, False], True]


@pytest.fixture(scope="module")
def perf_analyzer(request):
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("micromamba"):
        pytest.skip("needs x86-64 Linux, and micromamba to get glibc 2.39")

    def install(folder):
        download = "download --quiet --no-deps --only-binary :all: --platform manylinux_2_38_x86_64"
        subprocess.run(
            [sys.executable, "-m", "pip", *download.split(), "perf-analyzer==2.60.0"], cwd=folder, check=True
        )
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            wheel.extractall(folder)
        create = "micromamba create -q -y -c conda-forge sysroot_linux-64=2.39 libstdcxx libgcc -p"
        subprocess.run([*create.split(), folder / "system"], check=True)

    folder = installed(request, "perf_analyzer", install)
    glibc = folder / "system/x86_64-conda-linux-gnu/sysroot/lib64"
    loader = [glibc / "ld-linux-x86-64.so.2", "--library-path", f"{glibc}:{folder / 'system/lib'}"]
    return [*loader, folder / "perf_analyzer/bin/perf_analyzer"]


@pytest.mark.parametrize(
    "options", ["-i grpc", "-i grpc --async", "-i grpc --async --streaming", "-i http", "-i http --async"]
)
def test_perf_analyzer_measures_a_model_and_reads_its_statistics(perf_analyzer, served, tmp_path, options):
    address = served.address if "grpc" in options else served.http_address
    load = "-m math -b 2 --concurrency-range 4 --measurement-interval 300 --stability-percentage 999"
    command = [*perf_analyzer, *options.split(), *load.split(), "-u", address, "-f", tmp_path / "report.csv"]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    [row] = csv.DictReader((tmp_path / "report.csv").read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0
    assert float(row["Server Compute Infer"]) > 0
