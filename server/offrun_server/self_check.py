"""Runs one small program on each runtime and device, and compares its result with NumPy's."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from offrun import Client, Error, InvalidArgument, RuntimeInfo

from .models.directory import refuse_one_model
from .runtimes.interface import RuntimeSettings, find_providers

_X = np.random.default_rng(0).standard_normal((8, 8), np.float32)
_EXPECTED = (_X + _X) @ _X


class Finding(NamedTuple):
    runtime: str
    device: str
    state: str  # "ok", "failed" or "absent".
    detail: str


def _stablehlo() -> bytes:
    return b"""!t = tensor<8x8xf32>
    func.func @main(%x: !t) -> !t {
      %twice = stablehlo.add %x, %x : !t
      %y = stablehlo.dot_general %twice, %x, contracting_dims = [1] x [0], precision = [HIGHEST, HIGHEST]
        : (!t, !t) -> !t
      return %y : !t
    }"""


def _onnx() -> bytes:
    import onnx

    text = """<ir_version: 10, opset_import: ["" : 21]>
        main (float[8, 8] x) => (float[8, 8] y) { twice = Add(x, x) y = MatMul(twice, x) }"""
    return bytes(onnx.parser.parse_model(text).SerializeToString())


def _tvm() -> bytes | None:
    if not any(map(shutil.which, ("g++", "gcc", "clang", "cc"))):  # To link the library.
        return None
    import tvm
    from tvm.relax.frontend import nn

    class Sample(nn.Module):  # type: ignore[misc]
        def forward(self, x: object) -> object:
            return nn.matmul(nn.add(x, x), x)

    module, _ = Sample().export_tvm({"forward": {"x": nn.spec.Tensor(_X.shape, "float32")}})
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "sample.so")
        tvm.compile(module, tvm.target.Target({"kind": "llvm"})).export_library(str(library))
        return library.read_bytes()


_SAMPLES: dict[str, Callable[[], bytes | None]] = {"stablehlo-text": _stablehlo, "onnx": _onnx, "tvm-library": _tvm}


def check_model_directory(path: Path) -> None:
    if not path.is_dir():
        raise InvalidArgument(f"there is no directory {path}")
    refuse_one_model(path)


def check_runtimes(client: Client) -> Iterator[Finding]:
    """`client` is of a server on this machine, which takes native code."""
    info = client.info()
    for name, runtime in info.runtimes.items():
        if runtime.error:
            yield Finding(name, "", "failed", runtime.error)
        for device in runtime.devices:
            try:
                yield Finding(name, device, "ok", f"{runtime.version}: {_check(client, name, runtime, device)}")
            except Exception as error:
                yield Finding(name, device, "failed", f"{runtime.version}: {error}")
    for name, provider in find_providers(RuntimeSettings()).items():
        if name not in info.runtimes:
            yield Finding(name, "", "absent", f"needs {provider.requirement}")
    if not any(device.startswith("cuda") for device in info.devices):
        yield Finding("pjrt, onnxruntime", "cuda", "absent", "needs an NVIDIA GPU with its driver, and offrun[cuda]")


def _check(client: Client, name: str, runtime: RuntimeInfo, device: str) -> str:
    if not np.array_equal(client.put(_X, device, name).fetch(), _X):
        raise Error("an array came back from the device changed")
    program = next((_SAMPLES[format]() for format in runtime.formats if format in _SAMPLES), None)
    if program is None:
        return "data goes there and back; no program could be built here to try"
    difference = np.abs(np.asarray(client.compile(program, name).load(device)(_X)[0]) - _EXPECTED).max()
    if not difference < 1e-3:
        raise Error(f"a result is {difference:.3g} away from NumPy's")
    return "a program's result matches NumPy's"
