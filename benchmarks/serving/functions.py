"""What the servers run. Each contestant imports this in its own environment."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

MAX_BATCH = 32
TOKEN_BUCKETS = [*range(8, 65, 8), 80, 96, 128]
WIDTHS = {"tiny": 16, "mlp": 784}


def tiny(x: Any) -> Any:
    return x * 2 + 1


def mlp_weights() -> dict[str, Any]:
    random, weights = np.random.default_rng(0), {}
    for layer, (rows, columns) in enumerate(itertools.pairwise([784, 1024, 1024, 10])):
        weights[f"w{layer}"] = random.standard_normal((rows, columns), np.float32) / np.float32(rows**0.5)
        weights[f"b{layer}"] = random.standard_normal(columns, np.float32)
    return weights


def mlp(weights: dict[str, Any], x: Any) -> Any:
    for layer in range(2):
        x = (x @ weights[f"w{layer}"] + weights[f"b{layer}"]).clip(0)
    return x @ weights["w2"] + weights["b2"]


def batched_in_jax(name: str) -> Callable[[Any], Any]:
    """For the peers: jitted with its weights as constants, and compiled ahead for batches of each power of two."""
    import jax

    # As in offrun's workers: the call runs on its own thread, with no hop to XLA's.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    weights = mlp_weights()
    jitted = jax.jit(tiny if name == "tiny" else lambda x: mlp(weights, x))

    def run(x: Any) -> Any:
        rows = len(x)
        if spare := (1 << (rows - 1).bit_length()) - rows:
            x = np.concatenate([x, np.zeros((spare, x.shape[1]), x.dtype)])
        return np.asarray(jitted(x))[:rows]

    for power in range(MAX_BATCH.bit_length() + 1):
        run(np.zeros((1 << power, WIDTHS[name]), np.float32))
    return run
