"""Each op that the runtime takes gives what `pjrt` gives, and any other is refused by name."""

import collections
import itertools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import offrun
from tests.support import programs
from tests.support.programs import tensor_type
from tests.support.stablehlo_cases import verdicts_of

RANDOM = np.random.default_rng(0)
FLOATS = ["float32", "float16", "bfloat16"]
INTEGERS = ["int8", "int32", "int64", "uint8", "uint16", "uint64"]
UNARY = {
    "f": "abs cbrt ceil cosine exponential exponential_minus_one floor log log_plus_one logistic negate "
    "round_nearest_afz round_nearest_even rsqrt sign sine sqrt tan tanh",
    "i": "abs count_leading_zeros negate not popcnt sign",
    "u": "count_leading_zeros negate not popcnt",
    "b": "not",
}
BINARY = {
    "f": "add atan2 divide maximum minimum multiply power remainder subtract",
    "b": "add and maximum minimum multiply or xor",
}
BINARY["i"] = BINARY["u"] = (
    f"{BINARY['b']} divide remainder subtract shift_left shift_right_arithmetic shift_right_logical"
)


def normal(*shape, dtype="float32"):
    return RANDOM.standard_normal(shape).astype(dtype)


def assert_like_pjrt(client, program, *inputs, labels=None, atol=0.0):
    actual, expected = (client.compile(program, runtime).load()(*inputs) for runtime in ("mpsgraph", "pjrt"))
    for label, found, wanted in zip(labels or expected.names, actual, expected, strict=True):
        found, wanted = np.asarray(found), np.asarray(wanted)
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), label
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(found, wanted, label)
            continue
        limits = ml_dtypes.finfo(wanted.dtype)
        rtol, tiny = max(2 * float(limits.eps), 4e-6), float(limits.tiny)  # Either side may flush a subnormal.
        np.testing.assert_allclose(found.astype(float), wanted.astype(float), rtol, max(atol, tiny), err_msg=label)


def assert_function_like_pjrt(client, function, *inputs, atol=0.0):
    with jax.enable_x64(True):
        assert_like_pjrt(client, jax.export.export(jax.jit(function))(*inputs), *inputs, atol=atol)


def edges(dtype):
    if dtype == "bool":
        return [False, True]
    if dtype in FLOATS:
        sizes = [0, 1e-4, 0.2, 0.3, 0.5, 1, 1.5, 2.5, 3, 8, 255.5, 3e4, np.inf]
        return [np.nan, *sizes, *(-size for size in sizes)]
    limits = np.iinfo(dtype)
    wanted = [0, 1, 2, 7, -1, -7, limits.bits - 1, limits.bits, 2**24 + 1, limits.min, limits.max - 1, limits.max]
    return [value for value in wanted if limits.min <= value <= limits.max]


@pytest.mark.parametrize(
    "dtype",
    [
        *("float32", "bfloat16", "int64", "uint8", "bool"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("float16", "int8", "int32", "uint16", "uint64")),
    ],
)
def test_elementwise_ops_match_at_their_edges(client, dtype):
    x, y = (np.array(each, dtype) for each in zip(*itertools.product(edges(dtype), repeat=2), strict=True))
    kind, t, flags = "f" if dtype in FLOATS else dtype[0], tensor_type(x.shape, dtype), tensor_type(x.shape, bool)
    ops = {f"{name} %x : {t}": t for name in UNARY[kind].split()}
    ops |= {f"{name} %x, %y : {t}": t for name in BINARY[kind].split()}
    ops |= {f"compare {how}, %x, %y : ({t}, {t}) -> {flags}": flags for how in ("EQ", "NE", "LT", "LE", "GT", "GE")}
    ops |= {f"clamp %y, %x, %y : {t}": t, f"select %less, %x, %y : {flags}, {t}": t}
    others = {other: tensor_type(x.shape, other) for other in [*FLOATS, *INTEGERS, "bool"]}
    ops |= {f"convert %x : ({t}) -> {other}": other for other in others.values()}
    if kind == "f":
        ops[f"is_finite %x : ({t}) -> {flags}"] = flags
        ops |= {f"reduce_precision %x, format = {format} : {t}": t for format in ("e4m3", "e8m2", "e3m30")}
    if kind != "b" and x.itemsize > 1:
        raw = tensor_type([*x.shape, x.itemsize], "uint8")
        ops[f"bitcast_convert %x : ({t}) -> {raw}"] = raw
    types = ", ".join(ops.values())
    program = f"""
    func.func @main(%x: {t}, %y: {t}) -> ({types}) {{
      %less = stablehlo.compare LT, %x, %y : ({t}, {t}) -> {flags}
      {chr(10).join(f"%r{number} = stablehlo.{op}" for number, op in enumerate(ops))}
      return {", ".join(f"%r{number}" for number in range(len(ops)))} : {types}
    }}"""
    assert_like_pjrt(client, program, x, y, labels=list(ops))


