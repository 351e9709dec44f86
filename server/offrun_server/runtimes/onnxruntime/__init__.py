"""The `onnxruntime` runtime."""

import os

from offrun._programs.onnx_files import is_onnx

from ...programs.formats import Format
from ..interface import Provider, Runtime, RuntimeSettings

ONNX = Format("onnx", is_onnx)


def providers(settings: RuntimeSettings) -> list[Provider]:
    return [Provider("onnxruntime", [ONNX], _create, ("onnx", "onnxruntime"), "offrun[onnx]")]


def _create() -> Runtime:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is on by default, and is read on import.
    from .runtime import OnnxRuntime

    return OnnxRuntime()
