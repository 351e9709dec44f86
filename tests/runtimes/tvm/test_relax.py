"""Libraries from today's TVM, through a server."""

import concurrent.futures
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import offrun
from offrun._dtypes import all_codes
from offrun_server.runtimes.tvm.relax_format import check_program
from tests.support.models import store
from tests.support.servers import Server

from .builders import floats, require_compiler, sum_graph, u64
from .damage import count_refusals, damaged

X, OFFSET = floats(4, 1, 3, 2), [10, 20, 30, 40]


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    require_compiler()
    folder = tmp_path_factory.mktemp("relax")
    subprocess.run([sys.executable, "-P", Path(__file__).with_name("relax_models.py"), folder], check=True, timeout=100)
    return folder


@pytest.fixture
def load(native, libraries):
    def load_function(name="main", **arguments):
        options = offrun.CompileOptions(runtime_options={"function": name})
        return native.compile(libraries / "many.so", options=options, **arguments).load()

    return load_function


def lists(outputs):
    return [output.tolist() for output in outputs]


def test_main_has_names_but_no_types_and_takes_any_batch(native, libraries):
    loaded = native.compile(libraries / "many.so").load()
    assert [(spec.name, spec.dtype) for spec in loaded.inputs] == [("x", None), ("w", None)]
    for rows in (1, 3, 0, 50_000):
        x = np.arange(rows * 4, dtype=np.float32).reshape(4, rows).T
        assert np.array_equal(loaded(w=X, x=x)["output_0"], x * X + OFFSET)


@pytest.mark.parametrize(
    ("w", "given"), [(X[:3], r"float32\[3\]"), (X.astype(np.float64), r"float64\[4\]"), (X[None], r"float32\[1, 4\]")]
)
def test_the_vm_s_check_is_an_invalid_argument(load, w, given):
    loaded = load()
    with pytest.raises(offrun.InvalidArgument, match=rf"input 'w' is {given}, but the program takes R.Tensor\(\(4,\)"):
        loaded(X[None], w)
    assert lists(loaded(X[None], X)) == [[[26, 21, 39, 44]]]


def test_weights_go_to_compile_or_to_load_params(load):
    later = load()
    later.load_params({"w": X})
    assert lists(load(params={"w": X})(X[None])) == lists(later(X[None])) == [[[26, 21, 39, 44]]]


def test_a_model_directory_chooses_the_function_and_the_weights(libraries, tmp_path):
    library = (libraries / "many.so").read_bytes()
    store(tmp_path / "models/weighted/1", many_so=library, model_toml='params = "w.npz"', config_json="{}")
    np.savez(tmp_path / "models/weighted/1/w.npz", w=X)
    store(tmp_path / "models/nested/1", many_so=library, model_toml='runtime_options = {function = "nested"}')
    with Server(tmp_path) as server, offrun.connect(server.address) as client:
        assert lists(client.model("weighted")(X[None])) == [[[26, 21, 39, 44]]]
        assert len(client.model("nested")(X)) == 5


def test_tuples_are_flattened_and_counted_without_a_run(load):
    nested, branches = load("nested"), load("branches")
    assert (len(nested.outputs), len(branches.outputs)) == (5, 3)
    assert lists(nested(X)) == [[8, 2, 6, 4], [4, 1, 3, 2], OFFSET, [1, 2, 3, 4], [8, 2, 6, 4]]
    assert lists(branches(np.array(True), X)) == [[4, 1, 3, 2], OFFSET, [1, 2, 3, 4]]
    assert lists(branches(np.array(False), X)) == [OFFSET, [4, 1, 3, 2], [4, 1, 3, 2]]


def test_an_output_shares_memory_with_nothing(native, load):
    loaded, x = load("aliases"), native.put(floats([1, 2]))
    [[doubled, same, constant, doubled_again]] = loaded.execution([x]).run_sync()
    for buffer in (doubled, same, constant):
        buffer.move_data(floats([0, 0]), [(0, 0, 0, 0, 2)])
        assert buffer.fetch().tolist() == [[0, 0]]
    assert lists([x.fetch(), doubled_again.fetch(), loaded(x)[2]]) == [[[1, 2]], [[2, 4]], [[5, 6]]]


def test_an_in_place_function_leaves_its_input_alone(native, load):
    x = native.put(X)
    assert lists([*load("in_place")(x), x.fetch()]) == [[8, 2, 6, 4], [4, 1, 3, 2]]


def test_every_dtype_round_trips(load):
    loaded = load("same")
    for dtype in all_codes():
        for shape in ((), (2, 3)):
            x = np.ones(shape, dtype)
            y = np.asarray(loaded(x)[0])
            assert (y.dtype, y.shape, y.tobytes()) == (dtype, shape, x.tobytes())


def test_a_shape_is_a_vector_of_integers(load):
    loaded = load("shaped")
    assert lists(loaded(X, [2, 7])) == [[4], [2, 7]]
    with pytest.raises(offrun.InvalidArgument, match=r"'shape' is float32\[4\], but the program takes a shape"):
        loaded(X, X)


