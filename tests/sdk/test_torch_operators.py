"""PyTorch operators that a plain conversion to ONNX gets wrong, each against torch itself."""

import math

import pytest

import offrun

pytestmark = pytest.mark.slow
NAN, INF = math.nan, math.inf
EDGES = [NAN, INF, -INF, 0.0, -0.0, 1e-8, -1e-8, 0.1, 0.5, -0.9, 1.0, -1.0, 1.5, 20.0, -20.0, 1e6]
INTEGERS = [1, -1, 7, -7, 2**24 + 3, 2**53 + 1, -(2**53) - 3]
GRID = [[1.0, NAN, 3.0], [4.0, 6.0, 5.0]]
PAIRS = [[each] for each in EDGES], EDGES

# Python text, as torch is imported only by a test. `F` is torch.nn.functional, and the inputs are `x` and `y`.
CASES = {
    "-(x * (x + 1e-8).log()).sum()": ([0.0, 0.5, 0.5],),
    "(z := x + 1).view(-1)[:2].mul_(3), z": (GRID,),
    "F.scaled_dot_product_attention(*[x.repeat(2, 2, 1, 1).transpose(1, 2)] * 3).transpose(1, 2).view(2, 2, 6)": (
        [[1.0, 2.0, 3.0], [0.5, 0.25, 1.0]],
    ),
    "x + torch.linspace(4.9, 0, 50, dtype=torch.int64), x + torch.linspace(1, 2, 3)": ([0],),
    "x * 0.999995": ([1e6],),
    "F.cross_entropy(x, y, label_smoothing=0.2)": ([[5.0, 0.0, 0.0]], [0]),
    "F.logsigmoid(x), F.softplus(x), F.binary_cross_entropy_with_logits(x, x * 0 + 1)": ([-20.0, -15.0, 3.0],),
    "F.scaled_dot_product_attention(x, x, x, y)": ([[[[1.0], [3.0]]]], [[False, False], [True, True]]),
    "x[:2].scatter_reduce(0, y, x, 'mean', include_self=False)": ([1.0, 3.0, 10.0], [0, 0, 1]),
    "x[:2].scatter_reduce(0, y, x, 'mean')": ([1.0, 3.0, 10.0], [0, 0, 1]),
    "x[:2].scatter_reduce(0, y, x, 'amax', include_self=False)": ([1.0, 3.0, -INF], [0, 0, 1]),
    "x.max(), x.min(), x.amax(1), x.amin(0, True), x.argmax(), x.argmin(1), *x.max(1), *x.min(0, True)": (GRID,),
    "x.norm(torch.inf), torch.linalg.vector_norm(x[1], 3, keepdim=True)": (GRID,),
    "x.log1p(), x.expm1(), x.sign(), x.signbit(), x.angle(), x.clamp(min=0), x.clamp(max=0)": (EDGES,),
    "torch.atan2(x, y), torch.complex(*torch.broadcast_tensors(x, y)).angle()": PAIRS,
    "x % y, x // y, x % 0.1, x.div(y, rounding_mode='floor')": ([[0.5], [-20.0], [3.0]], [0.1, -0.1, 3.0, INF]),
    "x.div(y, rounding_mode='trunc'), x.div(y, rounding_mode='floor'), x % y": ([[n] for n in INTEGERS], INTEGERS),
    "x.sum(), x[:-1].sum(0), (x > 0).sum()": (INTEGERS,),
    "x.double() * 0.1 + torch.pi, torch.full_like(x.double(), 0.1), x.double().log2()": ([3.0],),
    "x + torch.arange(0.1, 1.1), x.squeeze(), torch.xlogy(x, 2.0)": ([1.0, 2.0],),
    "F.interpolate(x.expand(1, 1, 4, 4), scale_factor=0.5, mode='bilinear', antialias=True)": ([1.0, 2.0, 4.0, 8.0],),
}


def exported_from(text, values):
    import torch

    function = eval(f"lambda x, y: [{text}]", {"torch": torch, "F": torch.nn.functional})
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, x, y=None: function(x, y)})()
    arguments = tuple(map(torch.tensor, values))
    return torch.export.export(module, arguments), arguments


@pytest.mark.parametrize("text", CASES)
def test_it_matches_torch(blocking, text):
    import torch

    exported, arguments = exported_from(text, CASES[text])
    outputs = blocking.compile(exported).load()(*arguments)
    for actual, expected in zip(outputs, exported.module()(*arguments), strict=True):
        close = {torch.float32: 1e-6, torch.float64: 1e-14}.get(expected.dtype, 0)
        torch.testing.assert_close(torch.from_dlpack(actual), expected, rtol=close, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("F.avg_pool2d(x.expand(1, 1, 2, 2), 2, divisor_override=1)", "divisor_override"),
        ("F.interpolate(x.expand(1, 1, 5, 5), scale_factor=0.5, mode='bilinear', antialias=True)", "give size"),
        ("F.interpolate(x.expand(1, 1, 4, 4), 2, mode='bilinear', antialias=True, align_corners=True)", "align_corn"),
        ("torch.special.log_ndtr(x)", "erfcx"),
    ],
)
def test_what_cannot_be_made_right_is_refused_in_a_line(blocking, text, words):
    with pytest.raises(offrun.Unsupported, match=rf"^.*{words}.*\Z"):
        blocking.compile(exported_from(text, [[1.0]])[0])


def test_an_lstm_with_a_projection_is_refused(blocking):
    import torch

    with pytest.raises(offrun.Unsupported, match="proj_size"):
        blocking.compile(torch.export.export(torch.nn.LSTM(2, 3, proj_size=2), (torch.ones(1, 1, 2),)))


@pytest.mark.parametrize("text", ["F.embedding(y, x[:, None])", "x.gather(0, y)", "x.scatter(0, y, 1.0)"])
def test_a_negative_index_is_refused_where_torch_refuses_it(blocking, text):
    exported, (x, y) = exported_from(text, [[1.0, 2.0, 3.0], [1]])
    loaded = blocking.compile(exported).load()
    assert loaded(x, y)[0].tolist() == exported.module()(x, y)[0].tolist()
    with pytest.raises(offrun.InvalidArgument, match=r"(?i)out of .*(bounds|range)"):
        loaded(x, -y)
