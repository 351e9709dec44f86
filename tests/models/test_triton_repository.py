"""What a `config.pbtxt` does to the model that it is beside."""

import asyncio

import numpy as np
import pytest

import offrun

from ..support.models import LOOKUP, onnx_model, store, times

SQUARES = onnx_model(
    "(float[n, 2, 2] image) => (float[n] total, float[n, 2, 2] negated, float[n, 2, 2] hidden)",
    "axes = Constant<value_ints = [1, 2]>() total = ReduceSum<keepdims = 0>(image, axes) "
    "negated = Neg(image) hidden = Abs(image)",
)
RESHAPED = """
platform: "onnxruntime_onnx"
max_batch_size: 4
default_model_filename: "net.bin"
input { name: "image" data_type: TYPE_FP32 dims: [4] reshape { shape: [2, 2] } }
output { name: "negated" data_type: TYPE_FP32 dims: [1, 4] reshape { shape: [2, 2] } }
output { name: "total" data_type: TYPE_FP32 dims: [1] reshape { shape: [] } }
instance_group { kind: KIND_CPU count: 2 }
"""


@pytest.mark.parametrize("batching", ["", "dynamic_batching {}"])
async def test_callers_see_the_declared_shapes_and_outputs(tasks, root, name, batching):
    store(root / name, config_pbtxt=RESHAPED + batching)
    store(root / name / "1", net_bin=SQUARES, model_onnx=times(2))
    model = await tasks.model(name)
    assert [str(spec) for spec in (*model.inputs, *model.outputs)] == [
        *("image: float32[n, 4]", "negated: float32[n, 1, 4]", "total: float32[n, 1]")
    ]
    assert [info.batching for info in await tasks.models() if info.name == name] == [bool(batching)]
    calls = [np.arange(n, n + 4 * (n // 3 % 4), dtype=np.float32).reshape(-1, 4) for n in range(20)]
    for x, (negated, total) in zip(calls, await asyncio.gather(*map(model, calls)), strict=True):
        np.testing.assert_array_equal(negated, -x[:, None], strict=True)
        np.testing.assert_array_equal(total, x.sum(1, keepdims=True), strict=True)
    with pytest.raises(offrun.InvalidArgument, match="5 rows, but max_batch_size is 4"):
        await model(np.zeros((5, 4), np.float32))


def test_dims_narrow_a_size_that_the_program_leaves_open(sdk, root, name):
    store(root / name, config_pbtxt='input { name: "index" data_type: TYPE_INT64 dims: [2] }')
    store(root / name / "1", model_onnx=LOOKUP)
    assert sdk.model(name)([1, 2])[0].tolist() == [10, 20]
    with pytest.raises(offrun.InvalidArgument, match=r"int64\[3\], but the program takes int64\[2\]"):
        sdk.model(name)([1, 2, 3])


async def test_a_model_that_mixes_rows_is_served_unbatched(tasks, serving, root, name):
    store(root / name, config_pbtxt="max_batch_size: 8 dynamic_batching {}")
    shares = onnx_model("(float[n, 2] x) => (float[n, 2] y)", "total = ReduceSum(x) y = Div(x, total)")
    store(root / name / "1", model_onnx=shares)
    model = await tasks.model(name)
    results = await asyncio.gather(*(model([[n, 3.0 * n]]) for n in range(1, 30)))
    assert {str(result[0].tolist()) for result in results} == {"[[0.25, 0.75]]"}
    assert f"model {name!r} is served unbatched: check_batching found" in serving.log


@pytest.mark.parametrize(
    ("policy", "served"),
    [("latest { num_versions: 2 }", [2, 3]), ("specific { versions: [1, 2] }", [1, 2]), ("all {}", [1, 2, 3])],
)
def test_the_version_policy_chooses_what_is_served(sdk, root, name, policy, served):
    staged = root / f".{name}"
    store(staged, config_pbtxt=f"version_policy {{ {policy} }}")
    for number in (1, 2, 3):
        store(staged / str(number), model_onnx=times(number))
    staged.rename(root / name)
    assert sdk.model(name).version == served[-1]
    for number in (1, 2, 3):
        if number in served:
            assert sdk.model(name, number)([[1.0] * 4])[0].tolist() == [[number] * 4]
        else:
            with pytest.raises(offrun.NotFound, match="version_policy"):
                sdk.model(name, number)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("instance_group { kind: KIND_GPU gpus: 7 }", "no device 'cuda:7'"),
        ("sequence_batching {}", "sequence_batching is not supported"),
        ('input { name: "x" data_type: TYPE_FP16 dims: [-1, 4] }', r"float16\[-1, 4\], but the program has float32"),
        ('input { name: "x" data_type: TYPE_FP32 dims: [4] }', "dims include the first axis if, and only if"),
        ('input { name: "z" data_type: TYPE_FP32 dims: [-1, 4] }', "has an input 'z', but the program has"),
    ],
)
def test_what_cannot_be_honoured_fails_by_name(sdk, root, name, config, message):
    store(root / name, config_pbtxt=config)
    store(root / name / "1", model_onnx=times(2))
    with pytest.raises(offrun.Unavailable, match=message):
        sdk.model(name)


def test_a_pin_holds_when_its_link_dangles_and_against_publish(sdk, root, name):
    staged, settings = root / f".{name}", root / f".{name}.pbtxt"
    for number in (1, 2):
        store(staged / str(number), model_onnx=times(number))
    settings.write_text("version_policy { specific { versions: 1 } }")
    (staged / "config.pbtxt").symlink_to(settings)
    staged.rename(root / name)
    assert sdk.model(name).version == 1
    with pytest.raises(offrun.InvalidArgument, match=r"has a config\.pbtxt"):
        sdk.publish(name, sdk.compile(times(3)))
    settings.unlink()
    with pytest.raises(offrun.Unavailable, match=f"{name}/config.pbtxt is a symbolic link to a file that is missing"):
        sdk.model(name, 2)
    assert sdk.model(name).version == 1


@pytest.mark.parametrize("config", ["", "max_batch_size: 4 dynamic_batching {}"])
async def test_axes_of_one_name_may_differ_as_they_may_in_triton(tasks, root, name, config):
    program = times(2, "(float[batch, side, side] x) => (float[batch, side, side] y)")
    store(root / name, config_pbtxt=config)
    store(root / name / "1", model_onnx=program)
    model = await tasks.model(name)
    await tasks.publish(f"{name}-strict", await tasks.compile(program))
    calls = [np.full((1, 2, 3 + n % 2), n, np.float32) for n in range(10)]
    for x, (doubled,) in zip(calls, await asyncio.gather(*map(model, calls)), strict=True):
        np.testing.assert_array_equal(doubled, 2 * x, strict=True)
    with pytest.raises(offrun.InvalidArgument, match="dimension 'side' is 2"):
        await (await tasks.model(f"{name}-strict"))(calls[0])


def test_a_scalar_is_declared_with_dims_of_1(sdk, root, name):
    tensors = 'input { name: "x" data_type: TYPE_FP32 dims: 1 } output { name: "y" data_type: TYPE_FP32 dims: 1 }'
    store(root / name, config_pbtxt=tensors)
    store(root / name / "1", model_onnx=times(2, "(float x) => (float y)"))
    assert sdk.model(name)([3.0])[0].tolist() == [6]


@pytest.mark.parametrize("config", ['backend: "onnxruntime"', "max_batch_size: 4 dynamic_batching {}"])
async def test_an_unlisted_tensor_with_one_value_a_row_has_tritons_shape(tasks, root, name, config):
    store(root / name, config_pbtxt=config)
    store(root / name / "1", model_onnx=LOOKUP)
    model = await tasks.model(name)
    results = await asyncio.gather(*(model([[n], [9 - n]]) for n in range(10)))
    assert [found.tolist() for (found,) in results] == [[[10 * n], [90 - 10 * n]] for n in range(10)]


def test_an_unlisted_scalar_has_tritons_shape(sdk, root, name):
    store(root / name, config_pbtxt="")
    scaled = onnx_model("(float[n] x, float k) => (float[n] y, float total)", "y = Mul(x, k) total = Identity(k)")
    store(root / name / "1", model_onnx=scaled)
    assert [each.tolist() for each in sdk.model(name)([1.0, 2.0], [3.0])] == [[3, 6], [3]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"model_onnx": "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"}, "Git LFS pointer"),
        ({"model_py": "class TritonPythonModel: ..."}, "there is no Python backend"),
    ],
)
def test_text_that_is_no_program_is_named_for_what_it_is(sdk, root, name, files, message):
    store(root / name / "1", **files)
    with pytest.raises(offrun.Unavailable, match=message):
        sdk.model(name)
