"""What is refused at compile, and what the error says."""

import subprocess
import sys
import tarfile

import numpy as np
import pytest

import offrun

from .builders import (
    KERNELS,
    GraphBuilder,
    archive_bytes,
    bytes_in_c,
    compile_c,
    factory_module,
    floats,
    modules_in_c,
    params_bytes,
    sized,
    sum_graph,
    u64,
)

W = floats(1, 2, 3, 4)


def test_native_code_needs_the_operator_s_consent(blocking, parts, kernels):
    for program in (kernels, parts(sum_graph()), archive_bytes([("lib0.o", b"")])):
        with pytest.raises(offrun.PermissionDenied, match="--allow-native-code"):
            blocking.compile(program)


def test_a_local_server_trusts_its_caller(parts):
    with offrun.local() as client:
        assert client.compile(parts(sum_graph(), {"w": W})).load()(W)[0].tolist() == [3, 6, 9, 12]


def test_neither_the_client_nor_the_front_imports_tvm():
    code = (
        "import sys, offrun, offrun_server.runtimes.tvm as runtime; runtime.providers(None);"
        "print([name for name in sys.modules if name.startswith('tvm')])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60) == "[]\n"


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        ("int cblas_sgemm(); KERNEL(dense) { return cblas_sgemm(); }", [], "undefined symbol: cblas_sgemm"),
        (
            'KERNEL(dense) { return call_back("tvm.contrib.cblas.matmul", t, count, 0, 0, 0); }',
            ["-s"],
            "it calls 'tvm.contrib.cblas.matmul', which this server lacks",
        ),
        (
            'static void* mine_packed; KERNEL(own) { return TVMBackendGetFuncFromEnv(0, "mine", &mine_packed); }',
            [],
            "it calls 'mine', which this server lacks",
        ),
        (modules_in_c(sized("_lib"), sized("cuda")), [], "it needs a 'cuda' device"),
        (modules_in_c(sized("dnnl_json")), [], "a module of kind 'dnnl_json'"),
        (
            bytes_in_c("__tvm_ffi__library_bin", sized(u64(3, 0, 1, 1, 1, 1) + sized("_lib") + sized("vulkan"))),
            [],
            "it needs a 'vulkan' device",
        ),
        (modules_in_c(*(factory_module(sum_graph(), {}, name) for name in "ab")), [], r"the graphs \['a', 'b'\]"),
    ],
    ids=["symbol", "contrib", "own function", "cuda", "dnnl", "vulkan", "two graphs"],
)
def test_what_a_library_needs_and_the_server_lacks_is_named(native, parts, tmp_path, source, flags, message):
    library = compile_c(tmp_path / "needy.so", KERNELS + source, *flags)
    with pytest.raises(offrun.Unsupported, match=f"library 'needy.so'.*{message}"):
        native.compile(parts(sum_graph(), library=library))


def test_a_library_for_another_processor_is_refused(native, kernels):
    data = bytearray(kernels.read_bytes())
    data[18] = 243
    with pytest.raises(offrun.Unsupported, match="built for riscv64"):
        native.compile(data)


@pytest.mark.parametrize(
    ("shape", "dtype", "device", "error", "message"),
    [
        ((4,), "float32", 2, offrun.Unsupported, "device 'cuda'"),
        ((4,), "int4", 1, offrun.Unsupported, "dtype 'int4'"),
        ((1 << 25, 1 << 25), "int8", 1, offrun.ResourceExhausted, f"needs {1 << 50} bytes"),
        ((-1,), "int8", 1, offrun.CompileError, r"a shape is \[-1\]"),
    ],
)
def test_a_graph_that_cannot_run_here_is_refused(native, parts, shape, dtype, device, error, message):
    graph = GraphBuilder()
    with pytest.raises(error, match=f"graph 'net.json'.*{message}"):
        native.compile(parts(graph.finish(graph.input("x", shape, dtype), device=device)))


