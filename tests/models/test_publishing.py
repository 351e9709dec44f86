import asyncio
import concurrent.futures
import os
import signal
import stat
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import offrun

from ..support import programs
from ..support.models import onnx_model, times
from ..support.servers import Server, eventually, got

X = np.arange(8, dtype=np.float32).reshape(2, 4)


def factor_of(model):
    return np.asarray(model(X)[0])[0, 1]


async def test_a_published_model_is_called_like_a_loaded_executable(client, name):
    assert await got(client.publish(name, await got(client.compile(programs.SUM_AND_PRODUCT)))) == 1
    model = await got(client.model(name))
    assert [spec.name for spec in (*model.inputs, *model.outputs)] == ["x", "y", "sum", "product"]
    assert (await got(model(X[0], y=X[1])))["sum"].tolist() == [4, 6, 8, 10]
    only = await got(model.with_options(outputs="product")({"y": [1, 1, 1, 2], "x": await got(client.put(X[1]))}))
    assert (only.names, only[0].tolist()) == (("product",), [4, 5, 6, 14])
    with pytest.raises(offrun.InvalidArgument, match=r"'x' is float64\[4\], but the program takes float32\[4\]"):
        await got(model(np.zeros(4), X[1]))
    await got(client.unpublish(name))
    with pytest.raises(offrun.NotFound, match=name):
        await got(model(X[0], X[1]))


def test_a_model_follows_the_newest_version_and_unpublish_rolls_back(sdk, name):
    assert [sdk.publish(name, sdk.compile(times(factor))) for factor in (2, 3)] == [1, 2]
    newest, first = sdk.model(name), sdk.model(name, 1)
    assert (factor_of(newest), factor_of(first), newest.version) == (3, 2, 2)
    sdk.unpublish(name, 2)
    assert (factor_of(newest), newest.version) == (2, 1)
    with pytest.raises(offrun.NotFound, match=r"no version 2; it has \[1\]"):
        sdk.model(name, 2)
    # Or a caller who asks for version 2 would get another program.
    assert sdk.publish(name, sdk.compile(times(5))) == 3
    assert (factor_of(newest), factor_of(first)) == (5, 2)


def test_a_model_takes_on_the_signature_of_a_new_version(sdk, name):
    sdk.publish(name, sdk.compile(times(2)))
    model = sdk.model(name)
    assert factor_of(model) == 2
    sdk.publish(name, sdk.compile(onnx_model("(int64[n] ids) => (int64[n] negated)", "negated = Neg(ids)")))
    assert model(ids=[1, 2])["negated"].tolist() == [-1, -2]
    with pytest.raises(offrun.InvalidArgument, match="'ids' is float32"):
        model(X)


def test_the_default_max_batch_size_gives_way_to_buckets(sdk, name):
    sdk.publish(name, sdk.compile(times(2)), batching=True, buckets={"batch": [64]})
    assert sdk.model(name)(np.ones((40, 4), np.float32))[0].shape == (40, 4)


def test_weights_and_names_given_to_compile_are_published(sdk, name):
    executable = sdk.compile(programs.SUM_AND_PRODUCT, params={"y": X[1]}, input_names=["in"], output_names=["a", "b"])
    sdk.publish(name, executable)
    assert sdk.model(name)({"in": X[0]})["b"].tolist() == [0, 5, 12, 21]


def test_no_call_fails_or_goes_back_while_versions_replace_each_other(sdk, name):
    executables = [sdk.compile(times(factor)) for factor in range(1, 7)]
    sdk.publish(name, executables[0], batching=True)
    model, done = sdk.model(name), threading.Event()

    def call():
        seen = []
        while not done.is_set():
            seen.append(factor_of(model))
        return [*seen, factor_of(model)]

    with concurrent.futures.ThreadPoolExecutor() as pool:
        callers = [pool.submit(call) for _ in range(4)]
        for executable in executables[1:]:
            sdk.publish(name, executable, batching=True)
        done.set()
    for caller in callers:
        assert caller.result() == sorted(caller.result())
        assert caller.result()[-1] == 6


def test_a_call_on_the_old_version_finishes(sdk, name):
    sdk.publish(name, sdk.compile(programs.SPIN))
    model = sdk.model(name)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        slow = pool.submit(model, 60_000_000)
        time.sleep(0.05)
        sdk.unpublish(name)
        assert not slow.done()
        assert slow.result()[0].item() == 60_000_000


