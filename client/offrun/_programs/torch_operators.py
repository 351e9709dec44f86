"""Rewrites a program's operators as ones that reach onnxruntime with their meaning whole.

Many of the ONNX exporter's translations ignore an argument, or lose NaNs or digits. So torch's own definitions reduce
each operator to a core set, and the members of that set that would still go wrong are corrected or refused here.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from .._errors import Unsupported

aten = torch.ops.aten

# These have translations that are right, and that run faster than their definitions or keep an axis dynamic.
_KEPT = """
    all bilinear col2im conv1d conv2d conv3d det einsum embedding_bag empty_like fake_quantize_per_channel_affine
    fake_quantize_per_tensor_affine grid_sampler gru hann_window hardsigmoid hardswish im2col instance_norm layer_norm
    linalg_det linear logdet lstm matmul max_pool1d max_pool2d max_pool3d pad pixel_shuffle pixel_unshuffle prelu
    reflection_pad1d reflection_pad2d reflection_pad3d relu6 replication_pad1d replication_pad2d replication_pad3d
    reshape stack stft tile transpose tril triu upsample_bicubic2d upsample_linear1d upsample_nearest1d
    upsample_nearest2d upsample_nearest3d upsample_trilinear3d
""".split()  # noqa: SIM905

_corrections: dict[Any, Callable[..., Any]] = {}


def decompositions() -> dict[Any, Callable[..., Any]]:
    """The table for `ExportedProgram.run_decompositions`."""
    defaults = torch.export.default_decompositions().materialize()
    return {op: rule for op, rule in defaults.items() if op.overloadpacket.__name__ not in _KEPT} | _corrections


def translations() -> dict[Any, Callable[..., Any]]:
    """The exporter's `custom_translation_table`. Its own takes every Python number through float32."""
    from onnxscript import ir, opset18

    def scalar_tensor(value: Any, dtype: int = ir.DataType.FLOAT, *_: Any, **__: Any) -> Any:
        if isinstance(value, float):
            value = opset18.Constant(value=ir.tensor(value, ir.DataType.DOUBLE))
        return opset18.Cast(value, to=dtype)

    prims = torch.ops.prims  # torch's definitions use these two, which the exporter lacks.
    return {
        aten.scalar_tensor.default: scalar_tensor,
        prims.scalar_tensor.default: scalar_tensor,
        prims.view_of.default: lambda x: opset18.Identity(x),
    }


def _corrects(*operators: Any) -> Callable[[Callable[..., Any]], None]:
    """A correction gets the operator and its arguments. Its own calls to that operator are left as they are."""

    def register(correction: Callable[..., Any]) -> None:
        _corrections.update({operator: _unless_nested(operator, correction) for operator in operators})

    return register


def _unless_nested(operator: Any, correction: Callable[..., Any]) -> Callable[..., Any]:
    nested = False

    def decompose(*arguments: Any, **options: Any) -> Any:
        nonlocal nested
        if nested:
            return NotImplemented
        nested = True
        try:
            return correction(operator, *arguments, **options)
        finally:
            nested = False

    return decompose


@_corrects(aten.view.default)
def _view(op: Any, x: Any, shape: Any) -> Any:
    """A definition may lay its result out otherwise than the operator did, as attention's does."""
    return x.reshape(shape)


# Arguments that the exporter ignores.


@_corrects(aten.avg_pool2d.default, aten.avg_pool3d.default)
def _average_pool(op: Any, *arguments: Any) -> Any:
    if len(arguments) > 6 and arguments[6] is not None:
        raise Unsupported("ONNX's average pooling has no divisor_override; multiply the average instead")
    return op(*arguments)


@_corrects(aten._upsample_bilinear2d_aa.default, aten._upsample_bicubic2d_aa.default)
def _antialiased(op: Any, x: Any, size: Any, align_corners: bool, *scales: float | None) -> Any:
    if align_corners:
        raise Unsupported("an antialiased interpolate with align_corners weighs its pixels otherwise in ONNX")
    for before, after, scale in zip(x.shape[2:], size, scales, strict=False):
        exact = scale is None or scale % 1 == 0 or (isinstance(before, int) and before * scale == after)
        if not exact:
            raise Unsupported(
                "ONNX rounds the scale_factor of an antialiased interpolate; give size, or recompute_scale_factor=True"
            )
    return op(x, size, align_corners, *scales)


@_corrects(aten.lstm.input)
def _lstm(op: Any, x: Any, state: Any, *rest: Any) -> Any:
    if state[0].shape[-1] != state[1].shape[-1]:
        raise Unsupported("ONNX's LSTM has no proj_size")
    return op(x, state, *rest)


