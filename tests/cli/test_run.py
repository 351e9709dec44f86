import subprocess

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from offrun._programs.weights import read_tensors
from tests.support import programs
from tests.support.servers import OFFRUN

X = np.array([1, 2, 3, 4], np.float32)
PRINTED = "sum: float32[4]\n[11., 22., 33., 44.]\nproduct: float32[4]\n[ 10.,  40.,  90., 160.]\n"


@pytest.fixture
def offrun_run(tmp_path, server):
    (tmp_path / "program.mlir").write_text(programs.SUM_AND_PRODUCT)
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "lr=0.1.npy", (X * 10).astype(">f4"))

    def run(*arguments, program="program.mlir", where=("--server", server.address)):
        finished = subprocess.run(
            [*OFFRUN, "run", program, *arguments, *where], cwd=tmp_path, capture_output=True, text=True
        )
        return finished.returncode, finished.stdout, finished.stderr

    return run


def test_it_needs_no_server(offrun_run):
    assert offrun_run("x.npy", "lr=0.1.npy", where=()) == (0, PRINTED, "")


def test_inputs_come_by_position_or_by_name_from_any_kind_of_file(offrun_run, tmp_path):
    np.savez(tmp_path / "named.npz", y=X * 10, x=X)
    np.savez_compressed(tmp_path / "unnamed.npz", X, X * 10)
    save_file({"x": X}, tmp_path / "x.safetensors")
    for arguments in (
        ["named.npz"],
        ["unnamed.npz"],
        ["lr=0.1.npy", "x=x.npy"],
        ["--params", "x.safetensors", "lr=0.1.npy"],
    ):
        assert offrun_run(*arguments) == (0, PRINTED, "")


def test_outputs_are_saved_whole_or_not_at_all(offrun_run, tmp_path):
    assert offrun_run("x.npy", "x.npy", "-o", "out.npz")[0] == 0
    assert {name: array.tolist() for name, array in np.load(tmp_path / "out.npz").items()} == {
        "sum": [2, 4, 6, 8],
        "product": [1, 4, 9, 16],
    }
    narrow = {"input_0": X.astype(ml_dtypes.bfloat16), "input_1": np.array(2, ml_dtypes.float8_e4m3fn)}
    save_file(narrow, tmp_path / "narrow.safetensors")
    (tmp_path / "narrow.mlir").write_text(programs.identity("tensor<4xbf16>", "tensor<f8E4M3FN>"))
    assert offrun_run("narrow.safetensors", "-o", "out.safetensors", program="narrow.mlir")[0] == 0
    saved = read_tensors(tmp_path / "out.safetensors").values()
    assert [(each.dtype, each.tolist()) for each in saved] == [(each.dtype, each.tolist()) for each in narrow.values()]
    assert "try .safetensors" in offrun_run("narrow.safetensors", "-o", "out.npz", program="narrow.mlir")[2]
    assert "sum" in np.load(tmp_path / "out.npz")


def test_a_mistake_is_one_line_and_a_failing_status(offrun_run, tmp_path):
    np.save(tmp_path / "double.npy", X.astype(np.float64))
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    (tmp_path / "short.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    for arguments, message in (
        (["x.npy"], "still needed: 1: ['y: float32[4]']"),
        (["x.npy", "double.npy"], "input 'y' is float64[4], but the program takes float32[4]"),
        (["x.npy", "absent.npy"], "cannot read absent.npy"),
        (["x.npy", "objects.npy"], "objects.npy is not a valid .npy file"),
        (["x.npy", "short.npy"], "short.npy is not a valid .npy file"),
        (["x.npy", "x.npy", "-o", "out.npy"], "there are 2 outputs"),
    ):
        status, _, error = offrun_run(*arguments)
        assert (status, error.count("\n")) == (1, 1)
        assert message in error
