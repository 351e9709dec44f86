"""The graph executor, through a server, on kernels written for these tests."""

import concurrent.futures
import platform
import shutil

import numpy as np
import pytest

import offrun
from offrun_server.runtimes.tvm.archive import link
from offrun_server.runtimes.tvm.elf import Elf
from tests.support.servers import eventually

from .builders import (
    KERNELS,
    GraphBuilder,
    archive_bytes,
    compile_c,
    factory_module,
    floats,
    modules_in_c,
    params_bytes,
    sized,
    sum_graph,
)

X, W = floats(1, 2, 3, 4), floats(10, 20, 30, 40)
RESULT = [21, 42, 63, 84]
MODULES = modules_in_c(factory_module(sum_graph("slow_add"), {"w": W}), sized("_lib"))


@pytest.fixture(scope="module")
def factory(tmp_path_factory):
    return compile_c(tmp_path_factory.mktemp("factory") / "factory.so", KERNELS + MODULES)


def test_weights_are_not_inputs_and_take_no_position(native, factory):
    executable = native.compile(factory)
    assert executable.runtime == "tvm"
    assert [str(spec) for spec in executable.inputs] == ["x: float32[4]"]
    assert [str(spec) for spec in executable.embedded_weights] == ["w: float32[4]"]
    loaded, out = executable.load(), np.zeros(4, np.float32)
    loaded.set_input(0, X)
    loaded.execute()
    loaded.fetch_output(0, out=out)
    assert out.tolist() == RESULT


def test_an_input_with_a_weight_s_name_stays_an_input(native, parts):
    graph = GraphBuilder()
    x, w = graph.input("p0", (4,)), graph.input("p0", (4,))
    executable = native.compile(parts(graph.finish(graph.call("add", [x, w], (4,))), {"p0": W}))
    assert [spec.name for spec in executable.inputs + executable.embedded_weights] == ["input_0", "p0"]
    assert executable.load()(X)[0].tolist() == [11, 22, 33, 44]


@pytest.mark.parametrize("mode", ["w:gz", "w"])
def test_an_archive_is_linked(native, tmp_path, mode):
    sources = {"lib0.o": KERNELS, "devc.o": MODULES}
    members = [(name, compile_c(tmp_path / name, source).read_bytes()) for name, source in sources.items()]
    assert native.compile(archive_bytes(members, mode)).load()(X)[0].tolist() == RESULT


def test_replaced_weights_belong_to_one_load(native, factory, tmp_path):
    executable = native.compile(factory)
    changed, untouched = executable.load(), executable.load()
    (tmp_path / "weights.bin").write_bytes(params_bytes({"w": -W}))
    changed.load_params(tmp_path / "weights.bin")
    for _ in range(2):
        assert changed(X)[0].tolist() == [-19, -38, -57, -76]
        assert untouched(X)[0].tolist() == RESULT


def test_a_params_file_overrides_a_factory_s_weights(native, factory, tmp_path):
    (tmp_path / "new.params").write_bytes(params_bytes({"w": X}))
    loaded = native.compile(offrun.TvmGraph(factory, params=tmp_path / "new.params")).load()
    assert loaded(X)[0].tolist() == [3, 6, 9, 12]


@pytest.mark.parametrize("params", [{"w": X}, {"w": [1, 2, 3, 4]}, {"x": floats(-17, -34, -51, -68)}])
def test_params_given_to_compile_are_absorbed(native, factory, params):
    executable = native.compile(factory, params=params)
    assert not set(params) & {spec.name for spec in executable.inputs + executable.embedded_weights}
    assert executable.load()(*[X] * len(executable.inputs))[0].tolist() == [3, 6, 9, 12]


def test_a_saved_package_keeps_all_three_parts(native, parts, tmp_path):
    native.compile(parts(sum_graph(), {"w": W})).save(tmp_path / "net.offrun")
    assert native.compile(tmp_path / "net.offrun").load()(X)[0].tolist() == RESULT


