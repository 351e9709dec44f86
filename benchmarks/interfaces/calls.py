"""One call of `x + x`, through every interface and on every runtime."""

import asyncio
import contextlib
import http.client
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grpc
import jax
import numpy as np
import onnx
import onnxruntime
import orjson
import tritonclient.grpc
import tritonclient.http
import tvm
from tvm.relax.frontend import nn

import offrun
from offrun.v1 import execution_pb2 as pb
from offrun.v1 import execution_pb2_grpc, tensor_pb2

from .timing import median, median_async, once, print_table, socket_echo

INPUTS = {"small": np.arange(21, dtype=np.int32).reshape(7, 3), "9 MB": np.ones((1531, 733), np.float64)}
RUNTIMES = ("pjrt", "onnxruntime", "tvm")


def build(runtime: str, x: Any, path: Path) -> Callable[[], object]:
    """Writes the program, and returns the same call on the runtime in this process."""
    if runtime == "pjrt":
        jitted = jax.jit(lambda x: x + x)
        path.write_bytes(jax.export.export(jitted)(x).serialize())
        return lambda: np.asarray(jitted(x))
    if runtime == "onnxruntime":
        kind = f"{'int32' if x.dtype.kind == 'i' else 'double'}{list(x.shape)}"
        text = f'<ir_version: 10, opset_import: ["" : 21]> main ({kind} x) => ({kind} y) {{ y = Add(x, x) }}'
        path.write_bytes(onnx.parser.parse_model(text).SerializeToString())
        session = onnxruntime.InferenceSession(path.read_bytes())
        return lambda: session.run(None, {"x": x})

    class Double(nn.Module):
        def forward(self, x: Any) -> Any:
            return x + x

    module, _ = Double().export_tvm({"forward": {"x": nn.spec.Tensor(x.shape, x.dtype.name)}})
    built = tvm.compile(module, tvm.target.Target({"kind": "llvm"}))
    built.export_library(str(path.with_suffix(".so")))
    path.with_suffix(".so").rename(path)
    forward = tvm.relax.VirtualMachine(built, tvm.cpu())["forward"]
    return lambda: forward(tvm.runtime.tensor(x)).numpy()


def checked(call: Callable[[], Any], x: Any) -> float:
    assert np.array_equal(np.reshape(call(), x.shape), x + x), "a wrong answer"
    return median(call)


def through_the_sdk(address: str, local: offrun.Client, path: Path, x: Any) -> Iterator[tuple[str, float]]:
    async def awaited(same_host: bool) -> float:
        async with offrun.aio.connect(address, same_host=same_host) as client:
            loaded = await (await client.compile(path)).load()
            return await median_async(lambda: loaded(x))

    for link, same_host in (("same host", True), ("gRPC", False)):
        with offrun.connect(address, same_host=same_host) as client:
            executable = client.compile(path, output_names=["y"])
            client.publish(path.name, executable)
            for kind, callee in (("blocking", executable.load()), ("published model", client.model(path.name))):
                yield f"SDK, {link}, {kind}", checked(lambda callee=callee: callee(x)[0], x)
        yield f"SDK, {link}, async", asyncio.run(awaited(same_host))
    loaded = local.compile(path).load()
    yield "`local()`", checked(lambda: loaded(x)[0], x)


def through_unary_calls(address: str, path: Path, x: Any) -> float:
    with grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)]) as channel:
        stub = execution_pb2_grpc.ExecutionServiceStub(channel)
        compiled = stub.Compile(pb.CompileRequest(program=pb.Program(data=path.read_bytes())))
        lease = [("offrun-lease", compiled.lease)]
        loaded = stub.Load(pb.LoadRequest(executable=compiled.executable), metadata=lease).loaded
        dtype = tensor_pb2.DataType(code=0 if x.dtype.kind == "i" else 2, bits=8 * x.itemsize)

        def call() -> Any:
            tensor = tensor_pb2.Tensor(dtype=dtype, shape=x.shape, data=x.tobytes())
            stub.SetInput(pb.SetInputRequest(loaded=loaded, index=0, tensor=tensor), metadata=lease)
            stub.Execute(pb.ExecuteRequest(loaded=loaded), metadata=lease)
            fetched = stub.FetchOutput(pb.FetchOutputRequest(loaded=loaded, index=0), metadata=lease)
            return np.frombuffer(fetched.tensor.data, x.dtype)

        return checked(call, x)


def through_stock_clients(addresses: tuple[str, str], model: str, x: Any) -> Iterator[tuple[str, float]]:
    datatype = "INT32" if x.dtype.kind == "i" else "FP64"
    for name, protocol, address in zip(
        ("gRPC", "HTTP"), (tritonclient.grpc, tritonclient.http), addresses, strict=True
    ):
        with protocol.InferenceServerClient(address) as client:

            def call(protocol: Any = protocol) -> Any:
                given = protocol.InferInput("x", list(x.shape), datatype).set_data_from_numpy(x)
                return client.infer(model, [given]).as_numpy("y")

            yield f"tritonclient, {name}", checked(call, x)

    with contextlib.closing(http.client.HTTPConnection(addresses[1])) as connection:

        def post() -> Any:
            given = {"name": "x", "datatype": datatype, "shape": x.shape, "data": x.reshape(-1)}
            body = orjson.dumps({"inputs": [given]}, option=orjson.OPT_SERIALIZE_NUMPY)
            connection.request("POST", f"/v2/models/{model}/infer", body)
            return orjson.loads(connection.getresponse().read())["outputs"][0]["data"]

        yield "REST with JSON", checked(post, x)


def through_the_command_line(address: str, path: Path, x: Any) -> float:
    np.save(given := path.with_name("x.npy"), x)
    command = [sys.executable, "-m", "offrun", "run", path, given, "-o", path.with_name("y.npy"), "--server", address]
    return min(once(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(2))


def measure(folder: Path, addresses: tuple[str, str]) -> None:
    table: dict[str, list[float]] = defaultdict(list)
    with offrun.local() as local:
        for x in INPUTS.values():
            for runtime in RUNTIMES:
                path = folder / f"{runtime}-{x.size}"
                times = [
                    ("Floor: the runtime in process", median(build(runtime, x, path))),
                    ("Floor: a raw TCP echo", statistics.median(socket_echo(x.nbytes))),
                    *through_the_sdk(addresses[0], local, path, x),
                    ("Three unary RPCs", through_unary_calls(addresses[0], path, x)),
                    *through_stock_clients(addresses, path.name, x),
                    ("`offrun run --server`", through_the_command_line(addresses[0], path, x)),
                ]
                for name, seconds in times:
                    table[name].append(seconds)
    columns = [f"{size}, {runtime}" for size in INPUTS for runtime in RUNTIMES]
    print_table(["Interface", *columns], [[name, *times] for name, times in table.items()])
