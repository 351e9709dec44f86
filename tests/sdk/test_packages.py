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


@pytest.fixture
def digits(blocking, tmp_path):
    """Saves `100a + 10b + c` with `a` bound to 1."""

    def save(**settings):
        exported = jax.export.export(jax.jit(lambda a, b, c: 100 * a + 10 * b + c))(*[np.float32(0)] * 3)
        blocking.compile(exported, params={"a": 1}, **settings).save(tmp_path / "digits.offrun")
        return tmp_path / "digits.offrun"

    return save


@pytest.mark.parametrize("saved_names", [None, ["a", "b", "c"]])
def test_params_and_input_names_go_by_the_inputs_that_a_package_shows(blocking, digits, saved_names):
    package = digits(input_names=saved_names)
    for settings, left, expected in (
        ({"params": {1: 2}}, "b", 132),
        ({"params": {0: 2}, "input_names": ["x"]}, "x", 123),
        ({"params": {"b": 2}, "input_names": ["c", "x"]}, "x", 123),
        ({"params": {"b": 2}, "input_names": ["x", "b"]}, "x", 132),
    ):
        assert blocking.compile(package, **settings).load()({left: 3})[0].item() == expected
    for settings, message in (
        ({"params": {2: 2}}, r"no input 2; the package has 2: \['b', 'c'\]"),
        ({"params": {0: 2, "b": 2}}, "'b' is given twice"),
        ({"input_names": ["c", "b", "a"]}, r"the package's inputs are \['b', 'c'\]"),
    ):
        with pytest.raises(offrun.InvalidArgument, match=message):
            blocking.compile(package, **settings)


def test_a_package_that_renamed_only_what_its_weights_left_takes_no_further_params(blocking, digits):
    package = digits(input_names=["c", "b"])
    assert blocking.compile(package, params={"a": 4}).load()(c=2, b=3)[0].item() == 423
    for key in (0, "b"):
        with pytest.raises(offrun.InvalidArgument, match=f"cannot bind {key!r}.*use load_params"):
            blocking.compile(package, params={key: 2})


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
