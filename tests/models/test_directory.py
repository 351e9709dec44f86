import concurrent.futures
import gc
import os
import re
import shutil
import time

import numpy as np
import onnx
import psutil
import pytest
import safetensors.numpy

import offrun
from offrun_server.models.directory import Directory

from ..support import programs
from ..support.models import exported, onnx_model, store, times
from ..support.servers import Server, eventually

X = np.arange(8, dtype=np.float32).reshape(2, 4)


def factor_of(model):
    return np.asarray(model(X)[0])[0, 1]


def states(client, name):
    return {info.version: info.state for info in client.models() if info.name == name}


def reason(client, name):
    return eventually(lambda: "".join(info.reason for info in client.models() if info.name == name))


@pytest.mark.parametrize(
    "path", ["{}/1/model.onnx", "{}/7/anything", "{}/net.onnx", "{}.onnx", "{}/1/model.onnx/model.onnx"]
)
def test_a_file_that_is_dropped_in_is_served(sdk, root, name, path):
    file = root / path.format(name)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(times(2))
    if file.parent != root:
        store(file.parent, README_md="notes", config_json="{}")
        (file.parent / "._model.onnx").write_bytes(b"a Mac's leftover")
    assert factor_of(sdk.model(name)) == 2
    assert sdk.publish(name, sdk.compile(times(3))) == (8 if "7" in path else 2)
    sdk.unpublish(name, 8 if "7" in path else 2)
    assert factor_of(sdk.model(name)) == 2


@pytest.mark.parametrize("number", [1, 2])
def test_a_stray_program_beside_a_numbered_folder_is_never_version_1(sdk, root, name, number):
    store(root / name / str(number), model_onnx=times(2))
    store(root / name, original_onnx=times(99))
    assert factor_of(sdk.model(name)) == 2
    assert states(sdk, name) == {number: "ready"}
    sdk.unpublish(name, number)
    with pytest.raises(offrun.NotFound):
        sdk.model(name, 1)


def test_model_toml_sets_names_weights_and_threads(sdk, root, name):
    weights = safetensors.numpy.save({"y": X[1]})
    settings = (
        '\ufeff# As Notepad saves it\r\ninput_names = ["in"]\r\noutput_names = ["a", "b"]\r\nruntime = "pjrt"\r\n'
    )
    store(root / name, model_toml=settings)
    store(root / name / "1", model_mlir=programs.SUM_AND_PRODUCT, weights_safetensors=weights)
    store(root / name / "2", model_onnx=times(2), model_toml="threads = 1\nbatching = true")
    assert sdk.model(name, 1)({"in": X[0]})["b"].tolist() == [0, 5, 12, 21]
    assert [info.batching for info in sdk.models() if info.name == name] == [False, True]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("batchng = true", r"/model.toml: there is no key 'batchng'; did you mean 'batching'"),
        ('batching = "yes"', r"/model.toml: batching is 'yes', but .* boolean"),
        ("batching = true\n[buckets]\nbatch = [0]", "buckets.batch is 0"),
        ("max_batch_size = 16", "max_batch_size has no effect unless batching is on"),
        ("batching = true\nmax_batch_size = 64\n[buckets]\nbatch = [1, 4]", "max_batch_size is 64, but .* bucket of 4"),
        ("batching = True", r"/model.toml is not valid TOML: .*line 1"),
        ("batching = true".encode("utf-16"), "/model.toml is not UTF-8"),
        ('program = "../../secret.onnx"', r"the version's folder holds \['model.onnx'\]"),
        ('device = "cuda"', "no device 'cuda'"),
        ('runtime = "tensorrt"', "runtime 'tensorrt' is not on this server"),
    ],
)
def test_a_mistake_in_model_toml_is_named(sdk, root, name, settings, message):
    store(root / name, model_toml=settings)
    store(root / name / "1", model_onnx=times(2))
    with pytest.raises(offrun.Unavailable, match=message) as failure:
        sdk.model(name)
    assert str(root) not in str(failure.value)
    assert states(sdk, name) == {1: "failed"}


