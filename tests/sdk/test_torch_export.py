"""`compile` on a `torch.export.ExportedProgram`."""

import collections
import dataclasses
import subprocess
import sys
from pathlib import Path

import pytest

import offrun
from tests.support.servers import got

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def export(torch):
    def export(forward, *args, **options):
        module = type("Module", (torch.nn.Module,), {"forward": forward})()
        return torch.export.export(module, args, **options)

    return export


def described(specs):
    return [str(spec) for spec in specs]


async def test_a_module_matches_torch_and_is_left_as_it_was(torch, client):
    module = torch.nn.Sequential(torch.nn.Conv2d(16, 16, 3), torch.nn.BatchNorm2d(16), torch.nn.GELU()).eval()
    module[1].running_var.fill_(4)
    x = torch.randn(2, 16, 8, 8)
    expected = module(x)
    exported = torch.export.export(module, (x,))
    loaded = await got((await got(client.compile(exported))).load())
    torch.testing.assert_close(torch.from_dlpack((await got(loaded(input=x)))["output_0"]), expected)
    assert torch.equal(module(x), expected) and torch.equal(exported.module()(x), expected)


@pytest.mark.parametrize("strict", [False, True])
def test_names_of_arguments_outputs_and_dims_are_kept(torch, blocking, export, strict):
    def forward(self, X, state, scale, unused, mask=None, bias=None):
        y = X * scale + mask + bias + state["w"].sum()
        return {"X": X, "nothing": None, "heads": (y, y), "flat": torch.cat([X, X])}

    batch, tokens = torch.export.Dim("batch"), torch.export.Dim("tokens")
    grid, ones = {0: batch, 1: tokens}, torch.ones
    exported = export(
        forward,
        *(ones(2, 3), {"w": ones(4)}, 2.0, ones(1)),
        kwargs={"bias": ones(()), "mask": ones(2, 3)},
        dynamic_shapes={"X": grid, "state": {"w": {0: 2 * batch}}, "scale": None, "unused": None, "mask": grid}
        | {"bias": None},
        strict=strict,
    )
    executable = blocking.compile(exported)
    assert described(executable.inputs) == [
        "X: float32[batch, tokens]",
        "state.w: float32[2*batch]",
        "unused: float32[1]",
        "bias: float32[]",
        "mask: float32[batch, tokens]",
    ]
    assert described(executable.outputs) == [
        "X: float32[batch, tokens]",
        "heads.0: float32[batch, tokens]",
        "heads.1: float32[batch, tokens]",
        "flat: float32[2*batch, tokens]",
    ]
    arguments = {"X": torch.randn(5, 1), "state": {"w": torch.randn(10)}, "unused": ones(1)}
    arguments |= {"mask": torch.randn(5, 1), "bias": torch.randn(())}
    outputs = executable.load()(**arguments)
    torch.testing.assert_close(torch.from_dlpack(outputs["heads.1"]), forward(None, scale=2.0, **arguments)["heads"][1])


def test_fields_and_starred_arguments_are_names_too(torch, blocking, export):
    pair = collections.namedtuple("pair", ["low", "high"])
    result = dataclasses.make_dataclass("result", ["absent", "total", "range"])
    torch.export.register_dataclass(result, serialized_type_name="tests.result")

    def forward(self, *parts, **extra):
        return result(None, parts[0] + parts[1] - extra["Offset"], pair(parts[0].min(), parts[1].max()))

    executable = blocking.compile(export(forward, torch.ones(2), torch.ones(2), kwargs={"Offset": torch.ones(2)}))
    assert [spec.name for spec in executable.inputs] == ["parts_0", "parts_1", "Offset"]
    outputs = executable.load()([1, 2], [30, 40], Offset=[1, 1])
    assert {k: v.tolist() for k, v in dict(outputs).items()} == {"total": [30, 41], "range.low": 1, "range.high": 40}


def test_params_and_names_given_to_compile_apply(torch, blocking, export):
    exported = export(lambda self, x, W: x - W, torch.ones(2), torch.ones(2))
    loaded = blocking.compile(exported, params={"W": torch.tensor([1.0, 2])}, output_names=["y"]).load()
    assert loaded(x=[5, 5])["y"].tolist() == [4, 3]


def test_a_size_outside_its_dims_range_is_refused(torch, blocking, export):
    def forward(self, x):
        return x + 1 if 3 <= x.shape[0] <= 8 else x - 1

    exported = export(forward, torch.ones(4), dynamic_shapes=[{0: torch.export.Dim("n", min=3, max=8)}])
    loaded = blocking.compile(exported).load()
    for size in (3, 8):
        assert loaded(torch.zeros(size))[0].tolist() == [1] * size
    for size in (0, 2, 9):
        with pytest.raises(offrun.InvalidArgument, match="axis 0 of input x was exported for sizes of 3 to 8"):
            loaded(torch.zeros(size))


@pytest.mark.parametrize("strict", [False, True])
def test_a_size_that_the_tracer_assumed_away_is_refused(torch, blocking, export, strict):
    def forward(self, scale, batch):
        return sum(part.sum() for part in batch["x"].split(4)) * (scale if len(batch["x"]) % 2 else -1)

    axes = [None, {"x": {0: torch.export.Dim.AUTO}}]
    exported = export(forward, 3, {"x": torch.ones(11)}, dynamic_shapes=axes, strict=strict)
    loaded = blocking.compile(exported).load()
    assert loaded(torch.ones(11))[0].item() == 33
    for size in (12, 15):
        with pytest.raises(offrun.InvalidArgument, match=r"exported for .*batch\.x\.shape\[0\]"):
            loaded(torch.ones(size))