@_corrects(aten.scatter_reduce.two)
def _scatter_reduce(op: Any, x: Any, dim: int, index: Any, source: Any, reduce: str, include_self: bool = True) -> Any:
    index = _unwrapped(index, x, dim)
    if not include_self and reduce in ("amax", "amin"):  # Any one of a place's new values will do to start from.
        return op(x.scatter(dim, index, source), dim, index, source, reduce)
    if reduce != "mean":
        return op(x, dim, index, source, reduce, include_self=include_self)
    total = op(x, dim, index, source, "sum", include_self=include_self)
    count = op(torch.ones_like(x), dim, index, torch.ones_like(source), "sum", include_self=include_self)
    return total / count if x.is_floating_point() else total // count


# Indexes.


def _unwrapped(index: Any, x: Any, dim: int) -> Any:
    """torch refuses a negative index here, and ONNX would count it from the end. This puts it out of ONNX's range."""
    return torch.where(index < 0, index - (x.shape[dim] if x.ndim else 1), index)


@_corrects(aten.embedding.default)
def _embedding(op: Any, table: Any, index: Any, *rest: Any) -> Any:
    return op(table, _unwrapped(index, table, 0), *rest)


@_corrects(aten.gather.default, aten.index_select.default, aten.scatter.src, aten.scatter.value)
def _indexed(op: Any, x: Any, dim: int, index: Any, *rest: Any, **options: Any) -> Any:
    return op(x, dim, _unwrapped(index, x, dim), *rest, **options)


# NaNs, infinities and the sign of zero.


@_corrects(aten.amax.default, aten.amin.default, aten.max.default, aten.min.default)
def _extreme(op: Any, x: Any, axes: Any = (), keepdim: bool = False) -> Any:
    axes = axes or list(range(x.ndim))
    found = op(x) if op in (aten.max.default, aten.min.default) else op(x, axes, keepdim)
    return torch.where(x.isnan().any(axes, keepdim), math.nan, found) if x.is_floating_point() else found