@pytest.mark.parametrize("kernel", ["absent", "usleep"])
def test_a_kernel_must_be_the_library_s_own(native, parts, kernel):
    with pytest.raises(offrun.CompileError, match=f"library 'kernels.so': the graph calls '{kernel}'"):
        native.compile(parts(sum_graph(kernel)))


def test_a_library_with_no_graph_says_what_to_pass(native, kernels):
    with pytest.raises(offrun.InvalidArgument, match=r"offrun.TvmGraph\(library, graph, params\)"):
        native.compile(kernels)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"w": W[:3]}, r"weight 'w' is float32\[3\], but the graph takes float32\[4\]"),
        ({"w": W.astype(np.int32)}, r"weight 'w' is int32\[4\]"),
        ({"dense_weight": W}, r"\['dense_weight'\], but the graph takes \['w', 'x'\]"),
    ],
)
def test_params_must_fit_the_graph(native, parts, weights, message):
    with pytest.raises(offrun.CompileError, match=f"params 'net.params'.*{message}"):
        native.compile(parts(sum_graph(), weights))


@pytest.mark.parametrize("kept", [0, 0.1, 0.5, 0.99])
@pytest.mark.parametrize("role", ["library", "graph", "params"])
def test_a_truncated_part_is_named(native, parts, tmp_path, role, kept):
    paths = vars(parts(sum_graph(), {"w": W}))
    data = paths[role].read_bytes()
    (tmp_path / "cut").write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(offrun.CompileError, match=f"{role} 'cut' (is not valid|starts with b'')"):
        native.compile(offrun.TvmGraph(**paths | {role: tmp_path / "cut"}))


def test_a_truncated_params_file_is_named_by_load_params(native, parts, tmp_path):
    (tmp_path / "cut.params").write_bytes(params_bytes({"w": W})[:-1])
    with pytest.raises(offrun.InvalidArgument, match=r"cut.params is not.*'w' needs 16 bytes.*only 15 are left"):
        native.compile(parts(sum_graph())).load().load_params(tmp_path / "cut.params")


def test_a_length_inside_a_library_cannot_reach_past_its_symbol(native, tmp_path):
    library = compile_c(tmp_path / "long.so", bytes_in_c("__tvm_dev_mblob", u64(1 << 40, 0)))
    with pytest.raises(offrun.CompileError, match=f"library 'long.so' is not valid.*needs {1 << 40} bytes"):
        native.compile(offrun.TvmGraph(library))


def _link(kind):
    member = tarfile.TarInfo("lib0.o")
    member.type, member.linkname = kind, "other.o"
    return member


@pytest.mark.parametrize(
    ("member", "data", "error", "message"),
    [
        ("../lib0.o", b"", offrun.CompileError, "leaves the archive"),
        ("/lib0.o", b"", offrun.CompileError, "leaves the archive"),
        (_link(tarfile.SYMTYPE), b"", offrun.CompileError, "is a link"),
        (_link(tarfile.LNKTYPE), b"", offrun.CompileError, "is a link"),
        ("lib0.o", b"/* a linker script */" * 4, offrun.CompileError, "not an ELF file"),
        ("lib0.c", b"int x;", offrun.Unsupported, "export the library as a .so"),
    ],
)
def test_an_archive_holds_only_plain_object_files(native, member, data, error, message):
    with pytest.raises(error, match=f"member '[./]*lib0.*{message}"):
        native.compile(archive_bytes([(member, data)]))


def test_the_linker_s_complaint_reaches_the_caller(native, tmp_path):
    data = compile_c(tmp_path / "one.o", "int twice(void) { return 0; }").read_bytes()
    with pytest.raises(offrun.CompileError, match=r"(?s)could not be linked.*twice"):
        native.compile(archive_bytes([("a.o", data), ("b.o", data)]))


def test_options_and_devices_that_do_not_apply_are_refused(native, parts):
    program = parts(sum_graph())
    for name in ("threads", "function"):
        with pytest.raises(offrun.InvalidArgument, match=name):
            native.compile(program, options=offrun.CompileOptions(runtime_options={name: "main"}))
    with pytest.raises(offrun.Unsupported, match="cuda:0"):
        native.compile(program).load("cuda:0")