def test_a_remainder_has_the_sign_of_its_dividend(client):
    x, y = np.array([7, -7, 7, -7, -2, -128]), np.array([3, 3, -3, -3, 3, 127])
    pairs = [(x.astype(dtype), y.astype(dtype)) for dtype in ("float32", "int8", "int32")]
    program = jax.export.export(jax.jit(lambda pairs: [lax.rem(*pair) for pair in pairs]))(pairs)
    results = client.compile(program, "mpsgraph").load()(*itertools.chain(*pairs))
    assert [each.tolist() for each in results] == [[1, -1, 1, -1, -2, -1]] * 3


def test_sign_and_cbrt_keep_a_negative_zero(client):
    zeros = np.array([0.0, -0.0], np.float32)
    assert_function_like_pjrt(client, lambda x: (jnp.signbit(lax.sign(x)), jnp.signbit(lax.cbrt(x))), zeros)


def test_a_64_bit_integer_can_be_squared(client):
    assert_function_like_pjrt(client, lambda x: x * x, np.array([-3, 2**31 + 1], np.int64))


def test_indexing_is_exact_for_every_kind_of_dtype_and_clamps_bad_indices(client):
    def index(tables, rows, at):
        return [
            (
                jnp.take(table, rows, axis=1, mode="clip"),
                table[rows],
                lax.dynamic_slice(table, (at, at, at), (2, 5, 1)),
                lax.dynamic_update_slice(table, table[:2, :3, ::2], (at, at, at)),
                table.at[:, at].set(table[:, 0]),
                table.at[at].set(table[-1]),
            )
            for table in tables
        ]

    large = RANDOM.integers(2**62, size=(4, 5, 3))
    tables = [normal(4, 5, 3), large, large.astype(np.uint32), large % 2 == 0]
    rows = np.array([[3, 0], [99, -99]], np.int32)
    with jax.enable_x64(True):
        program = jax.export.export(jax.jit(index))(tables, rows, np.int64(0))
    for at in (0, 2, 4, 5, -1, -99):
        assert_like_pjrt(client, program, *tables, rows, np.int64(at))


def test_shapes_scalars_and_constants(client):
    noise = normal(20, 20, dtype="bfloat16")

    def move(x, scalar):
        return (
            x.transpose(2, 0, 1)[1::2, :, 1:],
            lax.broadcast_in_dim(x, (2, 5, 3, 4), (0, 2, 3)),
            lax.broadcasted_iota(np.float16, (2, 3), 0),
            lax.bitcast_convert_type(scalar, np.int32),
            x[1, 2, 3] * scalar,
            jax.scipy.special.erf(x),
            scalar,
            x,
            x,
            np.int64(2**63 - 1),
            np.array([[np.nan, -np.inf], [0.1, 3e38]], "bfloat16"),
            noise,
            jnp.full((2, 2), 0.3, "bfloat16"),
            np.array([True, False, True]),
        )

    assert_function_like_pjrt(client, move, normal(2, 3, 4), np.float32(1.5))


def test_text_with_chlo_ops_and_a_broadcast_that_transposes(client):
    program = """
    func.func @main(%x: tensor<2x3xf32>) -> tensor<3x4x2xf32> {
      %y = chlo.erfc %x : tensor<2x3xf32> -> tensor<2x3xf32>
      %z = stablehlo.broadcast_in_dim %y, dims = [2, 0] : (tensor<2x3xf32>) -> tensor<3x4x2xf32>
      return %z : tensor<3x4x2xf32>
    }"""
    assert_like_pjrt(client, program, normal(2, 3))


def test_reductions_and_products(client):
    def combine(x, y, awkward):
        return (
            [x.sum(axes) for axes in (0, (1, 2), (0, 3), None)],
            x.max((0, 2)),
            (x * 100).astype(np.int32).sum(1, dtype=np.int32),
            (x * 100).astype(np.int32).max(),
            lax.reduce(x, np.float32(5), lax.add, (1,)),
            [(jnp.argmax(awkward, axis), awkward.max(axis)) for axis in (0, 1)],
            jnp.einsum("abcd,dbea->bace", x, y),
            jnp.einsum("abcd,dbea->ce", x, y),
            x[0, 0, 0] @ y[:, 0, 0, 0],
            jnp.dot(x[0, 0].astype("bfloat16"), y[:, 0, 0].astype("bfloat16"), preferred_element_type=np.float32),
        )

    awkward = np.array([[1, 7, 7, 0], [2, np.nan, 9, np.nan], [-np.inf] * 4, [2, 7, 9, 0]], np.float32)
    assert_function_like_pjrt(client, combine, normal(2, 3, 4, 5), normal(5, 3, 6, 2), awkward, atol=1e-5)


