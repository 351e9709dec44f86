"""Exports the libraries for test_relax.py into a folder. It is a script, to keep TVM's LLVM out of pytest's process."""

import sys
from pathlib import Path

import numpy as np
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

Vector = R.Tensor((4,), "float32")
OFFSET = relax.const(np.array([10, 20, 30, 40], np.float32))
ROW = relax.const(np.array([[5, 6]], np.float32))


@I.ir_module
class Many:
    @T.prim_func(s_tir=True)
    def double(x: T.Buffer((4,), "float32")):
        for i in range(4):
            x[i] = x[i] * T.float32(2)

    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), w: Vector):
        return R.add(R.multiply(x, w), OFFSET)

    @R.function
    def nested(x: Vector):
        y = R.add(x, x)
        return (y, (x, OFFSET, R.sort(x)), y)

    @R.function
    def aliases(x: R.Tensor((1, 2), "float32")):
        y = R.add(x, x)
        return (y, x, ROW, y)

    @R.function
    def branches(flag: R.Tensor((), "bool"), x: Vector):
        if flag:  # noqa: SIM108
            result = Many.nested(x)[1]
        else:
            result = (OFFSET, x, x)
        return result

    @R.function
    def same(x: R.Tensor):
        return x

    @R.function
    def shaped(x: Vector, shape: R.Shape(["a", "b"])):
        return (R.shape_of(x), shape)

    @R.function
    def number(n: R.Prim("int64")):
        return n

    @R.function
    def in_place(x: Vector):
        return R.call_tir_inplace(Many.double, (x,), [0], Vector)

    @R.function
    def packed(weights: R.Tuple(Vector, Vector)):
        return weights[0]


@I.ir_module
class Pair:
    @R.function
    def forward(x: Vector):
        return (R.add(x, x), R.multiply(x, x))


@I.ir_module
class Needy:
    @R.function
    def main(x: Vector):
        return R.call_dps_packed("my.own.function", (x,), Vector)


@I.ir_module
class NeedyKernel:
    @T.prim_func(s_tir=True)
    def kernel(x: T.Buffer((4,), "float32"), y: T.Buffer((4,), "float32")):
        T.call_packed("my.own.function", x.data, y.data)

    @R.function
    def main(x: Vector):
        return R.call_tir(NeedyKernel.kernel, (x,), Vector)


@I.ir_module
class Kernels:
    @T.prim_func(s_tir=True)
    def add(x: T.Buffer((4,), "float32"), w: T.Buffer((4,), "float32"), y: T.Buffer((4,), "float32")):
        for i in T.parallel(4):
            y[i] = x[i] + w[i]


folder, target = Path(sys.argv[1]), tvm.target.Target({"kind": "llvm"})
for name, module in {"many": Many, "needy": Needy, "needy_kernel": NeedyKernel, "kernels": Kernels}.items():
    tvm.compile(module, target).export_library(str(folder / f"{name}.so"))
relax.build(Pair, target).export_library(str(folder / "pair.tar"))
relax.build(Pair, target, exec_mode="compiled").export_library(str(folder / "compiled.so"))
