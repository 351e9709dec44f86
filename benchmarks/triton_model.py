"""The benchmark's function as a model for Triton's Python backend."""

import jax
import numpy as np
import triton_python_backend_utils as triton

from benchmarks.loads import function

# As in offrun's workers: the call runs on its own thread, with no hop to XLA's.
jax.config.update("jax_cpu_enable_async_dispatch", False)
jitted = jax.jit(function)


class TritonPythonModel:
    def execute(self, requests: list) -> list:
        inputs = [triton.get_input_tensor_by_name(request, "x").as_numpy() for request in requests]
        return [triton.InferenceResponse([triton.Tensor("y", np.asarray(jitted(x)))]) for x in inputs]