def test_a_dims_multiple_and_its_minimum_of_two_are_checked(torch, blocking, export):
    axes = [{0: 2 * torch.export.Dim("half")}, {0: torch.export.Dim("n", min=2)}]
    exported = export(lambda self, x, y: x.sum() + y.sum(), torch.ones(8), torch.ones(3), dynamic_shapes=axes)
    loaded = blocking.compile(exported).load()
    assert loaded(torch.ones(6), torch.ones(2))[0].item() == 8
    for sizes, words in [((7, 2), r"input x .* the form 2\*n"), ((6, 1), "input y .* 2 or more")]:
        with pytest.raises(offrun.InvalidArgument, match=words):
            loaded(*map(torch.ones, sizes))


def test_chunks_of_a_dynamic_axis(torch, blocking, export):
    axes = [{0: torch.export.Dim.AUTO}]
    loaded = blocking.compile(export(lambda self, x: x.chunk(2), torch.ones(8), dynamic_shapes=axes)).load()
    assert [each.tolist() for each in loaded(torch.arange(6.0))] == [[0, 1, 2], [3, 4, 5]]


def test_control_flow_and_sizes_that_depend_on_data(torch, blocking, export):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x * 2, lambda x: -x, [x]), x.nonzero()

    loaded = blocking.compile(export(forward, torch.ones(3))).load()
    assert [each.tolist() for each in loaded([1, 0, 2])] == [[2, 0, 4], [[0], [2]]]
    assert [each.tolist() for each in loaded([0, -1, 0])] == [[0, 1, 0], [[1]]]


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float64", "int64"])
def test_dtypes_are_neither_widened_nor_narrowed(torch, blocking, export, name):
    x = torch.randint(0, 64, (3, 16), dtype=torch.uint8).view(getattr(torch, name))
    y = torch.from_dlpack(blocking.compile(export(lambda self, x: x.T, x)).load()(x)[0])
    assert y.dtype == x.dtype and torch.equal(y, x.T)


def test_what_onnx_would_get_wrong_is_refused(torch, blocking, export):
    x = torch.ones(2, 2)
    for exported, words in [
        (torch.export.export(torch.nn.BatchNorm1d(2).train(), (x,)), r"writes to .*running_mean.*eval\(\)"),
        (export(lambda self, x: x.add_(1) * 2, x), r"writes to \['x'\]"),
        (export(lambda self, x: x * 2, x.cfloat()), "input 'x' is torch.complex64"),
        (export(lambda self, x: {"z": torch.complex(x, x)}, x), "output 'z' is torch.complex64"),
        (export(lambda self, x: {"y": x, "count": 3}, x), "output 'count' is the Python value 3"),
    ]:
        with pytest.raises(offrun.Unsupported, match=words):
            blocking.compile(exported)
    with pytest.raises(offrun.CompileError, match=r"could not convert.*linalg_eigh"):
        blocking.compile(export(lambda self, x: torch.linalg.eigh(x)[0], x))
    with pytest.raises(offrun.InvalidArgument, match=r"is a Linear.*torch\.export\.ExportedProgram"):
        blocking.compile(torch.nn.Linear(2, 2))


def test_a_saved_program_must_be_loaded_by_the_caller(torch, blocking, export, tmp_path):
    exported = export(lambda self, x: {"y": -x}, torch.ones(2), dynamic_shapes=[{0: torch.export.Dim("n")}])
    torch.export.save(exported, tmp_path / "model.pt2")
    with pytest.raises(offrun.InvalidArgument, match="PyTorch archive"):
        blocking.compile(tmp_path / "model.pt2")
    loaded = blocking.compile(torch.export.load(tmp_path / "model.pt2")).load()
    assert loaded(x=[1, 2, 3])["y"].tolist() == [-1, -2, -3]


def test_a_package_keeps_the_names_and_has_none_of_the_callers_source(torch, blocking, export, tmp_path):
    exported = export(lambda self, X: {"X": -X}, torch.ones(2), dynamic_shapes=[{0: torch.export.Dim("n")}])
    blocking.compile(exported).save(tmp_path / "model.offrun")
    assert Path(__file__).name.encode() not in (tmp_path / "model.offrun").read_bytes()
    executable = blocking.compile(tmp_path / "model.offrun")
    assert described(executable.inputs + executable.outputs) == ["X: float32[n]", "X: float32[n]"]


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("example", "lines"),
    [
        ("torch_classify_text.py", ["input_ids: int64[batch, tokens]", "logits: float32[batch, 2]", "POSITIVE"]),
        ("torch_resnet.py", ["pixel_values: float32[batch, 3, 224, 224]", "logits: float32[batch, 1000]"]),
    ],
)
def test_the_examples_match_torch(example, lines):
    """Each asserts that its outputs are torch's."""
    output = subprocess.check_output([sys.executable, Path(__file__).parents[2] / "examples" / example], text=True)
    assert [line for line in lines if line not in output] == []
