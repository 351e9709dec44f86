"""Small StableHLO programs."""

import numpy as np

_ELEMENTS = {
    "bool": "i1",
    "bfloat16": "bf16",
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
}


def tensor_type(shape, dtype="float32"):
    name = np.dtype(dtype).name
    element = _ELEMENTS.get(name) or "f8" + name.removeprefix("float8_").upper()
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def identity(*types):
    arguments = ", ".join(f"%a{index}: {each}" for index, each in enumerate(types))
    values = ", ".join(f"%a{index}" for index in range(len(types)))
    return f"func.func @main({arguments}) -> ({', '.join(types)}) {{ return {values} : {', '.join(types)} }}"


def negate(shape, dtype="float32"):
    t = tensor_type(shape, dtype)
    return f"func.func @main(%x: {t}) -> {t} {{ %y = stablehlo.negate %x : {t}\n return %y : {t} }}"


SUM_AND_PRODUCT = """
func.func @main(%x: tensor<4xf32> loc("x"), %y: tensor<4xf32> loc("y"))
    -> (tensor<4xf32> {jax.result_info = "result['sum']"}, tensor<4xf32> {jax.result_info = "result['product']"}) {
  %sum = stablehlo.add %x, %y : tensor<4xf32>
  %product = stablehlo.multiply %x, %y : tensor<4xf32>
  return %sum, %product : tensor<4xf32>, tensor<4xf32>
}
"""


def accumulate(size=4):
    """state + step, with the state donated."""
    t = tensor_type([size])
    return f"""
    func.func @main(%state: {t} {{tf.aliasing_output = 0 : i32}} loc("state"), %step: {t} loc("step")) -> {t} {{
      %next = stablehlo.add %state, %step : {t}
      return %next : {t}
    }}
    """


# Takes as long as its input says: several nanoseconds for each step. It returns the steps and a value that needs them.
SPIN = """
func.func @main(%steps: tensor<i64> loc("steps")) -> (tensor<i64>, tensor<f32>) {
  %zero = stablehlo.constant dense<0> : tensor<i64>
  %one = stablehlo.constant dense<1> : tensor<i64>
  %start = stablehlo.constant dense<1.0> : tensor<f32>
  %end:2 = stablehlo.while(%i = %zero, %x = %start) : tensor<i64>, tensor<f32>
  cond {
    %more = stablehlo.compare LT, %i, %steps : (tensor<i64>, tensor<i64>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i64>
    %y = stablehlo.cosine %x : tensor<f32>
    stablehlo.return %next, %y : tensor<i64>, tensor<f32>
  }
  return %end#0, %end#1 : tensor<i64>, tensor<f32>
}
"""
FOR_EVER = 2**62

# Takes about a second, which XLA can foresee. It returns 1 for 1.
_SQUARE = "tensor<1024x1024xf32>"
MATRIX_POWER = f"""
func.func @main(%x: tensor<f32>) -> tensor<f32> {{
  %size = stablehlo.constant dense<1024.0> : tensor<f32>
  %share = stablehlo.divide %x, %size : tensor<f32>
  %m0 = stablehlo.broadcast_in_dim %share, dims = [] : (tensor<f32>) -> {_SQUARE}
  {"".join(f"%m{n + 1} = stablehlo.dot %m{n}, %m{n} : ({_SQUARE}, {_SQUARE}) -> {_SQUARE} " for n in range(200))}
  %corner = stablehlo.slice %m200 [0:1, 0:1] : ({_SQUARE}) -> tensor<1x1xf32>
  %scalar = stablehlo.reshape %corner : (tensor<1x1xf32>) -> tensor<f32>
  %y = stablehlo.multiply %scalar, %size : tensor<f32>
  return %y : tensor<f32>
}}
"""

# Compiles, and fails when it runs, as no machine has 4 PB.
OUT_OF_MEMORY = """
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4x262144x1073741824xf32>) {
  %huge = stablehlo.broadcast_in_dim %x, dims = [0] : (tensor<4xf32>) -> tensor<4x262144x1073741824xf32>
  return %x, %huge : tensor<4xf32>, tensor<4x262144x1073741824xf32>
}
"""
