"""Small ONNX models."""

import numpy as np
from onnx import helper, numpy_helper

node = helper.make_node


def value(name, shape=(4,), dtype="float32"):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def model(nodes, inputs, outputs, weights=(), opset=21, ir_version=10, **graph_fields):
    """`weights` are tensors, or a mapping of arrays."""
    if isinstance(weights, dict):
        weights = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, weights, **graph_fields)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir_version)


def program(*args, **kwargs):
    return model(*args, **kwargs).SerializeToString()


def unary(operator, shape=(4,), dtype="float32"):
    return program([node(operator, ["x"], ["y"])], [value("x", shape, dtype)], [value("y", shape, dtype)])
