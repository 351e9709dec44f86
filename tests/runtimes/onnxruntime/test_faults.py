"""What onnxruntime gets wrong is refused or rewritten wherever it stands, and its near neighbours still run."""

import numpy as np
import onnx
import pytest
from onnx import helper

import offrun
from tests.runtimes.onnxruntime.onnx_models import model, node, program, value

Y = onnx.ValueInfoProto(name="y")
X = np.arange(6, dtype=np.float32).reshape(1, 1, 6)
DILATED = {"kernel_shape": [3], "dilations": [2]}


def in_a_branch(inner, x):
    branches = {
        "then_branch": helper.make_graph([inner], "then", [], [onnx.ValueInfoProto(name=inner.output[0])]),
        "else_branch": helper.make_graph([node("Neg", ["x"], ["z"])], "else", [], [onnx.ValueInfoProto(name="z")]),
    }
    return program([node("If", ["flag"], ["y"], **branches)], [x, value("flag", (), "bool")], [Y])


def in_a_function(inner, x, opset=21, defaults=(), **given):
    made = model([node("F", ["x"], ["y"], domain="local", **given)], [x], [Y])
    made.opset_import.add(domain="local", version=1)
    imports = [helper.make_opsetid("", opset)]
    made.functions.append(helper.make_function("local", "F", ["x"], inner.output, [inner], imports, [], defaults))
    return made.SerializeToString()


@pytest.mark.parametrize("operator", ["AveragePool", "LpPool", "MaxPool"])
def test_a_dilated_pool_is_refused_only_with_automatic_padding(blocking, operator):
    def pool(**attributes):
        source = program([node(operator, ["x"], ["y"], "pool", **attributes)], [value("x", X.shape)], [Y])
        return blocking.compile(source).load()(X)[0].shape

    with pytest.raises(offrun.Unsupported, match=f"the {operator} node 'pool' is refused.*give explicit pads"):
        pool(**DILATED, auto_pad="SAME_LOWER")
    assert pool(**DILATED, pads=[2, 2]) == X.shape
    assert pool(kernel_shape=[3], dilations=[1], auto_pad="SAME_UPPER") == X.shape
    assert pool(kernel_shape=[1], dilations=[2], auto_pad="SAME_UPPER") == X.shape


def test_a_fault_is_found_in_a_subgraph_and_through_a_function_s_attributes(blocking):
    x, pool = value("x", X.shape), node("MaxPool", ["x"], ["pooled"], **DILATED)
    pool.attribute.add(name="auto_pad", ref_attr_name="padding", type=onnx.AttributeProto.STRING)
    same, valid = ([helper.make_attribute("padding", padding)] for padding in ("SAME_UPPER", "VALID"))
    for source in (
        in_a_branch(node("MaxPool", ["x"], ["pooled"], **DILATED, auto_pad="SAME_UPPER"), x),
        in_a_function(pool, x, defaults=valid, padding="SAME_UPPER"),
        in_a_function(pool, x, defaults=same),
        in_a_function(pool, x, opset=19, defaults=same),
    ):
        with pytest.raises(offrun.Unsupported, match="the MaxPool node that makes '"):
            blocking.compile(source)
    assert blocking.compile(in_a_function(pool, x, defaults=same, padding="VALID")).load()(X)[0].tolist() == [[[4, 5]]]


@pytest.mark.parametrize(
    ("inputs", "attributes"), [([], {"is_causal": 1}), (["allowed"], {}), (["", "", "", "lengths"], {})]
)
def test_masked_attention_scores_are_minus_infinity_or_refused(blocking, inputs, attributes):
    def scores(opset):
        attention = node("Attention", [*"qqq", *inputs], ["a", "", "", "y"], qk_matmul_output_mode=2, **attributes)
        weights = {"hidden": np.array([[False, True]] * 2), "lengths": np.array([1])}
        nodes = [node("Not", ["hidden"], ["allowed"]), attention]
        source = program(nodes, [value("q", (1, 1, 2, 1))], [Y], weights, opset)
        return blocking.compile(source).load()(np.ones((1, 1, 2, 1), np.float32))[0].tolist()

    with pytest.raises(offrun.Unsupported, match=r"Attention node .* not -inf.*use opset 25"):
        scores(24)
    assert scores(25)[0][0][0] == [1, -np.inf]


def test_an_empty_axis_of_bools_is_refused_only_if_it_is_reduced(blocking):
    def reduce(axis):
        nodes, weights = [node("ReduceMin", ["x", "axes"], ["y"])], {"axes": np.array([axis])}
        return blocking.compile(program(nodes, [value("x", (0, 3), "bool")], [Y], weights))

    with pytest.raises(offrun.Unsupported, match="empty axis of bools"):
        reduce(0)
    assert reduce(1).load()(np.zeros((0, 3), bool))[0].shape == (0, 1)


def test_a_long_fourier_transform_is_exact_to_float32(blocking):
    """onnxruntime's own float32 is off by 1% of the peak at this length."""
    signal = np.random.default_rng(0).standard_normal((1, 48_000, 1), np.float32)
    expected = np.fft.fft(signal.ravel().astype(np.float64))
    x, dft = value("x", signal.shape), node("DFT", ["x"], ["spectrum"])
    weights = {"step": np.array(1), "window": np.ones(48_000, np.float32)}
    stft = program([node("STFT", ["x", *weights], ["y"], onesided=0)], [x], [Y], weights)
    for source, others in ((stft, []), (in_a_function(dft, x), []), (in_a_branch(dft, x), [np.array(True)])):
        spectrum = np.asarray(blocking.compile(source).load()(signal, *others)[0])
        assert spectrum.dtype == np.float32
        assert np.abs(spectrum.ravel().view(np.complex64) - expected).max() < 1e-7 * np.abs(expected).max()


def test_a_model_that_only_onnxruntime_accepts_is_checked_and_runs(blocking):
    def pool(padding):  # It does not import the domain that it uses.
        nodes = [
            node("Gelu", ["x"], ["g"], domain="com.microsoft"),
            node("MaxPool", ["g"], ["y"], **DILATED, **padding),
        ]
        return blocking.compile(program(nodes, [value("x", X.shape)], [Y]))

    assert pool({}).load()(X)[0].shape == (1, 1, 2)
    with pytest.raises(offrun.Unsupported, match="MaxPool"):
        pool({"auto_pad": "SAME_UPPER"})


def test_a_transform_of_a_value_whose_name_is_not_text_is_a_compile_error(blocking):
    source = program([node("Neg", ["x"], ["@@"]), node("DFT", ["@@"], ["y"])], [value("x", (1, 4, 1))], [Y])
    with pytest.raises(offrun.CompileError, match=r"DFT.*UTF-8"):
        blocking.compile(source.replace(b"@@", b"\xff\xff"))


@pytest.mark.parametrize(("training", "values"), [(True, {0, -2}), (False, {-1})])
def test_a_dropout_between_two_nodes_is_not_optimized_away(blocking, training, values):
    source = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21]> f (float[99] x) => (float[99] y) {{
        ratio = Constant<value_float = 0.5>()  training = Constant<value = bool {{{training:d}}}>()
        a = Abs(x)  dropped = Dropout(a, ratio, training)  y = Neg(dropped) }}""")
    assert set(blocking.compile(source.SerializeToString()).load()(np.ones(99, np.float32))[0].tolist()) == values
