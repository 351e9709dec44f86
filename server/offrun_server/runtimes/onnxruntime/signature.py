"""ONNX's types as offrun's."""

import re
from typing import Any

import onnx

from offrun import CompileError, TensorSpec, Unsupported
from offrun._dtypes import DType, all_codes
from offrun._signature import ANY_SIZE

_TYPE_NAMES = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}
_ALL = {number: onnx.helper.tensor_dtype_to_np_dtype(number) for number in onnx.helper.get_all_tensor_dtypes()}
# onnxruntime has no complex tensors.
DTYPES: dict[int, DType] = {
    number: dtype for number, dtype in _ALL.items() if dtype in all_codes() and dtype.kind != "c"
}
ELEMENT_TYPES = {dtype: number for number, dtype in DTYPES.items()}
_BY_ORT_NAME = {f"tensor({_TYPE_NAMES[number]})": dtype for number, dtype in DTYPES.items()}
# Exporters give one such name to every dynamic axis, and do not mean that the sizes are equal.
_PLACEHOLDER = re.compile(r"[\W\d_]*|none|null|nan|unk|unknown", re.IGNORECASE)


def declared_spec(role: str, value: Any) -> TensorSpec:
    """A graph's input or output. An output may leave its type to be inferred."""
    kind, tensor = value.type.WhichOneof("value"), value.type.tensor_type
    if not value.name or not isinstance(value.name, str) or (kind is None and role == "input"):
        raise CompileError(f"the model's {role} {value.name!r} must have a type and a name in UTF-8")
    if kind is None:
        return TensorSpec(value.name, None, ())
    if kind != "tensor_type":
        raise _refusal(role, value.name, kind.removesuffix("_type"))
    if tensor.elem_type not in DTYPES:
        raise _refusal(role, value.name, f"tensor({_TYPE_NAMES.get(tensor.elem_type, tensor.elem_type)})")
    if not tensor.HasField("shape"):  # A spec has no way to fix the dtype alone, so onnxruntime checks it.
        return TensorSpec(value.name, None, ())
    sizes = [size.dim_value if size.HasField("dim_value") else size.dim_param for size in tensor.shape.dim]
    return TensorSpec(value.name, DTYPES[tensor.elem_type], tuple(map(_size, sizes)))


def inferred_spec(declared: TensorSpec, output: Any) -> TensorSpec:
    """An output as a session sees it, which reports a scalar and an unknown rank alike."""
    if output.type not in _BY_ORT_NAME:
        raise _refusal("output", output.name, output.type)
    if not output.shape and (declared.dtype is None or declared.shape):
        return TensorSpec(output.name, None, ())
    return TensorSpec(output.name, _BY_ORT_NAME[output.type], tuple(map(_size, output.shape)))


def dtype_of(argument: Any) -> DType | None:
    """The dtype of a session's input or output."""
    return _BY_ORT_NAME.get(argument.type)


def _size(size: object) -> int | str:
    if isinstance(size, str):
        return ANY_SIZE if _PLACEHOLDER.fullmatch(size) else size
    return size if isinstance(size, int) and size >= 0 else ANY_SIZE


def _refusal(role: str, name: str, kind: str) -> Unsupported:
    return Unsupported(
        f"{role} {name!r} has the ONNX type {kind}, but must be a dense tensor of bools, or of integers or floats "
        "of 8 to 64 bits; export the model with such inputs and outputs"
    )