def test_others_go_on_beside_an_endless_call(tmp_path):
    with Server(tmp_path, tmp_path / "models") as server, offrun.connect(server.address) as client:
        client.publish("spin", client.compile(programs.SPIN))
        model = client.model("spin")
        with pytest.raises(offrun.DeadlineExceeded):
            model.with_options(timeout=0.1)(programs.FOR_EVER)
        assert model.with_options(timeout=30)(5)[0].item() == 5


async def test_a_cancelled_endless_call_ends_although_no_other_call_comes(tmp_path):
    with Server(tmp_path) as server:
        async with offrun.aio.connect(server.address, keep_for=600) as client:
            await client.publish("spin", await client.compile(programs.SPIN))
            call = asyncio.create_task((await client.model("spin"))(programs.FOR_EVER))
            await asyncio.sleep(0.2)
            call.cancel()
            await asyncio.to_thread(eventually, lambda: "which has an abandoned run" in server.log, 15)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": "cuda:7"}, offrun.Unsupported, "no device 'cuda:7'"),
        ({"instances": 0}, offrun.InvalidArgument, "instances is 0"),
        ({"max_batch_size": "8"}, offrun.InvalidArgument, "max_batch_size='8'"),
        ({"buckets": {"batch": [4]}}, offrun.InvalidArgument, "unless batching is on"),
        ({"max_batch_size": 2}, offrun.InvalidArgument, "max_batch_size has no effect unless batching is on"),
        ({"batching": True, "max_batch_size": 4, "buckets": {"batch": [1, 8]}}, offrun.InvalidArgument, "bucket of 8"),
        ({"batching": True, "buckets": {"tokns": [4]}}, offrun.InvalidArgument, "dimension 'tokns'"),
        ({"batching": True, "buckets": {"batch": 4}}, offrun.InvalidArgument, "buckets="),
        ({"batching": True, "pad": {"z": 1}}, offrun.InvalidArgument, "input 'z'"),
        ({"batching": True, "pad": {"x": 1e60}}, offrun.InvalidArgument, "does not fit float32"),
    ],
)
def test_a_refused_version_leaves_the_old_one_and_no_files(sdk, root, name, options, error, message):
    sdk.publish(name, sdk.compile(times(2)))
    with pytest.raises(error, match=message):
        sdk.publish(name, sdk.compile(times(3)), **options)
    assert factor_of(sdk.model(name)) == 2
    assert os.listdir(root / name) == ["1"]


@pytest.mark.parametrize("bad", ["", "..", "../out", "/tmp/out", "a/b", "a\\b", ".hidden", "a\0", "a\n", "x" * 300, 7])
def test_a_name_cannot_be_a_path(sdk, bad):
    with pytest.raises(offrun.InvalidArgument, match=r"name|must be a string"):
        sdk.publish(bad, sdk.compile(times(2)))
    with pytest.raises(offrun.InvalidArgument):
        sdk.unpublish(bad)


def test_a_name_cannot_be_a_link_out_of_the_directory(sdk, root, name, tmp_path):
    (tmp_path / "1").mkdir()
    (root / name).symlink_to(tmp_path)
    for attempt in (lambda: sdk.publish(name, sdk.compile(times(2))), lambda: sdk.unpublish(name)):
        with pytest.raises(offrun.PermissionDenied, match="symbolic link"):
            attempt()
    assert os.listdir(tmp_path) == ["1"]
    (root / name).unlink()


def test_a_link_to_a_model_serves_it_but_cannot_change_it(sdk, root, name):
    executable, alias = sdk.compile(times(2)), f"{name}-alias"
    sdk.publish(name, executable)
    (root / alias).symlink_to(name)
    for attempt in (
        lambda: sdk.unpublish(alias),
        lambda: sdk.unpublish(alias, 1),
        lambda: sdk.publish(alias, executable),
    ):
        with pytest.raises(offrun.InvalidArgument, match=f"symbolic link to '{name}'"):
            attempt()
    assert (os.listdir(root / name), factor_of(sdk.model(alias))) == (["1"], 2)


def test_a_name_is_text_and_its_files_are_private(sdk, root):
    name = 'rankér {v2} "100%"'
    sdk.publish(name, sdk.compile(times(2)))
    assert factor_of(sdk.model(name)) == 2
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [root / name, *(root / name).rglob("*")]}
    assert modes == {name: 0o700, "1": 0o700, "model.offrun": 0o600, "model.toml": 0o600}


