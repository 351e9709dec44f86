"""What goes wrong with one model stays with that model, and leaves nothing behind."""

import asyncio
import os
import shutil

import numpy as np
import onnx
import pytest

import offrun
from offrun._programs.source import Source
from offrun._wire.regions import Region, Segment
from offrun.v1 import execution_pb2 as pb
from offrun_server.engine.compiling import Compiling
from offrun_server.engine.roles import Role

from ..support import programs
from ..support.embedded import in_process, until
from ..support.models import exported, onnx_model, store, times

X = np.ones((1, 4), np.float32)
ENDLESS = programs.SPIN.replace("compare LT", "compare GE")  # On the zeros that warm it.
ALL_VERSIONS = "version_policy { all {} }"


async def test_no_kind_of_bad_model_keeps_the_server_from_being_ready(tmp_path):
    store(tmp_path / "nested/1", model_onnx=times(2), model_toml="pad = " + "[" * 5000)
    store(tmp_path / "digits/1", model_onnx=times(2), model_toml="instances = " + "1" * 5000)
    store(tmp_path / "long/1", model_onnx=times(2), model_toml=f'program = "{"x" * 300}"')
    store(tmp_path / "latin/1", **{os.fsdecode(b"caf\xe9_onnx"): times(2)[:40]})
    for name in ("loop", "other.onnx"):
        (tmp_path / name).symlink_to(name)
    async with in_process(tmp_path) as (_, models):
        await until(lambda: models.ready)
        described = models.describe_all()
        assert {info.name for info in described if info.state == "failed"} >= {"nested", "digits", "long", "latin"}
        with pytest.raises(offrun.Error, match="symbolic links") as failure:
            await models.version("loop")
    assert str(tmp_path) not in f"{described} {failure.value}"


def test_a_version_that_fails_does_not_take_the_older_ones_of_its_policy_with_it(sdk, root, name):
    store(root / f".{name}", config_pbtxt=ALL_VERSIONS)
    for number, content in enumerate([times(1), times(2)[:40], times(3)], 1):
        store(root / f".{name}" / str(number), model_onnx=content)
    (root / f".{name}").rename(root / name)
    sdk.model(name)
    with pytest.raises(offrun.Unavailable, match="version 2 failed to load"):
        sdk.model(name, 2)
    assert sdk.model(name, 1)(X)[0].tolist() == X.tolist()


async def test_a_model_that_is_unloaded_while_it_loads_stays_unloaded(tmp_path):
    for number in "12":
        store(tmp_path / "model" / number, model_onnx=times(int(number)))
    async with in_process(tmp_path) as (_, models):
        await until(lambda: models.ready)
        older = asyncio.create_task(models.version("model", 1))
        while models.describe_all()[0].state != "loading":
            await asyncio.sleep(0)
        models.unload("model")
        with pytest.raises(offrun.Unavailable, match="was unloaded"):
            await older
        assert not list(models.loaded())


async def test_calls_that_wait_for_a_load_count_against_the_queue(tmp_path):
    store(tmp_path / "model/1", model_onnx=times(2))
    async with in_process(tmp_path, max_queued_calls=3) as (engine, _):
        lease = engine.leases.open(Role.CALL)
        calls = [engine.ask(lease, pb.Request(infer={"model": "model"}, timeout=0.05)) for _ in range(5)]
        errors = await asyncio.gather(*calls, return_exceptions=True)
    assert list(map(type, errors)) == [offrun.DeadlineExceeded] * 3 + [offrun.ResourceExhausted] * 2


async def test_a_publish_that_nobody_waits_for_is_given_up(tmp_path):
    async with in_process(tmp_path) as (engine, models):
        lease = engine.leases.open(Role.PUBLISH)
        await engine.ask(lease, pb.Request(compile={"program": {"text": ENDLESS}, "executable": 1}))
        with pytest.raises(offrun.DeadlineExceeded):
            await engine.ask(lease, pb.Request(publish={"name": "spin", "executable": 1}, timeout=0.1))
        await until(lambda: not os.listdir(tmp_path) and not models.engine.leases)


def test_made_up_rows_are_held_to_the_limits(sdk, name):
    huge = onnx_model("(float[n, 100000000000] x) => (float[n, 100000000000] y)", "y = Neg(x)")
    for batching in (False, True):
        with pytest.raises(offrun.ResourceExhausted, match="--max-request-bytes"):
            sdk.publish(name, sdk.compile(huge), batching=batching)


def test_threads_on_pjrt_fails_the_load_and_says_why(sdk, root, name):
    program = bytes(exported(lambda x: -x, x="batch, 4").serialize())
    store(root / name / "1", model_toml="threads = 2", model_jax=program)
    with pytest.raises(offrun.Unavailable, match="XLA has one pool"):
        sdk.model(name)


def test_missing_external_data_is_reported_without_the_servers_paths(sdk, root, name):
    model = onnx.load_from_string(times(2))
    weight = model.graph.initializer.add(name="w", data_type=1, dims=[1], data_location=onnx.TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value="weights.data")
    store(root / name / "1", model_onnx=model.SerializeToString())
    with pytest.raises(offrun.Unavailable, match="no such file") as failure:
        sdk.model(name)
    assert str(root) not in str(failure.value)


def test_a_name_cannot_make_its_folder_pass_for_native_code(sdk, name):
    with pytest.raises(offrun.InvalidArgument, match="cannot be a model's name"):
        sdk.publish(f"{name}.mpsgraphpackage", sdk.compile(times(2)))


async def test_a_programs_format_is_that_of_the_bytes_that_are_kept(tmp_path, monkeypatch):
    """Published, a program is trusted, and its format is found again from those bytes."""
    text = programs.negate([4]).encode()
    region, copy = Region(Segment.create(len(text)), len(text)), Compiling._copy
    region.memory.data[:] = text

    def change_and_copy(self, attachment):  # As a client on the same host can.
        region.memory.data[:18] = b"\x7fELF\2\1\1" + bytes(9) + b"\3\0"
        return copy(self, attachment)

    monkeypatch.setattr(Compiling, "_copy", change_and_copy)
    request = pb.Request(compile=Source.of_bytes(text).to_request()[0])
    async with in_process(tmp_path) as (engine, _):
        with pytest.raises(offrun.PermissionDenied, match="native code"):
            await engine.ask(engine.leases.open(Role.RUN), request, region)


async def test_an_endless_load_holds_up_no_scan_and_ends_with_its_version(tmp_path, monkeypatch):
    monkeypatch.setattr("offrun_server.models.models._SCAN_SECONDS", 0.01)
    store(tmp_path / "spin/1", model_mlir=ENDLESS)
    async with in_process(tmp_path) as (_, models):
        await until(lambda: [info.state for info in models.describe_all()] == ["loading"])
        store(tmp_path / "later/1", README_md="")
        await until(lambda: len(models.describe_all()) == 2)
        assert not models.ready
        shutil.rmtree(tmp_path / "spin")
        await until(lambda: models.ready and not models.engine.leases)