@pytest.mark.parametrize("shape", [[-1, -3], [1 << 32, 1 << 32], np.array([1 << 63, 0], np.uint64)])
def test_a_shape_that_no_tensor_can_have_is_refused(load, shape):
    with pytest.raises(offrun.InvalidArgument, match=r"input 'shape' is \[.*\], which no tensor can have as its shape"):
        load("shaped")(X, shape)


def test_a_prim_is_one_number(load):
    assert lists(load("number")(7)) == [7]
    with pytest.raises(offrun.InvalidArgument, match="takes one number"):
        load("number")(X)


def test_threads_share_one_library(load):
    loaded = load()

    def work(number):
        x = np.full((2000, 4), number, np.float32)
        assert all(np.array_equal(loaded(x, X)[0], x * X + OFFSET) for _ in range(20))

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def test_an_archive_s_only_function_needs_no_naming(native, libraries):
    assert lists(native.compile(libraries / "pair.tar").load()(X)) == [[8, 2, 6, 4], [16, 1, 9, 4]]


def test_output_names_count_the_outputs_when_there_is_no_bytecode(native, libraries):
    with pytest.raises(offrun.Unsupported, match="compile it with 2 output_names"):
        native.compile(libraries / "compiled.so").load()(X)
    loaded = native.compile(libraries / "compiled.so", output_names=["sum", "square"]).load()
    assert loaded(X)["square"].tolist() == [16, 1, 9, 4]


def test_what_cannot_be_called_is_refused_at_compile(load):
    with pytest.raises(offrun.InvalidArgument, match=r"no function 'absent', only .*'nested'"):
        load("absent")
    with pytest.raises(offrun.Unsupported, match="parameter 'weights' is a tuple"):
        load("packed")


def test_a_graph_s_file_beside_a_library_is_named(native, libraries, parts):
    with pytest.raises(offrun.InvalidArgument, match=r"takes no graph file, but 'net\.json' is given as one"):
        native.compile(parts({}, library=libraries / "many.so"))


@pytest.mark.parametrize("name", ["needy.so", "needy_kernel.so"])
def test_a_missing_function_is_named_at_compile(native, libraries, name):
    with pytest.raises(offrun.Unsupported, match=r"it calls 'my\.own\.function'"):
        native.compile(libraries / name)


def test_a_damaged_program_is_named(native, libraries, tmp_path):
    data = bytearray((libraries / "many.so").read_bytes())
    data[data.index(b"relax.VMExecutable") + len("relax.VMExecutable") + 8] ^= 0xFF  # Its magic number.
    (tmp_path / "bad.so").write_bytes(data)
    with pytest.raises(offrun.CompileError, match=r"library 'bad\.so' is not valid: its Relax program does not start"):
        native.compile(offrun.TvmGraph(tmp_path / "bad.so"))


def test_lengths_in_a_program_are_checked_before_tvm_sees_them(libraries):
    library = (libraries / "many.so").read_bytes()
    start = library.index(b"relax.VMExecutable") + len("relax.VMExecutable")
    data = library[start + 8 :][: int.from_bytes(library[start : start + 8], "little")]
    check_program(data)
    sizes = range(0, len(data), 97)
    assert count_refusals(check_program, (data[:size] for size in sizes)) == len(sizes)
    assert count_refusals(check_program, damaged(data, range(2000), 200)) > 100
    with pytest.raises(ValueError, match=rf"constant \d+ has the shape \[{1 << 40}\], but only 16 bytes"):
        check_program(data.replace(u64(4, 16) + floats(*OFFSET).tobytes(), u64(1 << 40, 16, 0, 0)))
    with pytest.raises(offrun.Unsupported, match=r"format is '0\.99', but this server reads '0\.14'"):
        check_program(data.replace(b"0.14", b"0.99", 1))


def test_a_graph_can_call_today_s_kernels(native, libraries, parts):
    library = libraries / "kernels.so"
    assert lists(native.compile(parts(sum_graph(), {"w": X}, library)).load()(X)) == [[12, 3, 9, 6]]
    with pytest.raises(offrun.Error, match=r"kernel 'add' failed.*shape"):
        native.compile(parts(sum_graph(shape=(3,)), library=library)).load()(X[:3], X[:3])


def test_the_example_runs(native_server):
    require_compiler()
    example = Path(__file__).parents[3] / "examples" / "tvm_relax.py"
    printed = subprocess.check_output([sys.executable, example, native_server.address], text=True, timeout=100)
    assert "input 'x' is float32[5, 8]" in printed
    assert "match NumPy's" in printed


def test_the_worker_leaves_an_installed_torch_alone(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    with Server(tmp_path, env={"PYTHONPATH": str(tmp_path)}) as server, offrun.connect(server.address) as client:
        assert client.put(np.arange(3), runtime="tvm").fetch().tolist() == [0, 1, 2]