def test_a_broken_version_leaves_the_old_one_serving_until_it_is_mended(sdk, serving, root, name):
    store(root / name / "1", model_onnx=times(2))
    model = sdk.model(name)
    store(root / name / "2", model_onnx=times(3)[:40])
    assert "ONNX" in reason(sdk, name)
    assert f"model {name!r} version 2 failed to load" in serving.log
    assert (states(sdk, name), factor_of(model)) == ({1: "ready", 2: "failed"}, 2)

    store(root / name / "2", model_onnx=times(3))
    eventually(lambda: factor_of(model) == 3)
    assert states(sdk, name) == {1: "stored", 2: "ready"}
    assert factor_of(sdk.model(name, 1)) == 2
    assert states(sdk, name) == {1: "ready", 2: "ready"}

    store(root / name / "2", model_onnx=b"\0\1\2")
    assert "changed files failed to load" in reason(sdk, name)
    assert factor_of(model) == 3
    shutil.rmtree(root / name / "2")
    eventually(lambda: factor_of(model) == 2)


def weighted(location):
    """It multiplies by the one float in that file."""
    model = onnx.load_from_string(onnx_model("(float[batch, 4] x) => (float[batch, 4] y)", "y = Mul(x, k)"))
    weight = model.graph.initializer.add(name="k", data_type=1, dims=[1], data_location=onnx.TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value=location)
    return model.SerializeToString()


@pytest.mark.parametrize(("program", "location"), [("{}.onnx", "{}-weights"), ("{}/1/model.onnx", "sub/weights")])
def test_external_data_that_comes_late_or_is_replaced_is_noticed(sdk, root, name, program, location):
    program, location = root / program.format(name), location.format(name)
    data = program.parent / location
    data.parent.mkdir(parents=True, exist_ok=True)
    program.write_bytes(weighted(location))
    with pytest.raises(offrun.Unavailable, match="no such file"):
        sdk.model(name)
    for factor in (2, 3):
        data.write_bytes(np.float32(factor).tobytes())
        os.utime(data, (1, 1))
        eventually(lambda factor=factor: states(sdk, name) == {1: "ready"} and factor_of(sdk.model(name)) == factor)


def test_a_load_request_reloads_and_a_change_to_an_unread_file_does_not(sdk, serving, root, name):
    store(root / name / "1", model_onnx=times(2), README_md="notes")
    sdk.model(name)
    store(root / name / "1", README_md="more notes")
    with pytest.raises(offrun.NotFound):
        sdk.model(name, 2)  # Which reads the folder again.
    assert serving.log.count(f"{name!r} version 1 is ready") == 1
    assert serving.http(f"/v2/repository/models/{name}/load", {})[0] == 200
    assert serving.log.count(f"{name!r} version 1 is ready") == 2


def test_a_model_with_nothing_to_serve_is_listed_and_logged_with_the_reason(sdk, serving, root, name):
    reasons = {f"{name}-{folder}": f"holds ['{folder}'], but no version" for folder in ("0", "001", "v1")}
    for each in reasons:
        store(root / each / each.rpartition("-")[2], model_onnx=times(2))
    reasons |= {f"{name}-bare": "holds ['config.pbtxt'], but no version", name: "names [5], but it has [1]"}
    for each in (f"{name}-bare", name):
        store(root / each, config_pbtxt="version_policy { specific { versions: 5 } }")
    store(root / name / "1", model_onnx=times(2))
    for each, why in reasons.items():
        eventually(lambda each=each, why=why: why in reason(sdk, each))
        assert states(sdk, each)[0] == "failed" and serving.log.count(reason(sdk, each)) == 1
        with pytest.raises(offrun.NotFound, match=re.escape(why)):
            sdk.model(each)
    store(root / name / "5", model_onnx=times(5))
    eventually(lambda: states(sdk, name) == {1: "stored", 5: "ready"})


