"""What a program cannot reach: the server's secrets, its files and the network."""

import jax
import numpy as np
import pytest
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

import offrun
from tests.support import programs
from tests.support.servers import Server

T = "tensor<4xf32>"


def test_workers_inherit_what_runtimes_need_and_nothing_else(tmp_path):
    names = "HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "DATABASE_URL", "OTEL_EXPORTER_OTLP_HEADERS", "NVIDIA_API_KEY"
    env = {**dict.fromkeys(names, "hunter2"), "CUDA_VISIBLE_DEVICES": "", "OFFRUN_WORKER_VENDOR_KEY": "wanted"}
    with Server(tmp_path, env=env) as server, offrun.connect(server.address) as client:
        client.compile(programs.negate([4])).load()
        for child in (*server.children("worker"), *server.children("compiler")):
            inherited = child.environ()
            assert "hunter2" not in str(inherited) + str(child.cmdline())
            assert (inherited["CUDA_VISIBLE_DEVICES"], inherited["VENDOR_KEY"]) == ("", "wanted")
            assert child.net_connections("inet") == []


def calling(operation):
    return f"func.func @main(%x: {T}) -> {T} {{ {operation}\n return %y : {T} }}"


@pytest.mark.parametrize(
    "program",
    [
        calling(f'%y = "mhlo.custom_call"(%x) {{call_target_name = "system"}} : ({T}) -> {T}'),
        calling(f"%y = stablehlo.custom_call @lapack_sgetrf_ffi.system(%x) : ({T}) -> {T}"),
        calling(f'%y = stablehlo.custom_call @"Sharding\\00system"(%x) : ({T}) -> {T}'),
        calling(f"%y = func.call @inner(%x) : ({T}) -> {T}")
        + calling(f"%y = stablehlo.custom_call @system(%x) : ({T}) -> {T}").replace("@main", "private @inner"),
    ],
)
def test_a_custom_call_is_checked_wherever_and_however_it_is_written(blocking, program):
    with pytest.raises(offrun.PermissionDenied, match="system"):
        blocking.compile(program)


def test_a_host_callback_is_refused_in_hlo_too(blocking):
    def with_callback(x):
        return jax.pure_callback(np.sin, x, x)

    lowered = jax.jit(with_callback).lower(np.ones(4, np.float32))
    with pytest.raises(offrun.PermissionDenied, match="callback"):
        blocking.compile(lowered.compiler_ir("hlo").as_serialized_hlo_module_proto())


@pytest.mark.parametrize("size", ["4", "?"])
@pytest.mark.parametrize("binary", [False, True])
def test_no_stage_of_a_compile_quotes_the_file_that_a_location_names(blocking, tmp_path, size, binary):
    (tmp_path / "secret").write_text("the launch code\n")
    here, t = f'loc("{tmp_path / "secret"}":1:1)', f"tensor<{size}xf32>"
    program = f"""func.func @main(%x: {t} {here}, %n: tensor<1xi32>) -> tensor<?xf32> {{
        %y = stablehlo.dynamic_reshape %x, %n : ({t}, tensor<1xi32>) -> tensor<?xf32> {here}
        return %y : tensor<?xf32> {here} }} {here}"""
    if binary:
        with mlir.make_ir_context():
            program = stablehlo.serialize_portable_artifact(ir.Module.parse(program), "1.10.0")
    with pytest.raises(offrun.Error) as caught:
        blocking.compile(program).load()(np.ones(4, np.float32), [4])
    assert "launch code" not in str(caught.value)