def test_an_output_stays_valid_after_the_next_run(native, factory):
    loaded = native.compile(factory).load()
    [[first]] = loaded.execution([X]).run_sync()
    [[second]] = loaded.execution([first]).run_sync()
    assert (first.fetch().tolist(), second.fetch().tolist()) == (RESULT, [41, 82, 123, 164])


def test_what_a_kernel_leaves_unwritten_holds_no_earlier_result(native, parts):
    graph = GraphBuilder()
    executable = native.compile(parts(graph.finish(graph.call("positives", [graph.input("x", (4,))], (4,)))))
    first, second = executable.load(), executable.load()
    assert first(W)[0].tolist() == [10, 20, 30, 40]
    assert second(floats(-1, 2, -3, -4))[0].tolist() == [2, 0, 0, 0]


def test_what_a_kernel_leaves_unwritten_reaches_no_later_kernel(native, parts):
    graph = GraphBuilder()
    found = graph.call("positives", [graph.input("x", (4,))], (4,))
    executable = native.compile(parts(graph.finish(graph.call("add", [found, found], (4,)))))
    assert executable.load()(W)[0].tolist() == [20, 40, 60, 80]
    assert executable.load()(floats(-1, 2, -3, -4))[0].tolist() == [4, 0, 0, 0]


def test_clients_that_run_at_once_get_their_own_results(native_server, factory):
    def work(number):
        with offrun.connect(native_server.address) as client:
            loaded = client.compile(factory).load()
            if number % 2:
                loaded.load_params({"w": W * number})
            for step in range(15):
                expected = X * step + 2 * W * (number if number % 2 else 1)
                assert loaded(X * step)[0].tolist() == expected.tolist()

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def test_the_storage_plan_is_honoured_and_everything_is_aligned(native, parts):
    graph = GraphBuilder()
    x, w = graph.input("x", (4,)), graph.input("w", (4,))
    first = graph.call("add", [x, w], (2, 2))
    second = graph.call("add", [x, w], (4,))
    reused = graph.call("add", [second, w], (4,), storage=first)
    seen = [x, w, first, second, reused]
    reports = [graph.call("inspect", seen, (5, 3), "int64", flatten=flatten) for flatten in (False, True)]
    loaded = native.compile(parts(graph.finish(*reports), {"w": W})).load()
    plain, flattened = map(np.asarray, loaded(X))
    ranks, misalignments, addresses = plain.T.tolist()
    assert (ranks, flattened[:, 0].tolist()) == ([1, 1, 2, 1, 1], [1] * 5)
    assert misalignments == [0] * 5
    assert addresses[2] == addresses[4] and len(set(addresses)) == 4


def test_inputs_in_shared_memory_are_aligned_for_the_kernels(native, parts):
    graph, size = GraphBuilder(), 100_016  # So that each input is 64 bytes further from alignment than the last.
    inputs = [graph.input(name, (size,)) for name in "abc"]
    heads = graph.call("inspect", inputs, (3, 3), "int64"), graph.call("add", inputs[:2], (size,))
    values = np.arange(size, dtype=np.float32)
    report, total = native.compile(parts(graph.finish(*heads))).load()(values, values[::-1], values)
    assert np.asarray(report)[:, 1].tolist() == [0, 0, 0]
    assert np.all(np.asarray(total) == size - 1)


def test_a_plan_that_writes_over_an_argument_changes_neither_a_buffer_nor_a_weight(native, parts):
    graph = GraphBuilder()
    x, w = graph.input("x", (4,)), graph.input("w", (4,))
    total = graph.call("add", [graph.call("add", [x, w], (4,), storage=x), w], (4,), storage=w)
    loaded = native.compile(parts(graph.finish(graph.call("__copy", [total], (4,))), {"w": W})).load()
    buffer = native.put(X)
    assert [loaded(buffer)[0].tolist() for _ in range(2)] == [RESULT, RESULT]
    assert buffer.fetch().tolist() == X.tolist()