def test_convolution_and_pooling_in_any_layout(client):
    def slide(x, kernel, holed):
        return (
            lax.conv(x, kernel, (1, 1), "SAME"),
            lax.conv_general_dilated(x, kernel, (2, 3), [(0, 2), (1, 0)]),
            lax.conv_general_dilated(
                x.transpose(0, 2, 3, 1), kernel.T, (2, 1), "VALID", dimension_numbers=("NHWC", "WHIO", "HNWC")
            ),
            lax.reduce_window(holed, -np.inf, lax.max, (1, 1, 3, 2), (1, 1, 2, 1), [(0, 0), (0, 0), (1, 2), (0, 1)]),
            lax.reduce_window(holed, -np.inf, lax.max, (1, 2, 3, 1), (1, 1, 2, 1), "VALID"),
        )

    holed = -np.abs(normal(2, 3, 9, 8))
    holed[1, 1, 4, 4] = np.nan
    assert_function_like_pjrt(client, slide, normal(2, 3, 9, 8), normal(4, 3, 3, 2), holed, atol=1e-5)


X = np.ones((1, 2, 4, 4), np.float32)


def calling(name, callee):
    """A function that calls another twice."""
    t = "tensor<f32>"
    return f"""func.func @{name}(%x: {t}) -> {t} {{
      %y = call @{callee}(%x) : ({t}) -> {t}
      %z = call @{callee}(%y) : ({t}) -> {t}
      return %z : {t}
    }}"""


def convolving(source, kernel):
    return lambda x: lax.conv(jnp.full(source, x.sum()), jnp.full(kernel, x.sum()), (1, 1), "VALID")


DOUBLING = "".join(itertools.starmap(calling, itertools.pairwise(["main", *(f"f{level}" for level in range(40))])))
REFUSED = {
    "the op stablehlo.sort": jnp.sort,
    "the op stablehlo.while": lambda x: lax.while_loop(lambda x: x.sum() < 9, lambda x: x * 2, x),
    "float8_e5m2": lambda x: x.astype("float8_e5m2").astype("float32"),
    "stablehlo.dot_general on int32": lambda x: x.astype("int32") @ x.astype("int32"),
    "stablehlo.dot_general with algorithm": lambda x: jnp.matmul(x, x, precision="BF16_BF16_F32"),
    "stablehlo.exponential with result_accuracy": lambda x: lax.exp(x, accuracy=lax.Tolerance(ulps=1)),
    "feature_group_count": lambda x: lax.conv_general_dilated(x, x[0, :, None], (1, 1), "SAME", feature_group_count=2),
    "which is negative": lambda x: lax.conv_general_dilated(x, x[:, :, :2, :2], (1, 1), [(-1, 0), (0, 0)]),
    r"a kernel of \[256, 1\]": convolving((1, 1, 256, 1), (1, 1, 256, 1)),
    "a batch of more than 65535": convolving((2**16, 1, 1, 1), (1, 1, 1, 1)),
    "more than 65536 rows or columns": convolving((1, 1, 1, 2**16 + 1), (1, 1, 1, 1)),
    "sums 32767 terms": lambda x: jnp.full((16, 32767), x.sum()) @ jnp.full((32767, 16), x.sum()),
    r"stablehlo.reduce with the body multiply\(0, 1\)": jnp.prod,
    "as an argmax of int32": lambda x: x.astype("int32").argmax(),
    r"stablehlo.scatter with the body add\(0, 1\)": lambda x: x.at[0].add(1),
    "stablehlo.scatter with indices": lambda x: x.at[:, np.array([1, 0])].set(x),
    "@lapack_spotrf_ffi": lambda x: lax.linalg.cholesky(x, symmetrize_input=False),
    "has no float64": programs.negate([2], "float64"),
    "has no complex64": programs.negate([2], "complex64"),
    "has no empty tensors": programs.negate([2, 0]),
    "at most 16 axes": programs.negate([1] * 17),
    "2147483647 elements": programs.OUT_OF_MEMORY,
    "is recursive": calling("main", "main"),
    "over 200000 ops": DOUBLING + programs.negate([]).replace("@main", "@f39"),
    "no outputs": "func.func @main() { return }",
}


@pytest.mark.parametrize("reason", REFUSED)
def test_anything_else_is_refused_at_compile_by_name(client, reason):
    program = REFUSED[reason]
    with pytest.raises(offrun.Unsupported, match=reason):
        client.compile(program if isinstance(program, str) else jax.jit(program).lower(X).as_text(), "mpsgraph")


def test_each_of_stablehlos_cases_is_right_or_refused_as_the_docs_count(client, shared_data):
    verdicts = verdicts_of(client, "mpsgraph", shared_data)
    kinds = {name: "refused" if isinstance(found, offrun.Unsupported) else found for name, found in verdicts.items()}
    assert {name: found for name, found in kinds.items() if found not in ("right", "refused")} == {}
    page = (Path(__file__).parents[3] / "docs/mpsgraph.md").read_text()
    published = re.search(r"(\d+) are right, (\d+) are refused", page).groups()
    assert collections.Counter(kinds.values()) == dict(zip(("right", "refused"), map(int, published), strict=True))