def test_a_restart_compiles_nothing_and_the_same_model_object_works(tmp_path):
    with Server(tmp_path, tmp_path / "models") as server:
        client = offrun.connect(server.address, wait=30)
        client.publish("negate", client.compile(programs.negate([8, 4])), batching=True)
        model = client.model("negate")
        assert factor_of(model) == -1
    with Server(tmp_path, tmp_path / "models", port=server.port), client:
        assert factor_of(model) == -1
        assert [(info.state, info.batching) for info in client.models()] == [("ready", True)]
        assert (client.info().compiles, client.info().cache_hits) == (0, 1)


def test_two_servers_that_publish_at_once_lose_nothing(sdk, root, name, tmp_path):
    with Server(tmp_path, root) as other_server, offrun.connect(other_server.address) as other:
        jobs = [(client, client.compile(times(factor))) for factor, client in enumerate([sdk, other] * 4)]
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            numbers = list(pool.map(lambda job: job[0].publish(name, job[1]), jobs))
        assert sorted(numbers) == list(range(1, 9))
        for client in (sdk, other):
            assert [factor_of(client.model(name, number)) for number in numbers] == list(range(8))
            eventually(lambda client=client: client.model(name).version == 8)


def test_a_crash_of_the_clients_worker_does_not_reach_a_model(tmp_path):
    with Server(tmp_path, tmp_path / "models") as server, offrun.connect(server.address) as client:
        executable = client.compile(times(2))
        executable.load()
        (theirs,) = server.children("worker", "onnxruntime")
        client.publish("double", executable)
        (own,) = set(server.children("worker", "onnxruntime")) - {theirs}
        model = client.model("double")
        theirs.kill()
        assert {factor_of(model) for _ in range(200)} == {2}

        own.kill()
        eventually(lambda: client.models()[0].state == "loading")
        eventually(lambda: client.models()[0].state == "ready")  # With no call to prompt it.
        assert factor_of(model) == 2


def large_model(factor):
    return {
        "program": programs.SUM_AND_PRODUCT.replace("4xf32", "4000000xf32"),
        "params": {"y": np.full(4_000_000, factor, np.float32)},
    }


def test_a_full_disk_leaves_the_old_version(tmp_path):
    models = tmp_path / "models"
    models.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", models], capture_output=True).returncode:
        pytest.skip("a small file system needs the right to mount")
    try:
        with Server(tmp_path, models) as server, offrun.connect(server.address) as client:
            client.publish("m", client.compile(times(2)))
            with pytest.raises(offrun.ResourceExhausted, match="model directory: No space left") as refusal:
                client.publish("m", client.compile(**large_model(3)))
            assert str(tmp_path) not in str(refusal.value)
            assert (os.listdir(models / "m"), factor_of(client.model("m"))) == (["1"], 2)

            subprocess.run(["mount", "-o", "remount,ro", models], check=True)
            with pytest.raises(offrun.PermissionDenied, match="Read-only"):
                client.publish("m", client.compile(times(3)))
            assert factor_of(client.model("m")) == 2
    finally:
        subprocess.run(["umount", models], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="the kill is timed by files that appear")
@pytest.mark.parametrize("moment", ["m/.staging-*/model.offrun", "m/2"])
def test_a_kill_in_the_middle_of_publish_leaves_one_version_whole(tmp_path, moment):
    models = tmp_path / "models"
    with Server(tmp_path, models) as server, offrun.connect(server.address, wait=0) as client:
        client.publish("m", client.compile(times(2)))
        executable = client.compile(**large_model(3))
        with concurrent.futures.ThreadPoolExecutor() as pool:
            publishing = pool.submit(client.publish, "m", executable)
            while not publishing.done() and not any(models.glob(moment)):
                pass
            server.process.send_signal(signal.SIGKILL)
    with Server(tmp_path, models) as server, offrun.connect(server.address) as client:
        model = client.model("m")
        assert "failed" not in {info.state for info in client.models()}
        if model.version == 1:
            assert moment != "m/2" and factor_of(model) == 2
        else:
            assert np.all(np.asarray(model(np.ones(4_000_000, np.float32))["product"]) == 3)