@pytest.mark.parametrize("placeholder", ["None", "-1", "*"])
def test_axes_with_one_placeholder_for_a_name_may_differ(sdk, root, name, placeholder):
    model = onnx.load_from_string(times(2, "(float[a, b] x) => (float[a, b] y)"))
    for value in (*model.graph.input, *model.graph.output):
        for axis in value.type.tensor_type.shape.dim:
            axis.dim_param = placeholder
    store(root / name / "1", model_onnx=model.SerializeToString())
    assert factor_of(sdk.model(name)) == 2


def test_a_typo_in_shared_settings_takes_down_no_version_and_is_forgotten_once_mended(sdk, root, name):
    store(root / f".{name}", model_toml="batching = true")
    for number in (1, 2, 3):
        store(root / f".{name}" / str(number), model_onnx=times(number))
    (root / f".{name}").rename(root / name)
    in_use = sdk.model(name, 2)
    store(root / name, model_toml="batchng = true")
    with pytest.raises(offrun.Unavailable, match="batchng"):
        sdk.model(name, 1)
    assert factor_of(in_use) == 2
    store(root / name, model_toml="batching = false")
    mended = [("stored", "", False), ("ready", "", False), ("ready", "", False)]
    eventually(
        lambda: [(each.state, each.reason, each.batching) for each in sdk.models() if each.name == name] == mended
    )


def test_two_programs_in_a_version_are_not_guessed_between(sdk, root, name):
    store(root / name / "1", fp32_onnx=times(2), int8_onnx=times(3))
    with pytest.raises(offrun.Unavailable, match=r"any of \['fp32.onnx', 'int8.onnx'\] could be the program"):
        sdk.model(name)
    store(root / name, model_toml='program = "int8.onnx"')
    assert factor_of(sdk.model(name)) == 3


def test_calls_stay_quick_while_another_model_compiles(sdk, root, name):
    def deep(x):
        for step in range(300):
            x = (x @ x.T @ x + step).clip(0, 1)
        return x

    sdk.publish(f"{name}-quick", sdk.compile(programs.negate([2, 4])))
    quick = sdk.model(f"{name}-quick")
    store(root / name / "1", model_jax=bytes(exported(deep, x="16, 16").serialize()))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        loading = pool.submit(sdk.model, name)
        eventually(lambda: states(sdk, name) == {1: "loading"})
        assert {factor_of(quick) for _ in range(50)} == {-1}
        assert not loading.done()


@pytest.mark.slow
def test_200_good_and_failed_loads_leave_nothing_behind(tmp_path):
    shares = onnx_model("(float[n] x) => (float[n] y)", "total = ReduceSum(x) y = Div(x, total)")
    weights = {"y": np.ones(250_000, np.float32)}
    program = onnx_model("(float[250000] x, float[250000] y) => (float[250000] z)", "z = Add(x, y)")
    with Server(tmp_path, tmp_path / "models") as server, offrun.connect(server.address) as client:

        def usage(cycles):
            for cycle in range(cycles):
                executable = client.compile(program, params={"y": weights["y"] * cycle})
                client.publish("good", executable)
                with pytest.raises(offrun.InvalidArgument, match="check_batching"):
                    client.publish("bad", client.compile(shares), batching=True)
                client.unpublish("good")
                executable.delete()
            gc.collect()
            time.sleep(4.5)  # Pools give back what has sat idle.
            processes = [psutil.Process(server.process.pid), *server.children("worker", "onnxruntime")]
            return np.array([[each.memory_info().rss, each.num_threads(), each.num_fds()] for each in processes])

        before, after = usage(10), usage(200)
    assert (after <= before + np.array([15 << 20, 4, 4])).all(), (before, after)


def test_what_an_unpublished_model_named_7_leaves_is_not_one_models_folder(tmp_path):
    store(tmp_path / "7/1", model_onnx=times(2))
    Directory(tmp_path).remove("7", 0)
    assert Directory(tmp_path).versions("7") == {}


def test_the_log_says_where_the_models_are(serving, root):
    assert f"models are in {root}\n" in serving.log