def test_reshapes_and_copies_need_no_kernel(native, parts):
    graph = GraphBuilder()
    x, y = graph.input("x", (4,)), graph.input("y", (4,))
    square, other = (graph.call("__nop", [each], (2, 2), storage=each) for each in (x, y))
    outputs = native.compile(parts(graph.finish(square, graph.call("__copy", [other], (2, 2)), x))).load()(X, W)
    assert [output.tolist() for output in outputs] == [[[1, 2], [3, 4]], [[10, 20], [30, 40]], [1, 2, 3, 4]]


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_scalars_empty_tensors_and_odd_layouts_pass(native, parts, shape):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape[::-1]).T
    (y,) = native.compile(parts(sum_graph(shape=shape), {"w": np.ones(shape, np.float32)})).load()(x)
    assert (y.shape, y.tolist()) == (shape, (x + 2).tolist())


def test_a_wrong_type_is_refused_before_a_kernel_runs(native, factory):
    loaded = native.compile(factory).load()
    with pytest.raises(offrun.InvalidArgument, match=r"'x' is float32\[3\], but the program takes float32\[4\]"):
        loaded(X[:3])
    with pytest.raises(offrun.InvalidArgument, match=r"'w' is int32\[4\], but the program takes float32\[4\]"):
        loaded.load_params({"w": W.astype(np.int32)})


def test_a_lone_run_uses_the_whole_pool_and_hears_of_a_failure_in_it(native, parts):
    graph = GraphBuilder()
    x = graph.input("x", (1,))
    tasks = graph.call("parallel", [graph.call("add", [x, x], (1,))], (4,), "int32")
    loaded = native.compile(parts(graph.finish(tasks, graph.call("add", [x, x], (1,))))).load()
    for _ in range(200):  # The pool loses a failure only now and then.
        with pytest.raises(offrun.Error, match=r"(?s)kernel.* failed.*the input is negative"):
            loaded(floats(-1))
        assert loaded(floats(1))[0].tolist() == [3, 3, 3, 0]


def test_runs_at_once_divide_the_pool(native, parts):
    graph = GraphBuilder()
    x = graph.input("x", (1,))
    tasks = graph.call("parallel", [graph.call("slow_add", [x, x], (1,))], (4,), "int32")
    loaded = native.compile(parts(graph.finish(tasks))).load()

    def count_tasks(_=None):
        return loaded(floats(1))[0].tolist()[0]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        eventually(lambda: 1 in pool.map(count_tasks, range(8)))
    assert [count_tasks() for _ in range(4)] == [3] * 4
    two = offrun.CompileOptions(runtime_options={"threads": 2})
    assert native.compile(parts(graph.finish(tasks)), options=two).load()(floats(1))[0].tolist()[0] == 2


def test_all_the_sort_callbacks_are_served(native, parts):
    graph, shape = GraphBuilder(), (2, 5)
    x, counts = graph.input("x", shape), graph.input("counts", (2,), "int32")
    heads = [
        graph.call("sort", [x], shape),
        graph.call("argsort", [x], shape, "int64"),
        graph.call("argsort_nms", [x, counts], shape, "int32"),
        *graph.call_many("top_two", [x], [("float32", (2, 2)), ("int32", (2, 2))]),
    ]
    outputs = native.compile(parts(graph.finish(*heads))).load()([[1, 5, 5, 2, 9], [3, -1, 4, 0, 2]], [3, 5])
    assert [output.tolist() for output in outputs] == [
        [[9, 5, 5, 2, 1], [4, 3, 2, 0, -1]],
        [[4, 1, 2, 3, 0], [2, 0, 4, 3, 1]],
        [[1, 2, 0, 3, 4], [2, 0, 4, 3, 1]],
        [[9, 5], [4, 3]],
        [[4, 1], [2, 0]],
    ]


def test_a_failed_callback_says_why(native, parts):
    graph = GraphBuilder()
    loaded = native.compile(parts(graph.finish(graph.call("sort", [graph.input("x", (4,))], (4,))))).load()
    with pytest.raises(offrun.Error, match=r"kernel 'sort' failed.*Axis out of boundary"):
        loaded(X)


