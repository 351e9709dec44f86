"""Keeps float32 exact on accelerators, whose matrix units would round its operands to 10 bits or fewer."""

from typing import Any

from jaxlib.mlir import ir

_PRODUCTS = {"dot", "dot_general", "ragged_dot", "convolution", "dynamic_conv"}
_ROUNDED = {"f32", "complex<f32>"}


def keep_float32(module: Any) -> None:
    """Ask for the highest precision in each product that does not name a precision or an algorithm itself."""

    def raise_precision(op: Any) -> Any:
        dialect, _, name = op.name.partition(".")
        attributes = op.attributes
        if name in _PRODUCTS and "algorithm" not in attributes:
            given = attributes["precision_config"] if "precision_config" in attributes else []
            unnamed = all("DEFAULT" in str(each) for each in given)
            if unnamed and any(str(operand.type.element_type) in _ROUNDED for operand in op.operands):
                highest = ir.Attribute.parse(f"#{dialect}<precision HIGHEST>")
                attributes["precision_config"] = ir.ArrayAttr.get([highest, highest])
        return ir.WalkResult.ADVANCE

    with module.context:
        module.operation.walk(raise_precision)
