"""Valid programs that ask for too much."""

import numpy as np

T = "tensor<4xf32>"


def doubling_calls(levels):
    """Each function calls the one before it twice, so inlining takes time and memory without end."""
    first = f"func.func private @f0(%x: {T}) -> {T} {{ %y = stablehlo.cosine %x : {T}\n return %y : {T} }}"
    rest = [
        f"""func.func @{"main" if level == levels else f"f{level}"}(%x: {T}) -> {T} {{
          %a = func.call @f{level - 1}(%x) : ({T}) -> {T}
          %b = func.call @f{level - 1}(%a) : ({T}) -> {T}
          return %b : {T} }}"""
        for level in range(1, levels + 1)
    ]
    return "\n".join([first, *rest])


def large_scratch(count):
    """It returns its positive input, after it has sorted `count` floats."""
    t = f"tensor<{count}xf32>"
    return f"""func.func @main(%x: tensor<f32>) -> tensor<1xf32> {{
      %each = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<f32>) -> {t}
      %steps = stablehlo.iota dim = 0 : {t}
      %all = stablehlo.multiply %each, %steps : {t}
      %sorted = "stablehlo.sort"(%all) ({{ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
        stablehlo.return %less : tensor<i1> }}) {{dimension = 0 : i64}} : ({t}) -> {t}
      %second = stablehlo.slice %sorted [1:2] : ({t}) -> tensor<1xf32>
      return %second : tensor<1xf32> }}"""


def spread(count):
    """A scalar goes in, and `count` floats come out."""
    t = f"tensor<{count}xf32>"
    return f"""func.func @main(%x: tensor<f32>) -> {t} {{
      %all = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<f32>) -> {t}
      return %all : {t} }}"""


def nested(depth):
    """It returns its input, from inside `depth` regions."""
    opening = "".join(f'%r{level} = "stablehlo.case"(%i) ({{\n' for level in range(depth))
    values = ["%x", *(f"%r{level}" for level in reversed(range(1, depth)))]
    closing = "".join(f"stablehlo.return {value} : {T} }}) : (tensor<i32>) -> {T}\n" for value in values)
    start = "%i = stablehlo.constant dense<0> : tensor<i32>"
    return f"func.func @main(%x: {T}) -> {T} {{ {start}\n {opening}{closing} return %r0 : {T} }}"


def slow_to_compile(salt):
    """XLA folds this constant in billions of interpreted steps, which take little memory."""
    t, folded = "tensor<100000xf32>", "tensor<50001xf32>"
    return f"""// {salt}
    func.func @main() -> {folded} {{
      %all = stablehlo.constant dense<"0x{np.arange(100_000, dtype="<f4").tobytes().hex()}"> : {t}
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %y = "stablehlo.reduce_window"(%all, %zero) ({{ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %c = stablehlo.atan2 %a, %b : tensor<f32>
        stablehlo.return %c : tensor<f32> }}) {{window_dimensions = array<i64: 50000>}} : ({t}, tensor<f32>) -> {folded}
      return %y : {folded} }}"""


def chain(count):
    """An even `count` of negations."""
    steps = "".join(f"%x{step + 1} = stablehlo.negate %x{step} : {T}\n" for step in range(count))
    return f"func.func @main(%x0: {T}) -> {T} {{ {steps} return %x{count} : {T} }}"