@_corrects(aten.linalg_vector_norm.default)
def _norm(op: Any, x: Any, order: float = 2, axes: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    if abs(order) != math.inf:
        return op(x, order, axes or list(range(x.ndim)), keepdim, dtype=dtype)
    return (torch.amax if order > 0 else torch.amin)(x.abs().to(dtype), axes or (), keepdim)


@_corrects(aten.argmax.default, aten.argmin.default)
def _place_of_extreme(op: Any, x: Any, axis: int | None = None, keepdim: bool = False) -> Any:
    if not x.is_floating_point():
        return op(x, axis, keepdim)
    nans = x.isnan().int()
    any_nan = nans.amax(() if axis is None else axis, keepdim) > 0
    return torch.where(any_nan, nans.argmax(axis, keepdim), op(x, axis, keepdim))


@_corrects(aten.max.dim, aten.min.dim)
def _extreme_and_place(op: Any, x: Any, *axis: Any) -> Any:
    if not x.is_floating_point():
        return op(x, *axis)
    (value, place), (any_nan, first_nan) = op(x, *axis), x.isnan().int().max(*axis)
    return torch.where(any_nan > 0, math.nan, value), torch.where(any_nan > 0, first_nan, place)


@_corrects(aten.clamp.default)
def _clamp(op: Any, x: Any, low: Any = None, high: Any = None) -> Any:
    if (low is None) == (high is None) or not x.is_floating_point():
        return op(x, low, high)
    # ONNX would put the largest finite number in place of the missing bound.
    return torch.maximum(*_alike(x, low)) if high is None else torch.minimum(*_alike(x, high))


@_corrects(aten.sign.default)
def _sign(op: Any, x: Any) -> Any:
    return torch.where(x.isnan(), 0, op(x)) if x.is_floating_point() else op(x)


@_corrects(aten.signbit.default)
def _signbit(op: Any, x: Any) -> Any:
    return (x < 0) | (1 / x < 0) if x.is_floating_point() else op(x)


@_corrects(aten.atan2.default)
def _atan2(op: Any, y: Any, x: Any) -> Any:
    slope = torch.where(y == 0, 0 * x.sign(), torch.where(y.abs() == x.abs(), 1, y / x)).abs()
    angle = torch.where(x.isnan(), math.nan, slope.atan())
    angle = torch.where(x.signbit(), math.pi - angle, angle)
    return torch.where(y.signbit(), -angle, angle)


@_corrects(aten.angle.default)
def _angle(op: Any, z: Any) -> Any:
    if z.is_complex():
        return torch.atan2(*reversed(torch.view_as_real(z).unbind(-1)))
    return torch.atan2(torch.zeros_like(z), z) if z.is_floating_point() else op(z)


# Digits.


@_corrects(aten.log1p.default)
def _log1p(op: Any, x: Any) -> Any:
    """The last factor undoes the rounding of `1 + x`."""
    rounded = 1.0 + x
    return torch.where((rounded == 1) | (x == math.inf), x, rounded.log() * (x / (rounded - 1)))


@_corrects(aten.expm1.default)
def _expm1(op: Any, x: Any) -> Any:
    half = torch.tanh(x / 2)
    return torch.where(x.abs() < 1, 2 * half / (1 - half), x.exp() - 1)


@_corrects(aten.special_erfcx.default)
def _erfcx(op: Any, x: Any) -> Any:
    raise Unsupported("ONNX has no erfcx, which log_ndtr uses too, and the exporter's formula fails in the tail")


def _alike(a: Any, b: Any) -> list[Any]:
    dtype = torch.result_type(a, b)
    return [each.to(dtype) if torch.is_tensor(each) else torch.scalar_tensor(each, dtype=dtype) for each in (a, b)]


def _overshoots(rest: Any, divisor: Any) -> Any:
    return (rest != 0) & ((rest < 0) != (divisor < 0))


@_corrects(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def _remainder(op: Any, a: Any, b: Any) -> Any:
    if not torch.result_type(a, b).is_floating_point:
        return op(a, b)
    a, b = _alike(a, b)
    rest = a.fmod(b)
    return torch.where(_overshoots(rest, b), rest + b, rest)


@_corrects(aten.floor_divide.default)
def _floor_divide(op: Any, a: Any, b: Any) -> Any:
    a, b = _alike(a, b)
    if not a.is_floating_point():
        return op(a, b)
    rest = a.fmod(b)
    return torch.where(b == 0, a / b, ((a - rest) / b).round() - _overshoots(rest, b).to(a.dtype))


@_corrects(aten.div.Tensor_mode, aten.div.Scalar_mode)
def _divide(op: Any, a: Any, b: Any, rounding_mode: str | None) -> Any:
    if rounding_mode == "floor":
        return torch.floor_divide(a, b)
    if rounding_mode is None or torch.result_type(a, b).is_floating_point:
        return op(a, b, rounding_mode=rounding_mode)
    a, b = _alike(a, b)
    return torch.floor_divide(a, b) + ((a % b != 0) & ((a < 0) != (b < 0))).to(a.dtype)


@_corrects(aten.sum.dim_IntList)
def _sum(op: Any, x: Any, *axes: Any, **options: Any) -> Any:
    if x.dtype != torch.int64 or options.get("dtype") not in (None, torch.int64):
        return op(x, *axes, **options)
    # onnxruntime adds integers as float64, which holds the sum of each half exactly.
    high = (x + (1 << 31)) // (1 << 32)
    return op(high, *axes) * (1 << 32) + op(x - high * (1 << 32), *axes)


@_corrects(aten.log2.default, aten.log10.default)
def _logarithm(op: Any, x: Any) -> Any:
    return x.log() / math.log(2 if op is aten.log2.default else 10) if x.dtype == torch.float64 else op(x)


@_corrects(aten.full.default, aten.full_like.default)
def _full(op: Any, shape: Any, value: Any, **options: Any) -> Any:
    zeros = op(shape, 0.0 if isinstance(value, float) else value, **options)
    if zeros.dtype != torch.float64 or not isinstance(value, float):
        return op(shape, value, **options)
    return zeros + torch.scalar_tensor(value, dtype=torch.float64)


@_corrects(aten.linspace.default, aten.linspace.Tensor_Tensor, aten.linspace.Tensor_Scalar, aten.linspace.Scalar_Tensor)
def _linspace(op: Any, start: Any, end: Any, steps: Any, **options: Any) -> Any:
    if (dtype := options.get("dtype")) is None or dtype.is_floating_point:
        return torch._refs.linspace(start, end, steps, **options)
    # torch rounds the ends first, and steps between them in float64.
    start, end = (each.to(dtype) if torch.is_tensor(each) else int(each) for each in (start, end))
    return torch._refs.linspace(start, end, steps, dtype=torch.float64).to(dtype)


@_corrects(aten.arange.start_step)
def _arange(op: Any, start: Any, end: Any, step: Any = 1, **options: Any) -> Any:
    steps = op(start, end, step, **options)
    if not steps.is_floating_point() or not any(isinstance(each, float) for each in (start, end, step)):
        return steps
    return (op(0, steps.shape[0], 1).double() * step + start).to(steps.dtype)
