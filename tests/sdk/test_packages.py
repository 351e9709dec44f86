import json
import zipfile

import jax
import ml_dtypes
import numpy as np
import pytest

import offrun
from tests.support import programs
from tests.support.servers import got

X = np.array([1, 2, 3, 4], np.float32)


async def test_a_saved_package_compiles_to_the_same_program(client, tmp_path):
    table = np.arange(200_000).astype(ml_dtypes.bfloat16)
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.int32)
    exported = jax.export.export(jax.jit(lambda table, scale, ids: table[ids] * scale))(table, np.float32(0), rows)
    original = await got(client.compile(exported, params={"table": table, "scale": 2}, output_names=["rows"]))
    await got(original.save(tmp_path / "model.offrun"))

    for program in (tmp_path / "model.offrun", (tmp_path / "model.offrun").read_bytes()):
        reopened = await got(client.compile(program))
        assert (reopened.inputs, reopened.outputs) == (original.inputs, original.outputs)
        assert (await got((await got(reopened.load()))([3, 5])))["rows"].tolist() == [6, 10]


@pytest.fixture
def package(blocking, tmp_path):
    blocking.compile(programs.SUM_AND_PRODUCT, params={"x": X}).save(tmp_path / "model.offrun")
    return tmp_path / "model.offrun"


def test_a_package_holds_its_version_signature_program_and_weights_and_no_native_code(package):
    with zipfile.ZipFile(package) as archive:
        manifest = json.loads(archive.read("offrun.json"))
        assert archive.namelist() == ["offrun.json", "files/0", "weights/0"]
        assert (archive.read("files/0").decode(), archive.read("weights/0")) == (programs.SUM_AND_PRODUCT, X.tobytes())
    assert manifest["format_version"] == 1
    assert manifest["inputs"] == [{"name": "y", "dtype": "float32", "shape": [4]}]


def test_a_package_of_format_1_still_opens(blocking, request):
    loaded = blocking.compile(request.path.with_name("format-1.offrun")).load()
    assert loaded(input=X)["total"].tolist() == [3, 6, 9, 12]


def test_compiles_arguments_apply_over_a_packages_own(blocking, package):
    assert blocking.compile(package, params={"x": -X}).load()(X)["sum"].tolist() == [0] * 4
    assert blocking.compile(package, params={"y": X}).load()()["sum"].tolist() == (X * 2).tolist()


def test_a_damaged_or_newer_package_is_refused(blocking, package):
    data = package.read_bytes()
    for damaged in (data[:-30], data.replace(X.tobytes(), (-X).tobytes())):
        package.write_bytes(damaged)
        with pytest.raises(offrun.InvalidArgument, match=r"model\.offrun is a damaged package"):
            blocking.compile(package)
    with zipfile.ZipFile(package, "w") as archive:
        archive.writestr("offrun.json", '{"format_version": 2}')
    with pytest.raises(offrun.Unsupported, match=r"format 2.*reads format 1"):
        blocking.compile(package)
