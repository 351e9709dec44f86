"""The decode step as a model for Triton's Python backend. The cache comes with each request, and goes back."""

import jax
import numpy as np
import triton_python_backend_utils as triton

from examples.generate_text import CACHE, step

jax.config.update("jax_cpu_enable_async_dispatch", False)
jitted = jax.jit(step, donate_argnums=1)


class TritonPythonModel:
    def initialize(self, settings: dict) -> None:
        self.weights = jax.device_put(dict(np.load(f"{settings['model_repository']}/weights.npz")))

    def execute(self, requests: list) -> list:
        return [self.answer(request) for request in requests]

    def answer(self, request: object) -> object:
        names = [*(f"cache{n}" for n in range(len(CACHE))), "token_and_position"]
        *cache, scalars = (triton.get_input_tensor_by_name(request, name).as_numpy() for name in names)
        *cache, token = jitted(self.weights, cache, *scalars)
        outputs = [triton.Tensor(f"updated{n}", np.asarray(each)) for n, each in enumerate(cache)]
        return triton.InferenceResponse([*outputs, triton.Tensor("next", np.asarray(token).reshape(1))])
