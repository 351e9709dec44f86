import json
import os
import pty
import subprocess

import numpy as np
import pytest

from ..support import programs
from ..support.models import LOOKUP, onnx_model, store, times
from ..support.servers import OFFRUN, Server


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    store(folder / "models/broken/1", model_onnx=times(2), model_toml="batchng = true")
    with Server(folder, folder / "models") as started:
        yield started


@pytest.fixture
def offrun_command(own_server, tmp_path):
    store(tmp_path, double_onnx=times(2, "(float[batch, n] x) => (float[batch, n] y)"), lookup_onnx=LOOKUP)

    def run(*arguments, **options):
        environment = os.environ | {"OFFRUN_SERVER": own_server.address, "TERM": "xterm"}
        options = options or {"stderr": subprocess.PIPE}
        done = subprocess.run([*OFFRUN, *arguments], cwd=tmp_path, env=environment, stdout=-1, text=True, **options)
        return done.returncode, done.stdout, done.stderr

    return run


def test_publish_ls_bench_and_unpublish(offrun_command):
    published = offrun_command("publish", "double", "double.onnx", "--batching", "--bucket", "n=4,8", "--pad", "x=-1")
    assert published == (0, "double version 1 is serving\n", "")
    _, broken, double = offrun_command("ls")[1].splitlines()
    assert broken.split()[:3] == ["broken", "1", "failed"] and "no key 'batchng'" in broken
    assert " ".join(double.split()) == (
        "double 1 ready onnxruntime cpu on (x: float32[batch, n]) -> (y: float32[batch, n])"
    )
    (listed,) = json.loads(offrun_command("ls", "double", "--json")[1])
    assert listed["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["batch", "n"]}]

    status, table, _ = offrun_command("bench", "double", "--size", "n=6", "--seconds", "0.05", "--in-flight", "1,4")
    assert status == 0 and "x: float32[1, 6]" in table
    assert [line.split()[0] for line in table.splitlines()[2:]] == ["1", "4"]
    assert "its last bucket is 8" in offrun_command("bench", "double", "--size", "n=9")[2]

    assert offrun_command("unpublish", "double") == (0, "", "")
    assert offrun_command("ls", "double") == (1, "", "offrun: NotFound: there is no model 'double'\n")


def test_bench_takes_a_program_and_input_files(offrun_command, tmp_path):
    np.save(tmp_path / "index.npy", np.array([1, 2]))
    (row,) = json.loads(
        offrun_command("bench", "lookup.onnx", "index.npy", "--seconds=0.05", "--in-flight=2", "--json")[1]
    )
    assert row["in_flight"] == 2 and row["calls_per_second"] > 0 and 0 < row["p50_ms"] <= row["p99_ms"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["publish", "m"], "Missing argument"),
        (["publish", "m", "absent.onnx"], "cannot read absent.onnx"),
        (["publish", "m", "double.onnx", "--bucket", "n=a"], "must be like tokens=32,64"),
        (["publish", "../m", "double.onnx"], "cannot be a model's name"),
        (["bench", "absent"], "there is no model 'absent'"),
        (["bench", "double.onnx", "--in-flight", "0"], "--in-flight is '0'"),
        (["bench", "double.onnx", "--size", "rows=2"], "['batch', 'n']"),
        (["bench", "double.onnx", "--size", f"n={10**15}"], f"cannot make up 'x' with the shape [1, {10**15}]"),
        (["bench", "lookup.onnx", "index.npy", "--size", "batch=2"], "--size is for made-up inputs"),
        (["bench", "double.onnx", "x=~nobody-at-all/x.npy"], "cannot read ~nobody-at-all/x.npy"),
        (["publish", "m", "double.onnx", "--bucket", "n=4", "--bucket", "n=8"], "--bucket gives 'n' twice"),
        (["doctor", "absent"], "there is no directory absent"),
        (["ls", "--jsn"], "No such option"),
    ],
)
def test_a_mistake_gives_one_line(offrun_command, arguments, message):
    status, printed, complaint = offrun_command(*arguments)
    assert status and not printed
    assert message in complaint and complaint.count("\n") == 1


def test_doctor_knows_one_models_folder_from_a_directory_of_them(offrun_command, tmp_path):
    store(tmp_path / "ranker/1", model_onnx=times(2))
    status, _, complaint = offrun_command("doctor", "ranker")
    assert status == 1 and "ranker is one model's folder" in complaint


def test_serve_refuses_one_models_folder(offrun_command, tmp_path):
    store(tmp_path / "ranker/1", model_onnx=times(2))
    status, _, complaint = offrun_command("serve", "ranker", "--port=0", "--http-port=0", stderr=-1, timeout=30)
    assert status == 1 and "ranker is one model's folder" in complaint and complaint.count("\n") == 1


def test_a_terminal_shows_progress(offrun_command):
    ours, theirs = pty.openpty()
    assert offrun_command("publish", "lookup", "lookup.onnx", stderr=theirs)[:2] == (0, "lookup version 1 is serving\n")
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        assert b"Compiling" in terminal.read(4096)
    offrun_command("unpublish", "lookup")


def test_doctor_checks_each_runtime_and_each_model(offrun_command, tmp_path):
    store(tmp_path / "models/good/1", model_mlir=programs.SUM_AND_PRODUCT)
    store(tmp_path / "models/good/2", model_onnx=times(2))
    store(tmp_path / "models/text/1", model_onnx=onnx_model("(string[1] x) => (string[1] y)", "y = Identity(x)"))
    status, printed, complaint = offrun_command("doctor", "models", "--json")
    report = json.loads(printed)
    working = {each["runtime"] for each in report["runtimes"] if "matches NumPy" in each["detail"]}
    assert working >= {"pjrt", "onnxruntime", "tvm"}
    assert [(each["name"], each["state"]) for each in report["models"]] == [("good", "ready")] * 2 + [
        ("text", "failed")
    ]
    assert "string" in report["models"][2]["reason"]
    assert status == 1 and complaint.splitlines()[-1].startswith("offrun: Error: 1 of ")
