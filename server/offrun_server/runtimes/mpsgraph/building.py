"""Makes a plan's calls on a real MPSGraph."""

from collections.abc import Callable, Sequence
from typing import Any

import Foundation
import MetalPerformanceShadersGraph as mps

from offrun import CompileError

from .plan import CALL, DATA_TYPES, Plan

# Takes a callee's name and its input tensors, and returns its output tensors.
Caller = Callable[[str, list[Any]], Sequence[Any]]


def data_type(dtype: str) -> int:
    return getattr(mps, DATA_TYPES[dtype])  # type: ignore[no-any-return]


def shaped_type(dtype: str, sizes: Sequence[int]) -> Any:
    return mps.MPSGraphShapedType.alloc().initWithShape_dataType_(list(sizes), data_type(dtype))


def build(graph: Any, plan: Plan, inputs: Sequence[Any], call: Caller) -> list[Any]:
    """Return the output tensors."""
    tensors = list(inputs)

    def decoded(argument: Any) -> Any:
        match argument:
            case list():
                return list(map(decoded, argument))
            case {"tensor": number}:
                return tensors[number]
            case {"enum": name}:
                return getattr(mps, name)
            case {"data": file}:
                return Foundation.NSData.dataWithBytes_length_(plan.files[file].data, len(plan.files[file]))
            case {"descriptor": [class_name, selector, arguments]}:
                descriptor = getattr(getattr(mps, class_name), selector)(*decoded(arguments))
                if descriptor is None:
                    raise CompileError(f"{class_name} refused {arguments}")
                return descriptor
        return argument

    for step in plan.steps or ():
        arguments = decoded(step.arguments)
        results = call(*arguments) if step.selector == CALL else [getattr(graph, step.selector)(*arguments)]
        for tensor, (dtype, sizes) in zip(results, step.results, strict=True):
            # Later calls were checked against the planned type, so with any other they could abort.
            check_result(tensor, dtype, sizes, step.selector)
        tensors += results
    return [tensors[number] for number in plan.targets]


def check_result(typed: Any, dtype: str, sizes: Sequence[int], origin: str) -> None:
    """`typed` is a tensor or a shaped type. MPSGraph may not know its rank or sizes yet."""
    found = None if typed.shape() is None else list(map(int, typed.shape()))
    fits = found is None or (len(found) == len(sizes) and all(a in (b, -1) for a, b in zip(found, sizes, strict=True)))
    if not fits or typed.dataType() != data_type(dtype):
        raise CompileError(
            f"{origin} gave MPSDataType {typed.dataType():#x} with the shape {found}, "
            f"but offrun expected {dtype}{list(sizes)}"
        )