def test_weights_linked_by_storage_id_are_found(native, parts, tmp_path):
    lookup = """
    int _lookup_linked_param(int64_t* storage, int* codes, int count, void** result, int* code, void* resource) {
      static float w[] = {10, 20, 30, 40};
      *result = *storage == 0 ? w : 0, *code = *result ? 3 : 4;
      return 0;
    }"""
    library = compile_c(tmp_path / "linked.so", KERNELS + lookup)
    assert native.compile(parts(sum_graph(), library=library)).load()(X)[0].tolist() == RESULT


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has two conventions for float16")
def test_float64_rounds_to_float16_in_the_conventions_of_old_and_new_llvm(native, parts, tmp_path):
    source = """
    struct { uint64_t eax; double xmm0; } __truncdfhf2(double);
    KERNEL(halve) {
      for (int i = 0; i < size(t[0]); i++) {
        __auto_type registers = __truncdfhf2(((double*)t[0]->data)[i]);
        __builtin_memcpy((uint16_t*)t[1]->data + i, &registers.eax, 2);
        __builtin_memcpy((uint16_t*)t[2]->data + i, &registers.xmm0, 2);
      }
      return 0;
    }"""
    x, graph = np.array([1.5, -3.1, 1e-7, 0, np.inf, np.nan, 1 + 2**-11 + 2**-40]), GraphBuilder()
    heads = graph.call_many("halve", [graph.input("x", x.shape, "float64")], [("float16", x.shape)] * 2)
    # As an archive, since `cc` would link libgcc's function into the library itself.
    code = compile_c(tmp_path / "lib0.o", KERNELS + source).read_bytes()
    (tmp_path / "lib.tar").write_bytes(archive_bytes([("lib0.o", code)]))
    for output in native.compile(parts(graph.finish(*heads), library=tmp_path / "lib.tar")).load()(x):
        np.testing.assert_array_equal(output, x.astype(np.float16))


def test_a_c_compiler_s_linker_leaves_float16_rounding_to_the_runtime(tmp_path, monkeypatch):
    source = "short __truncdfhf2(double); short halve(double x) { return __truncdfhf2(x); }"
    code = compile_c(tmp_path / "lib0.o", source).read_bytes()
    monkeypatch.setattr(shutil, "which", {"cc": shutil.which("cc")}.get)
    assert "__truncdfhf2" in Elf(link(archive_bytes([("lib0.o", code)]))).symbols


def test_a_kernel_that_crashes_costs_only_its_call(native, parts):
    graph = GraphBuilder()
    loaded = native.compile(parts(graph.finish(graph.call("crash_if_negative", [graph.input("x", (1,))], (1,))))).load()
    with pytest.raises(offrun.WorkerCrashed):
        loaded(floats(-1))
    assert loaded(floats(7))[0].tolist() == [7]


def test_libraries_are_unloaded_and_hold_no_descriptor(native_server, parts):
    def cycle(size):
        with offrun.connect(native_server.address) as client:
            x = np.ones(size, np.float32)
            assert client.compile(parts(sum_graph(shape=(size,)))).load()(x, x)[0].tolist() == [3] * size
            with pytest.raises(offrun.CompileError):
                client.compile(parts(sum_graph("absent", (size,))))

    def libraries(process):
        with open(f"/proc/{process.pid}/maps") as maps:
            return {line.split()[4] for line in maps if "offrun-tvm" in line}

    cycle(1)
    processes = native_server.children("worker", "tvm") + native_server.children("compiler", "tvm")
    descriptors = [process.num_fds() for process in processes]
    for size in range(2, 30):
        cycle(size)
    eventually(lambda: not any(map(libraries, processes)))
    eventually(
        lambda: all(process.num_fds() <= before + 4 for process, before in zip(processes, descriptors, strict=True))
    )
