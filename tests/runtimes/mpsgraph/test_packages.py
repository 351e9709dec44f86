"""Saving and loading a `.mpsgraphpackage`."""

import os
import plistlib
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import offrun
from offrun._programs.callables import callable_files
from offrun._programs.reading import read_program
from tests.runtimes.mpsgraph.mac import ON_A_MAC, needs_stand_in, stand_in_environment
from tests.support import programs

X, Y = np.array([1, 2, 3, 4], np.float32), np.array([10, 20, 30, 50], np.float32)


def function(a, weight, scale, b, c):
    return {"total": (a * weight).sum() * scale, "mixed": a - 2 * b + 4 * c}


def assert_runs(executable):
    outputs = executable.load()(X, 0.5, Y, X * Y)
    assert (outputs["total"].shape, float(outputs["total"])) == ((), 170)
    np.testing.assert_array_equal(outputs["mixed"], X - 2 * Y + 4 * X * Y)


@pytest.fixture(scope="module")
def executable(client):
    program = jax.export.export(jax.jit(function, donate_argnums=3))(X, X, np.float32(0), X, X)
    return client.compile(program, "mpsgraph", params={"weight": Y})


@pytest.fixture(scope="module")
def saved(executable, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "my modèl.mpsgraphpackage"
    executable.save(path)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.mpsgraphpackage"


@pytest.fixture
def foreign(path):
    environment = os.environ | ({} if ON_A_MAC else stand_in_environment(path.parent, "15.0"))
    subprocess.run([sys.executable, Path(__file__).with_name("foreign_package.py"), path], env=environment, check=True)
    return path


def test_a_package_keeps_its_signature_weights_and_results(client, executable, saved, path):
    again = client.compile(saved)
    assert (again.runtime, again.inputs, again.outputs) == ("mpsgraph", executable.inputs, executable.outputs)
    assert_runs(again)
    again.save(path)
    assert_runs(client.compile(path))
    with_param = client.compile(saved, params={"b": Y}).load()
    np.testing.assert_array_equal(with_param(X, 0.5, X)["mixed"], 5 * X - 2 * Y)
    with pytest.raises(offrun.Unsupported, match="no params that must become part"):
        client.compile(saved, params={"scale": 0.5})
    with pytest.raises(offrun.Unsupported, match="run_through cannot be 'graph'"):
        client.compile(saved, options=offrun.CompileOptions(runtime_options={"run_through": "graph"}))


def test_symbolic_sizes_are_fixed_when_saving(client, path):
    executable = client.compile(programs.negate(["?"]), "mpsgraph")
    with pytest.raises(offrun.InvalidArgument, match="has fixed shapes"):
        executable.save(path)
    with pytest.raises(offrun.InvalidArgument, match=r"is int32\[4\]"):
        executable.save(path, inputs=[X.astype(np.int32)])
    executable.save(path, inputs=[(4,)])
    np.testing.assert_array_equal(client.compile(path).load()(X)[0], -X)


def test_another_tools_package_tells_its_own_signature(client, foreign):
    executable = client.compile(foreign)
    assert sorted(map(str, executable.inputs)) == ["x: float32[?, 3]", "y: float32[?, 3]"]
    assert [spec.shape for spec in executable.output_types(x=(5, 3), y=(5, 3))] == [(5, 3)]
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    loaded = executable.load()
    np.testing.assert_array_equal(loaded(x=x, y=x**2)[0], x - 2 * x**2)
    # Nothing declares that the two must agree, so MPSGraph aborts, and that must not be in the worker.
    kept = client.put(x, "mps")
    with pytest.raises(offrun.CompileError):
        loaded(x=x, y=np.ones((5, 3), np.float32))
    np.testing.assert_array_equal(kept.fetch(), x)


@needs_stand_in
def test_with_no_feed_tensors_only_a_package_from_offrun_loads(mac, client, saved, foreign):
    with mac.fault("no-feed-tensors"):
        assert_runs(client.compile(saved, options=offrun.CompileOptions(optimization_level=1)))
        with pytest.raises(offrun.Unsupported, match="does not tell this package's inputs"):
            client.compile(foreign, options=offrun.CompileOptions(optimization_level=1))


def test_append_adds_to_a_package_of_the_same_program(client, executable, path):
    executable.save(path, append=True, minimum_deployment_target="14")
    executable.save(path, append=True, deployment_platform="iOS", minimum_deployment_target="17.4")
    assert_runs(client.compile(path))
    with pytest.raises(offrun.InvalidArgument, match="holds another program"):
        client.compile(programs.negate([4]), "mpsgraph").save(path, append=True)
    assert_runs(client.compile(path))


@needs_stand_in
def test_save_options_reach_the_framework(executable, path, enum):
    def entries():
        return [(e["platform"], e["target"]) for e in plistlib.loads((path / "manifest.plist").read_bytes())["entries"]]

    macos, tvos = enum("MPSGraphDeploymentPlatformMacOS"), enum("MPSGraphDeploymentPlatformTvOS")
    executable.save(path, minimum_deployment_target="14.2")
    executable.save(path, append=True, deployment_platform="tvos", minimum_deployment_target="18")
    assert entries() == [(macos, "14.2.0"), (tvos, "18.0.0")]
    executable.save(path)
    assert entries() == [(macos, "15.0.0")]
    assert [file.name for file in path.parent.iterdir()] == [path.name]


def test_a_save_that_is_refused_says_why_and_harms_nothing(client, executable, path):
    with pytest.raises(offrun.Unsupported, match=r"needs macOS 99\.0"):
        executable.save(path, minimum_deployment_target="99")
    for target in ("13.0", "latest"):
        with pytest.raises(offrun.InvalidArgument, match=r"a version of macos from 14\.0 on"):
            executable.save(path, minimum_deployment_target=target)
    with pytest.raises(offrun.InvalidArgument, match="deployment_platform is 'android'"):
        executable.save(path, deployment_platform="android")
    with pytest.raises(offrun.InvalidArgument, match="keywords are for a path that ends in"):
        executable.save(path.with_suffix(".offrun"), append=True)
    with pytest.raises(offrun.Unsupported, match="cannot save a mpsgraphpackage"):
        client.compile(programs.negate([4]), "pjrt").save(path)
    assert not list(path.parent.iterdir())
    path.mkdir()
    (path / "thesis.txt").write_text("mine")
    with pytest.raises(offrun.InvalidArgument, match=r"is not a \.mpsgraphpackage"):
        executable.save(path)
    assert (path / "thesis.txt").read_text() == "mine"


def test_a_clients_package_is_native_code(client, guarded, saved, path):
    with pytest.raises(offrun.PermissionDenied, match="--allow-native-code"):
        guarded.compile(saved)
    with pytest.raises(offrun.PermissionDenied, match="callable 'inner' is native code"):
        options = offrun.CompileOptions(callables={"inner": client.compile(saved)})
        guarded.compile(programs.negate([4]), "mpsgraph", options=options)
    executable = guarded.compile(programs.negate([4]), "mpsgraph")
    executable.save(path)
    with pytest.raises(offrun.PermissionDenied, match="--allow-native-code"):
        executable.save(path, append=True)


def test_a_damaged_package_or_one_with_a_link_is_refused(client, saved, path):
    shutil.copytree(saved, path)
    (path / "link").symlink_to(saved / "manifest.plist")
    with pytest.raises(offrun.InvalidArgument, match="is a link"):
        client.compile(path)
    (path / "link").unlink()
    (path / "manifest.plist").write_text("half")
    with pytest.raises(offrun.CompileError):
        client.compile(path)
    (path / "offrun.json").write_text("{}")
    with pytest.raises(offrun.CompileError, match=r"offrun\.json is damaged"):
        client.compile(path)


def test_the_server_refuses_files_that_a_client_has_misnamed(client, saved, tmp_path):
    def send(files):
        source = read_program(saved)
        source.files.update(files)
        client._session.driver.run(client._compile(*source.to_request()))

    data = np.ones(3, np.uint8)
    for name in ("../escaped", str(tmp_path / "escaped")):
        with pytest.raises(offrun.InvalidArgument, match="plain relative path"):
            send({name: data})
    assert not list(tmp_path.iterdir())
    with pytest.raises(offrun.InvalidArgument, match="callable 'inner' must be a CompileRequest"):
        send(dict.fromkeys(callable_files("inner", read_program(saved).settings, data), data))


def test_a_package_in_the_model_directory_is_served(guarded_mac, guarded, saved):
    shutil.copytree(saved, guarded_mac.models / "dropped.mpsgraphpackage")
    try:
        assert_runs(SimpleNamespace(load=lambda: guarded.model("dropped")))
    finally:
        shutil.rmtree(guarded_mac.models)
