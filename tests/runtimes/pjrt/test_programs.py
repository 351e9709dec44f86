"""Formats, names, weights, shapes and compile options, on both drivers."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxlib.mlir.dialects import stablehlo
from safetensors.numpy import save_file

import offrun
from offrun._dtypes import all_codes
from offrun_server.engine.executables import MAX_SHAPES
from tests.support import programs
from tests.support.devices import ON_GPU, PLATFORM, cpu_only

X = np.array([1, 2, 3, 4], np.float32)


def export(fn, *args, platforms=(PLATFORM,), donate_argnums=(), **kwargs):
    return jax.export.export(jax.jit(fn, donate_argnums=donate_argnums), platforms=platforms)(*args, **kwargs)


def symbolic(*shapes):
    scope = jax.export.SymbolicScope()
    return [jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), np.float32) for shape in shapes]


def names(specs):
    return [spec.name for spec in specs]


def test_every_format_gives_the_same_answer(blocking, runtime, tmp_path):
    def double(x):
        return x * 2

    exported, lowered = export(double, X), jax.jit(double).lower(X)
    (tmp_path / "saved on Windows.mlir").write_text(lowered.as_text(), "utf-8-sig", newline="\r\n")
    for program in (
        exported,
        exported.serialize(),
        exported.mlir_module(),
        exported.mlir_module_serialized,
        stablehlo.serialize_portable_artifact_str(lowered.as_text(), "1.0.0"),
        lowered.compiler_ir("hlo").as_serialized_hlo_module_proto(),
        tmp_path / "saved on Windows.mlir",
    ):
        assert blocking.compile(program, runtime).load()(X)[0].tolist() == [2, 4, 6, 8]


def test_an_hlo_proto_may_have_several_outputs(blocking, runtime):
    proto = jax.jit(lambda x, y: (x + y, x.sum())).lower(X, X).compiler_ir("hlo").as_serialized_hlo_module_proto()
    assert [each.tolist() for each in blocking.compile(proto, runtime).load()(X, X)] == [[2, 4, 6, 8], 10]


def test_names_are_the_programs_own_and_unused_arguments_stay_inputs(blocking, runtime):
    def model(state, x, unused, *, scale, bias):
        return {"logits": state["w"] * x * scale + bias, "pair": (x, x + 1)}

    exported = export(model, {"w": X, "spare": X}, X, X, scale=X, bias=X)
    for program in (exported, exported.serialize()):
        loaded = blocking.compile(program, runtime).load()
        assert names(loaded.inputs) == ["state.spare", "state.w", "x", "input_3", "bias", "scale"]
        assert names(loaded.outputs) == ["logits", "pair.0", "pair.1"]
        outputs = loaded(state={"w": X, "spare": 0 * X}, x=X + 1, input_3=0 * X, scale=X * 10, bias=X + 100)
        assert outputs["logits"].tolist() == (X * (X + 1) * X * 10 + X + 100).tolist()
    from_text = blocking.compile(exported.mlir_module(), runtime)
    assert names(from_text.inputs) == ["state.w", "x", "bias", "scale"]
    assert names(from_text.outputs) == ["logits", "pair.0", "pair.1"]


def test_unnamed_values_are_numbered_and_can_be_renamed(blocking):
    two = programs.identity("tensor<4xf32>", "tensor<4xf32>")
    assert names(blocking.compile(two).inputs) == ["input_0", "input_1"]
    assert names(blocking.compile(export(lambda x: (x, -x), X)).outputs) == ["output_0", "output_1"]
    renamed = blocking.compile(two, input_names=["a", "b"], output_names=["c", "d"], params={"a": X})
    assert (names(renamed.inputs), names(renamed.outputs)) == (["b"], ["c", "d"])
    assert names(blocking.compile(two, input_names=["rest"], params={0: X}).inputs) == ["rest"]
    for wrong in (["a"], ["a", "a"], ["a", ""]):
        with pytest.raises(offrun.InvalidArgument, match="must be 2 different names"):
            blocking.compile(two, input_names=wrong)


class Pair(NamedTuple):
    left: object
    right: object


def test_an_export_with_an_unregistered_named_tuple_needs_no_serializing(blocking):
    loaded = blocking.compile(export(lambda pair: Pair(pair.right, pair.left), Pair(X, X))).load()
    assert loaded({"pair.left": X, "pair.right": -X})["left"].tolist() == (-X).tolist()


def test_params_come_from_mappings_and_files(blocking, runtime, tmp_path):
    exported = export(lambda layer, x: layer["w"] * x + layer["b"], {"w": X, "b": np.float32(0)}, X)
    flat = {"layer.w": X, "layer.b": np.array(5, np.float32)}
    save_file(flat, tmp_path / "w.safetensors")
    np.savez(tmp_path / "w.npz", **flat)
    nested, numbered = {"layer": {"w": [1, 2, 3, 4], "b": 5}}, {0: np.float32(5), 1: X[::-1].copy()[::-1]}
    for params in (flat, nested, numbered, tmp_path / "w.safetensors", str(tmp_path / "w.npz")):
        assert blocking.compile(exported, runtime, params).load()(X)[0].tolist() == [6, 9, 14, 21]
        loaded = blocking.compile(exported, runtime).load()
        loaded.load_params(params)
        assert loaded(X)[0].tolist() == [6, 9, 14, 21]
    with pytest.raises(offrun.InvalidArgument, match=r"'layer.w' is float64\[4\], but the program takes float32\[4\]"):
        blocking.compile(exported, runtime, {"layer.w": X.astype(np.float64)})
    with pytest.raises(offrun.InvalidArgument, match=r"no input 'layer\.weight'"):
        blocking.compile(exported, runtime, {"layer.weight": X})


def test_folded_weights_of_every_dtype_keep_their_bits(blocking):
    bits = np.random.default_rng(0).integers(0, 256, 96, np.uint8)
    weights = [(bits % 2 if dtype.kind == "b" else bits).view(dtype) for dtype in all_codes()]
    program = programs.identity(*(programs.tensor_type(each.shape, each.dtype) for each in weights))
    outputs = blocking.compile(program, params=dict(enumerate(weights))).load()()
    assert [np.asarray(each).tobytes() for each in outputs] == [each.tobytes() for each in weights]


def test_large_weights_are_held_once_for_all_shapes(blocking, runtime):
    table = np.random.default_rng(0).standard_normal((3000, 1000), np.float32)
    [rows] = symbolic("batch, 1000")
    loaded = blocking.compile(
        export(lambda t, x, s: (x + t[7]) * s, table, rows, 1.0), runtime, {"t": table, "s": 2}
    ).load()
    before = blocking.info().memory_in_use
    for batch in (1, 2, 3):
        np.testing.assert_array_equal(loaded(table[:batch])[0], (table[:batch] + table[7]) * 2)
    assert blocking.info().memory_in_use - before <= table.nbytes


def test_symbolic_shapes_are_specialized_on_first_use_or_ahead(blocking, runtime):
    executable = blocking.compile(
        export(lambda x, y: jnp.concatenate([x, y]).T + 1, *symbolic("n, 3", "n, 3")), runtime
    )
    assert [str(spec) for spec in (*executable.inputs, *executable.outputs)] == [
        "x: float32[n, 3]",
        "y: float32[n, 3]",
        "output_0: float32[3, 2*n]",
    ]
    loaded, compiles = executable.load(), blocking.info().compiles
    assert executable.output_types((5, 3), y=np.ones((5, 3), np.float32))[0].shape == (3, 10)
    executable.specialize(jax.ShapeDtypeStruct((2, 3), np.float32), (2, 3))
    assert blocking.info().compiles == compiles + 2
    for n in (2, 5, 1, 2, 1):
        x = np.arange(3 * n, dtype=np.float32).reshape(n, 3)
        np.testing.assert_array_equal(loaded(x, -x)[0], np.concatenate([x, -x]).T + 1)
    assert blocking.info().compiles == compiles + 3
    [[submitted]] = loaded.execution([x, x]).submit()
    assert submitted.shape == submitted.fetch().shape == (3, 2)

    with pytest.raises(offrun.InvalidArgument, match="dimension 'n' is 1 in input 'x', but 2 in 'y'"):
        loaded(x, np.ones((2, 3), np.float32))


def test_a_shape_that_breaks_the_exports_constraints_is_refused(blocking):
    loaded = blocking.compile(export(lambda x: x.reshape(-1, 2), *symbolic("2*n"))).load()
    assert loaded(X)[0].shape == (2, 2)
    with pytest.raises(offrun.InvalidArgument, match="cannot take these shapes"):
        loaded(X[:3])


def test_text_with_unnamed_dynamic_sizes_runs(blocking, runtime):
    loaded = blocking.compile(programs.negate(["?"]), runtime).load()
    assert loaded.inputs[0].shape == ("?",)
    assert [loaded(X[:n])[0].tolist() for n in (0, 1, 4)] == [[], [-1], [-1, -2, -3, -4]]


def test_equal_compiles_in_flight_are_done_once(blocking):
    program, compiles = programs.negate(["?", 17]), blocking.info().compiles
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: blocking.compile(program).load()(np.ones((3, 17), np.float32)), range(8)))
    assert all(np.all(np.asarray(y) == -1) for (y,) in results)
    assert blocking.info().compiles == compiles + 1


def test_the_cache_of_compiled_shapes_is_bounded(blocking):
    loaded = blocking.compile(programs.negate(["?"], "int8")).load()
    for size in range(1, MAX_SHAPES + 2):
        loaded(np.ones(size, np.int8))
    hits = blocking.info().cache_hits
    loaded(np.ones(MAX_SHAPES, np.int8))
    assert blocking.info().cache_hits == hits
    assert loaded(np.ones(1, np.int8))[0].tolist() == [-1]
    assert blocking.info().cache_hits == hits + 1  # It was dropped from memory, and came back from disk.


def test_an_export_for_several_platforms_runs_and_one_for_another_says_how_to_export(blocking, runtime):
    def by_platform(x):
        return jax.lax.platform_dependent(x, cpu=lambda x: x + 1, default=lambda x: x + 100)

    loaded = blocking.compile(export(by_platform, X, platforms=("cuda", "cpu")), runtime).load()
    assert names(loaded.inputs) == ["x"]
    assert loaded(X)[0].tolist() == (X + (100 if ON_GPU else 1)).tolist()
    with pytest.raises(offrun.Unsupported, match=rf"exported for \['tpu'\].*platforms=\['{PLATFORM}'\]"):
        blocking.compile(export(by_platform, X, platforms=("tpu",)), runtime)


@cpu_only
def test_lapack_runs_on_jaxlib_and_is_refused_by_name_on_a_plugin_without_it(blocking, runtime):
    matrix = np.array([[4, 2], [2, 10]], np.float32)
    exported = export(jnp.linalg.cholesky, matrix)
    if runtime == "pjrt":
        np.testing.assert_allclose(blocking.compile(exported, runtime).load()(matrix)[0], [[2, 0], [1, 3]])
    else:
        with pytest.raises(offrun.Unsupported, match="lapack_spotrf_ffi"):
            blocking.compile(exported, runtime).load()(matrix)


def test_the_default_options_let_nan_through_max(blocking, runtime):
    loaded = blocking.compile(export(jnp.maximum, X, X), runtime).load()
    assert np.isnan(loaded(X, X * np.nan)[0]).all()
    assert np.isnan(loaded(X * np.nan, X)[0]).all()


def test_a_column_major_output_is_not_scrambled(blocking, runtime):
    program = """
    func.func @main(%x: tensor<2x3xf32> {mhlo.layout_mode = "{0,1}"})
        -> (tensor<2x3xf32> {mhlo.layout_mode = "{0,1}"}) {
      %y = stablehlo.negate %x : tensor<2x3xf32>
      return %y : tensor<2x3xf32>
    }"""
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(blocking.compile(program, runtime).load()(x)[0], -x)


def test_64_bit_values_are_not_narrowed(blocking, runtime):
    loaded = blocking.compile(programs.negate([], "int64"), runtime).load()
    assert int(loaded(2**62 + 1)[0]) == -(2**62) - 1
    assert float(blocking.compile(programs.negate([], "float64"), runtime).load()(1 + 2**-50)[0]) == -1 - 2**-50


def test_compile_options_reach_xla(blocking, runtime):
    options = offrun.CompileOptions(0, fast_math=True, runtime_options={"xla_cpu_prefer_vector_width": 128})
    assert blocking.compile(programs.negate([4]), runtime, options=options).load()(X)[0].tolist() == (-X).tolist()
    with pytest.raises(offrun.CompileError, match="xla_no_such_option"):
        blocking.compile(
            programs.negate([4]), runtime, options=offrun.CompileOptions(runtime_options={"xla_no_such_option": 1})
        )
    with pytest.raises(offrun.InvalidArgument, match="touch no file"):
        blocking.compile(
            programs.negate([4]), runtime, options=offrun.CompileOptions(runtime_options={"xla_dump_to": "1"})
        )


def test_an_invalid_program_gives_the_compilers_message_and_line(blocking, runtime):
    with pytest.raises(offrun.CompileError, match=r"line 5:\d+.*stablehlo.multiplied"):
        blocking.compile(programs.SUM_AND_PRODUCT.replace("multiply", "multiplied"), runtime)
    with pytest.raises(offrun.CompileError, match=r"line 6:\d+.*'func.return' op has 1 operands"):
        blocking.compile(programs.SUM_AND_PRODUCT.replace("%sum, %product : tensor<4xf32>,", "%sum :"), runtime)
    artifact = export(lambda x: x, X)
    for damaged in ("", "module {}", b"\x00\x01\x02", artifact.mlir_module_serialized[:60], artifact.serialize()[:90]):
        with pytest.raises(offrun.CompileError):
            blocking.compile(damaged, runtime)


@pytest.mark.parametrize("element", ["i4", "f4E2M1FN", "index"])
def test_a_type_that_cannot_be_carried_is_refused_by_name(blocking, element):
    with pytest.raises(offrun.Unsupported, match=element):
        blocking.compile(programs.identity(f"tensor<4x{element}>"))


def test_an_error_never_quotes_a_file_on_the_server(blocking, runtime, tmp_path):
    (tmp_path / "secret").write_text("the launch code\n")
    location = f'loc("{tmp_path / "secret"}":1:1)'
    for line in (
        '"stablehlo.add"(%x) : (tensor<4xf32>)',
        '"stablehlo.dynamic_reshape"(%x, %n) : (tensor<4xf32>, tensor<1xi32>)',
    ):
        program = f"""func.func @main(%x: tensor<4xf32>, %n: tensor<1xi32>) -> tensor<4xf32> {{
            %y = {line} -> tensor<?xf32> {location}
            %z = "stablehlo.convert"(%y) : (tensor<?xf32>) -> tensor<4xf32> {location}
            return %z : tensor<4xf32> }}"""
        with pytest.raises(offrun.Error) as caught:
            blocking.compile(program, runtime)
        assert "launch code" not in str(caught.value)


def test_a_program_that_is_too_new_names_both_versions(blocking):
    artifact = stablehlo.serialize_portable_artifact_str(programs.negate([4]), "1.10.0")
    with pytest.raises(offrun.Unsupported, match=rf"9\.10\.0.*{stablehlo.get_current_version()}"):
        blocking.compile(artifact.replace(b"v1.10.0", b"v9.10.0"))


def test_bytecode_that_is_not_portable_is_refused(blocking):
    from offrun_server.programs.stablehlo_entry import bytecode

    with pytest.raises(offrun.Unsupported, match="not a StableHLO portable artifact"):
        blocking.compile(bytecode(jax.jit(jnp.negative).lower(X).compiler_ir()))


def test_a_host_callback_is_refused(blocking):
    program = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
        %y = stablehlo.custom_call @xla_ffi_python_cpu_callback(%x) : (tensor<4xf32>) -> tensor<4xf32>
        return %y : tensor<4xf32> }"""
    with pytest.raises(offrun.PermissionDenied, match="xla_ffi_python_cpu_callback"):
        blocking.compile(program)


def test_a_program_that_kills_the_compiler_costs_only_its_sender(blocking):
    loaded = blocking.compile(programs.negate([4])).load()
    buffer = blocking.put(X)
    program = """func.func @main() -> tensor<4xf32> {
        %c = stablehlo.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf6E2M3FN>
        %b = stablehlo.optimization_barrier %c : tensor<4xf6E2M3FN>
        %y = stablehlo.convert %b : (tensor<4xf6E2M3FN>) -> tensor<4xf32>
        return %y : tensor<4xf32> }"""
    with pytest.raises(offrun.CompileError):
        blocking.compile(program)
    assert loaded(buffer)[0].tolist() == (-X).tolist()
    assert blocking.compile(programs.negate([1, 1, 9])).outputs[0].shape == (1, 1, 9)
