"""Artifacts built by TVM 0.8 and 0.16, against what those versions' own executors returned."""

import platform
import tarfile

import numpy as np
import pytest

import offrun

from .builders import require_compiler

_BOTH = ["argsort", "boolin", "conv", "conv-c", "half", "ints", "mlp", "mlp-c", "multi"]
MODELS = [f"tvm{version}/{name}" for version in ("0.8", "0.16") for name in _BOTH] + ["tvm0.16/mlp-linked"]
# The C target's models come with no archive.
CASES = [
    (model, form)
    for model in MODELS
    for form in ("factory.so", "factory.tar", "three parts", "load_params", "compile params")
    if not (form == "factory.tar" and model.endswith("-c"))
]

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the artifacts are x86-64 code")


@pytest.fixture(scope="module")
def artifacts(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("artifacts")
    with tarfile.open(shared_data / "tvm-graphs.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "tvm-graphs"


def load(client, folder, form):
    library, graph, params = folder / "lib.so", folder / "graph.json", folder / "model.params"
    if form == "factory.tar":
        require_compiler()
    if form.startswith("factory"):
        return client.compile(folder / form).load()
    if form == "three parts":
        return client.compile(offrun.TvmGraph(library, graph, params)).load()
    if form == "compile params":
        return client.compile(offrun.TvmGraph(library, graph), params=params).load()
    loaded = client.compile(offrun.TvmGraph(library, graph)).load()
    loaded.load_params(params)
    return loaded


def exactly(tensors):
    return [(array.dtype, array.shape, array.tobytes()) for array in map(np.asarray, tensors)]


def test_every_recorded_artifact_is_a_case(artifacts):
    assert sorted(str(path.relative_to(artifacts)) for path in artifacts.glob("*/*")) == sorted(MODELS)
    archives = {str(path.parent.relative_to(artifacts)) for path in artifacts.glob("*/*/factory.tar")}
    assert archives == {model for model, form in CASES if form == "factory.tar"}


@pytest.mark.parametrize(("model", "form"), CASES)
def test_outputs_are_bit_exact(native, artifacts, model, form):
    with np.load(artifacts / model / "io.npz") as recorded:
        inputs = {name.removeprefix("in_"): recorded[name] for name in recorded if name.startswith("in_")}
        expected = exactly(recorded[f"out_{index}"] for index in range(len(recorded) - len(inputs)))
    loaded = load(native, artifacts / model, form)
    assert [spec.name for spec in loaded.outputs] == [f"output_{index}" for index in range(len(expected))]
    assert exactly(loaded(inputs)) == expected

    for name, array in inputs.items():
        loaded.set_input(name, array)
    loaded.execute()
    assert exactly(loaded.fetch_output(index) for index in range(len(expected))) == expected


def test_a_kernel_s_own_check_reaches_the_caller(native, artifacts, tmp_path):
    folder = artifacts / "tvm0.8/argsort"
    (tmp_path / "other.json").write_text((folder / "graph.json").read_text().replace("float32", "float64"))
    loaded = native.compile(offrun.TvmGraph(folder / "lib.so", tmp_path / "other.json")).load()
    with pytest.raises(offrun.Error, match=r"'tvmgen_default_fused_argsort' failed.*expected to be float32"):
        loaded(np.zeros((2, 8)))


def test_a_missing_function_is_found_in_an_llvm_library(native, artifacts):
    library = (artifacts / "tvm0.16/argsort/factory.so").read_bytes()
    with pytest.raises(offrun.Unsupported, match=r"it calls 'my\.own\.extern\.function00'"):
        native.compile(library.replace(b"tvm.contrib.sort.argsort", b"my.own.extern.function00"))
