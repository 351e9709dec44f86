"""Finds GPUs, and makes sure that a session which was asked to use one does."""

import ctypes
from typing import Any

import onnxruntime

from offrun import Unsupported

PROVIDER = "CUDAExecutionProvider"
# onnxruntime does arithmetic on shapes on the CPU by design, as the GPU would have to hand each result back.
_SHAPE_ARITHMETIC = {
    *("Abs", "Add", "And", "Cast", "Ceil", "Clip", "Concat", "ConstantOfShape", "Div", "Equal", "Expand", "Floor"),
    *("Gather", "Greater", "Identity", "Less", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or", "Range", "ReduceProd"),
    *("Reshape", "Shape", "Size", "Slice", "Split", "Sqrt", "Squeeze", "Sub", "Transpose", "Unsqueeze", "Where"),
}


def find_devices() -> list[str]:
    if PROVIDER not in onnxruntime.get_available_providers():
        return []
    try:
        driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        return []
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    onnxruntime.preload_dlls()  # CUDA and cuDNN from wheels are not on the loader's path.
    return [f"cuda:{index}" for index in range(count.value)]


def check_placement(session: Any, device: str, cpu_fallback: bool) -> None:
    """onnxruntime turns to the CPU if the provider fails to start, and for each operator that the provider lacks."""
    if PROVIDER not in session.get_providers():
        raise Unsupported(
            f"onnxruntime's CUDA provider did not start on {device}; check that the server has the CUDA and cuDNN "
            "libraries that it needs, or hide the GPU from it with CUDA_VISIBLE_DEVICES="
        )
    on_gpu: set[str] = set()
    on_cpu: set[str] = set()
    for part in session.get_provider_graph_assignment_info():
        (on_gpu if part.ep_name == PROVIDER else on_cpu).update(node.op_type for node in part.get_nodes())
    if not cpu_fallback and (strays := sorted(on_cpu - _SHAPE_ARITHMETIC if on_gpu else on_cpu)):
        raise Unsupported(
            f"the operators {strays} would run on the CPU, not on {device}; to allow that, compile with "
            "CompileOptions(runtime_options={'cpu_fallback': True})"
        )
