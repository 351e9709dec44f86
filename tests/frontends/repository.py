"""The models that stock clients call in these tests."""

import numpy as np
from tritonclient.utils import np_to_triton_dtype, triton_to_np_dtype

from tests.runtimes.onnxruntime.onnx_models import node, program, unary, value
from tests.support import programs

DATATYPES = ["BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64", "FP16", "FP32", "FP64"]
X = np.arange(8, dtype=np.float32).reshape(2, 4)
MATH_CONFIG = """
backend: "onnxruntime"
max_batch_size: 8
input [ { name: "x" data_type: TYPE_FP32 dims: 4 format: FORMAT_NCHW }, { name: "y" data_type: TYPE_FP32 dims: 4 } ]
dynamic_batching {}
version_policy { all {} }
parameters { key: "metadata" value { string_value: "ours" } }
"""


def math(second):
    """Version 1's second output is a difference, and version 2's a product."""
    x, y, total, other = (value(name, ["batch", 4]) for name in ("x", "y", "sum", "other"))
    return program([node("Add", ["x", "y"], ["sum"]), node(second, ["x", "y"], ["other"])], [x, y], [total, other])


def write_models(folder, only=""):
    files = {
        "math/config.pbtxt": MATH_CONFIG,
        "math/1/model.onnx": math("Sub"),
        "math/2/model.onnx": math("Mul"),
        "spare/1/model.onnx": unary("Neg"),
        "spin/1/model.mlir": programs.SPIN,
        "bfloat/1/model.mlir": programs.identity("tensor<2xbf16>"),
        "complex/1/model.mlir": programs.identity("tensor<2xf32>").replace(
            "-> (tensor<2xf32>) { return %a0 : tensor<2xf32>",
            "-> tensor<2xcomplex<f32>> { %c = stablehlo.complex %a0, %a0 : tensor<2xcomplex<f32>> "
            "return %c : tensor<2xcomplex<f32>>",
        ),
        **{f"echo_{each}/1/model.onnx": unary("Identity", ["n"], triton_to_np_dtype(each)) for each in DATATYPES},
    }
    for name, content in files.items():
        if name.startswith(only):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def tensor(name, array, datatype="FP32", **more):
    """An input in JSON."""
    array = np.asarray(array)
    return {"name": name, "datatype": datatype, "shape": array.shape, "data": array.tolist(), **more}


def inputs_for(api, binary=True, **arrays):
    """tritonclient's inputs."""
    made = []
    for name, array in arrays.items():
        made.append(api.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
        made[-1].set_data_from_numpy(array, **({} if binary else {"binary_data": False}))
    return made


MATH = {"inputs": [tensor("x", X), tensor("y", X)]}
