import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import offrun
from offrun._dtypes import all_codes
from offrun_server.programs import formats
from offrun_server.runtimes.onnxruntime import ONNX
from tests.runtimes.onnxruntime.onnx_models import model, node, program, unary, value
from tests.support import programs
from tests.support.servers import eventually, got

X = np.arange(4, dtype=np.float32)
ADD = [node("Add", ["x", "w"], ["y"])]


def described(specs):
    return [str(spec) for spec in specs]


async def test_a_model_runs_on_every_client(client):
    executable = await got(client.compile(unary("Neg")))
    assert executable.runtime == "onnxruntime"
    loaded = await got(executable.load())
    assert (await got(loaded(x=X)))["y"].tolist() == [0, -1, -2, -3]


def test_dynamic_axes_keep_their_names_and_need_one_compile(blocking):
    inputs = [value("x", ["batch", None, -1, 2]), value("w", ["batch", 1, 1, 2])]
    executable = blocking.compile(program(ADD, inputs, [value("y", ["batch", None, None, 2])]))
    assert described(executable.inputs) == ["x: float32[batch, ?, ?, 2]", "w: float32[batch, 1, 1, 2]"]
    assert described(executable.outputs) == ["y: float32[batch, ?, ?, 2]"]
    loaded, compiles = executable.load(), blocking.info().compiles
    for batch in (0, 1, 5):
        (y,) = loaded(np.ones((batch, 3, 7, 2), np.float32), np.ones((batch, 1, 1, 2), np.float32))
        np.testing.assert_array_equal(y, np.full((batch, 3, 7, 2), 2, np.float32), strict=True)
    assert blocking.info().compiles == compiles
    with pytest.raises(offrun.InvalidArgument, match="dimension 'batch' is 2 in input 'x', but 1 in 'w'"):
        loaded(np.ones((2, 3, 7, 2), np.float32), np.ones((1, 1, 1, 2), np.float32))


def test_an_input_of_any_rank_still_has_its_dtype_checked(blocking):
    loaded = blocking.compile(unary("Neg", None)).load()
    assert described(loaded.inputs + loaded.outputs) == ["x: any tensor", "y: any tensor"]
    assert loaded(X.reshape(2, 2))[0].tolist() == [[0, -1], [-2, -3]]
    for dtype in (np.int32, np.float64, ml_dtypes.bfloat16, np.complex64):
        with pytest.raises(offrun.InvalidArgument):
            loaded(X.astype(dtype))


def test_an_output_with_no_declared_type_gets_the_inferred_one(blocking):
    untyped = [helper.make_empty_tensor_value_info("y")]
    assert described(blocking.compile(program([node("Neg", ["x"], ["y"])], [value("x")], untyped)).outputs) == [
        "y: float32[4]"
    ]
    with pytest.raises(offrun.Unsupported, match=r"output 'y' has the ONNX type seq\(tensor\(float\)\)"):
        blocking.compile(program([node("SequenceConstruct", ["x"], ["y"])], [value("x")], untyped))


REFUSED_DTYPES = {"complex64", "complex128"}
NOT_IN_ONNX = {"float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz"}


@pytest.mark.parametrize("dtype", [dtype for dtype in all_codes() if dtype.name not in NOT_IN_ONNX], ids=str)
def test_each_dtype_round_trips_bit_for_bit_or_is_refused_by_name(blocking, dtype):
    # Not every dtype has an Identity kernel, so the input is itself the output.
    passthrough = program([], [value("x", ["n"], dtype)], [value("x", ["n"], dtype)])
    if dtype.name in REFUSED_DTYPES:
        with pytest.raises(offrun.Unsupported, match=f"input 'x' .*{dtype.name}"):
            blocking.compile(passthrough)
        return
    loaded = blocking.compile(passthrough).load()
    bits = np.random.default_rng(0).integers(0, 2 if dtype.kind == "b" else 256, 1 << 17, np.uint8)
    for x in (bits.view(dtype), bits.view(dtype)[::-3], np.empty(0, dtype)):
        y = np.asarray(loaded(x)[0])
        assert (y.dtype, y.shape, y.tobytes()) == (dtype, x.shape, x.tobytes())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn"])
def test_a_scalar_stays_a_scalar(blocking, dtype):
    loaded = blocking.compile(unary("Identity", (), dtype)).load()
    assert described(loaded.outputs) == [f"y: {dtype}[]"]
    y = loaded(np.array(1.5, dtype))[0]
    assert (y.shape, y.dtype, y.item()) == ((), dtype, 1.5)


FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, [4])


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (helper.make_sequence_type_proto(FLOATS), "sequence"),
        (helper.make_optional_type_proto(FLOATS), "optional"),
        (helper.make_map_type_proto(TensorProto.INT64, FLOATS), "map"),
        (helper.make_sparse_tensor_type_proto(TensorProto.FLOAT, [4]), "sparse_tensor"),
        (helper.make_tensor_type_proto(TensorProto.STRING, [4]), r"tensor\(string\)"),
        (helper.make_tensor_type_proto(TensorProto.INT4, [4]), r"tensor\(int4\)"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_other_types_are_refused_by_name(blocking, kind, name):
    odd, identity = helper.make_value_info("odd", kind), [node("Identity", ["x"], ["y"])]
    with pytest.raises(offrun.Unsupported, match=f"input 'odd' has the ONNX type {name}"):
        blocking.compile(program(identity, [value("x"), odd], [value("y")]))
    with pytest.raises(offrun.Unsupported, match=f"output 'odd' has the ONNX type {name}"):
        blocking.compile(program(identity, [value("x")], [odd]))


@pytest.mark.parametrize("size", [4, 4096])
def test_an_initializer_that_is_an_input_is_replaced_for_one_handle_only(blocking, size):
    x, w = np.arange(size, dtype=np.float32), np.full(size, 10, np.float32)
    inputs = [value("w", [size]), value("unused", [size]), value("x", [size])]
    executable = blocking.compile(program(ADD, inputs, [value("y", [size])], {"w": w, "unused": w}))
    assert [spec.name for spec in executable.inputs] == ["x"]
    assert [spec.name for spec in executable.embedded_weights] == ["w", "unused"]
    changed, untouched = executable.load(), executable.load()
    changed.load_params({"w": -w, "unused": w})
    np.testing.assert_array_equal(changed(x)[0], x - 10)
    np.testing.assert_array_equal(untouched(x)[0], x + 10)


@pytest.mark.parametrize("ir_version", [3, 10])
@pytest.mark.parametrize("size", [4, 4096])
def test_params_given_to_compile_stop_being_inputs(blocking, ir_version, size):
    x = np.arange(size, dtype=np.float32)
    source = program(ADD, [value("w", ["n"]), value("x", ["n"])], [value("y", ["n"])], opset=8, ir_version=ir_version)
    executable = blocking.compile(source, params={"w": x[::-1]})
    assert [spec.name for spec in executable.inputs + executable.embedded_weights] == ["x"]
    assert executable.load()(x)[0].tolist() == [size - 1] * size


def test_params_replace_an_initializer_under_any_input_names(blocking):
    source = program(ADD, [value("x"), value("w")], [value("y")], {"w": X})
    loaded = blocking.compile(source, params={"w": [1, 1, 1, 1]}, input_names=["a"], output_names=["b"]).load()
    assert loaded(a=X)["b"].tolist() == [1, 2, 3, 4]


def test_an_old_model_lists_its_constants_as_inputs(blocking):
    executable = blocking.compile(program(ADD, [value("w"), value("x")], [value("y")], {"w": X}, 8, 3))
    assert [spec.name for spec in executable.inputs + executable.embedded_weights] == ["x"]
    assert executable.load()(X)[0].tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_outputs_share_no_memory(blocking, dtype):
    ones = np.ones((1, 4), dtype)
    nodes = [node("Identity", ["x"], ["y"]), node("Identity", ["w"], ["folded"])]
    outputs = [value(name, [1, 4], dtype) for name in ("x", "y", "y", "w", "folded")]
    loaded = blocking.compile(program(nodes, outputs[:1], outputs, {"w": ones})).load()
    x = blocking.put(ones)
    for _ in range(2):
        [results] = loaded.execution([x]).run_sync()
        for result in results:
            np.testing.assert_array_equal(result.fetch(), ones)
            result.move_data(np.zeros_like(ones), [(0, 0, 0, 0, 4)])
        np.testing.assert_array_equal(x.fetch(), ones)


def test_bad_values_and_shapes_are_the_callers_error(blocking):
    gather = program([node("Gather", ["x", "i"], ["y"])], [value("x"), value("i", (), "int64")], [value("y", ())])
    loaded = blocking.compile(gather).load()
    with pytest.raises(offrun.InvalidArgument, match=r"Gather.*idx=9"):
        loaded(X, 9)
    assert loaded(X, 3)[0].item() == 3
    add = blocking.compile(program(ADD, [value("x", [None]), value("w", [None])], [value("y", [None])])).load()
    with pytest.raises(offrun.InvalidArgument, match=r"Add.*broadcast"):
        add(X, X[:3])


def test_a_result_that_cannot_fit_is_resource_exhausted(blocking):
    fill = program([node("ConstantOfShape", ["x"], ["y"])], [value("x", [1], "int64")], [value("y", [None])])
    loaded = blocking.compile(fill).load()
    with pytest.raises(offrun.ResourceExhausted):
        loaded([2**50])
    assert loaded([2])[0].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        (unary("Neg")[:-9], offrun.CompileError, "truncated or damaged"),
        (program([node("Neg", ["z"], ["y"])], [value("x")], [value("y")]), offrun.CompileError, "'z'"),
        (program([node("Neg", ["x"], ["y"])], [value("x")], []), offrun.CompileError, "no outputs"),
        (program(ADD, [value("x"), value("w", [3])], [value("y")]), offrun.CompileError, "Incompatible dimensions"),
        (program(ADD, [value("x"), value("w"), value("w")], [value("y")]), offrun.CompileError, "same name"),
        (unary("Frobnicate"), offrun.CompileError, "Frobnicate"),
        (unary("Relu", dtype="int16"), offrun.Unsupported, "Relu"),
        (unary("Tan", dtype="bfloat16"), offrun.CompileError, "bfloat16"),
        (program([], [value("x")], [value("x")], opset=999), offrun.Unsupported, "999"),
        (program([], [value("x")], [value("x")], ir_version=99), offrun.Unsupported, "IR version: 99"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_model_fails_at_compile(blocking, source, error, words):
    with pytest.raises(error, match=words):
        blocking.compile(source)


def test_a_damaged_model_runs_or_is_refused(blocking, tmp_path):
    whole = model([*ADD, node("Softmax", ["y"], ["z"], axis=0)], [value("x", ["n"]), value("w")], [value("z")])
    whole.graph.initializer.append(numpy_helper.from_array(X, "w"))
    tensor = whole.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, text in {"location": "w.bin", "offset": "0", "length": "16"}.items():
        tensor.external_data.add(key=key, value=text)
    (tmp_path / "w.bin").write_bytes(X.tobytes())
    random, refused = np.random.default_rng(0), 0
    for _ in range(300):
        damaged = bytearray(whole.SerializeToString())
        damaged[random.integers(3, len(damaged))] = random.integers(256)
        (tmp_path / "model.onnx").write_bytes(damaged)
        try:
            blocking.compile(tmp_path / "model.onnx").load()(X)
        except offrun.CompileError, offrun.Unsupported, offrun.InvalidArgument:
            refused += 1
    assert 0 < refused < 300


def test_options(blocking):
    for options in [{"optimization_level": 0}, {"runtime_options": {"threads": 1, "cpu_fallback": True}}]:
        assert blocking.compile(unary("Neg"), options=offrun.CompileOptions(**options)).load()(X)[0].tolist()[3] == -3
    for refused in [{"session.optimized_model_filepath": "model.onnx"}, {"threads": 0}, {"cpu_fallback": "maybe"}]:
        with pytest.raises(offrun.InvalidArgument, match="takes only 'threads'"):
            blocking.compile(unary("Neg"), options=offrun.CompileOptions(runtime_options=refused))


def test_many_threads_share_one_model(blocking):
    loaded = blocking.compile(unary("Neg", ["n"], "int32")).load()
    inputs = [np.full(1 + 997 * n, n, np.int32) for n in range(64)]
    with ThreadPoolExecutor(8) as pool:
        for x, (y,) in zip(inputs, pool.map(loaded, inputs), strict=True):
            np.testing.assert_array_equal(y, -x)


def test_an_idle_worker_uses_no_cpu(server, blocking):
    square = [value(name, [256, 256]) for name in "xy"]
    loaded = blocking.compile(program([node("MatMul", ["x", "x"], ["y"])], square[:1], square[1:])).load()
    assert loaded(np.ones((256, 256), np.float32))[0].tolist()[0][0] == 256
    [worker] = server.children("worker", "onnxruntime")
    eventually(lambda: worker.cpu_percent(0.3) == 0)


def test_only_a_worker_imports_onnxruntime_and_it_turns_telemetry_off_first():
    script = """
import os, sys
del os.environ["ORT_DISABLE_TELEMETRY"]

class Watch:
    def find_spec(name, path, target=None):
        if name == "onnxruntime" and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
            sys.exit("onnxruntime was about to be imported with telemetry on")

sys.meta_path.insert(0, Watch)
from offrun_server.runtimes import RuntimeSettings, onnxruntime
[provider] = onnxruntime.providers(RuntimeSettings())
assert not {"onnx", "onnxruntime"} & set(sys.modules)
provider.create()
assert "onnxruntime" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_onnx_is_told_from_the_other_formats(blocking):
    others = [each for each in vars(formats).values() if isinstance(each, formats.Format)]
    assert others and not any(each.matches(unary("Neg")) for each in others)
    assert not ONNX.matches(b"\x08\0\0\0\0\0\0\0")  # A serialized jax.export may start so.
    with pytest.raises(offrun.Unsupported, match="does not take stablehlo-text"):
        blocking.compile(programs.negate([4]), runtime="onnxruntime")
