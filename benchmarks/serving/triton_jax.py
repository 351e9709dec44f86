"""`tiny` or `mlp` as a batching model for Triton's Python backend."""

import numpy as np
import triton_python_backend_utils as triton

from benchmarks.serving.functions import batched_in_jax


class TritonPythonModel:
    def initialize(self, arguments: dict) -> None:
        self.run = batched_in_jax(arguments["model_name"].split("-")[0])

    def execute(self, requests: list) -> list:
        y = self.run(np.concatenate([triton.get_input_tensor_by_name(each, "x").as_numpy() for each in requests]))
        return [triton.InferenceResponse([triton.Tensor("y", y[row : row + 1])]) for row in range(len(requests))]
