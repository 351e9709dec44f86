"""Which products are asked for the highest precision. `test_gpu.py` shows the effect."""

import re

import jax
import numpy as np
import pytest
from jax.interpreters import mlir
from jaxlib.mlir import ir

from offrun_server.runtimes.pjrt.precision import keep_float32


def precisions(text):
    module = ir.Module.parse(text, mlir.make_ir_context())
    keep_float32(module)
    assert module.operation.verify()
    return re.findall(r"<precision (HIGH\w*)>", module.operation.get_asm(print_generic_op_form=True))


@pytest.mark.parametrize(
    ("dtype", "asked", "expected"),
    [
        (np.float32, None, ["HIGHEST"]),
        (np.complex64, None, ["HIGHEST"]),
        (np.float32, "high", ["HIGH"]),
        (np.float32, "TF32_TF32_F32", []),
        (np.float16, None, []),
    ],
)
def test_only_a_float32_product_that_leaves_it_open_is_changed(dtype, asked, expected):
    def in_a_loop(x):
        return jax.lax.fori_loop(0, 3, lambda _, x: jax.lax.dot(x, x, precision=asked), x)

    program = jax.export.export(jax.jit(in_a_loop), platforms=["cuda"])(np.ones((2, 2), dtype))
    assert precisions(program.mlir_module()) == expected * 2


def test_a_convolution_is_changed():
    lowered = jax.jit(lambda x: jax.lax.conv(x, x, (1,), "SAME")).lower(np.ones((1, 1, 3), np.float32))
    assert precisions(lowered.as_text()) == ["HIGHEST"] * 2


@pytest.mark.parametrize("dialect", ["stablehlo", "mhlo"])
def test_a_product_with_no_precision_at_all_is_changed(dialect):
    text = f"""!t = tensor<2x2xf32>
    func.func @main(%x: !t) -> !t {{ %y = "{dialect}.dot"(%x, %x) : (!t, !t) -> !t  return %y : !t }}"""
    assert precisions(text) == ["HIGHEST"] * 2
