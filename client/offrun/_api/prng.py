"""JAX's PRNG keys have neither `__array__` nor DLPack, so they travel as their bits."""

import sys
from typing import Any

import numpy as np

from .._tensor import Tensor


def key_bits(value: Any) -> tuple[Any, Any]:
    """A key's bits and its implementation. Any other value comes back as it is, with None."""
    jax = sys.modules.get("jax")
    if jax is not None and isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(value), jax.random.key_impl(value)
    return value, None


def with_keys(bits: Tensor, key_impl: Any) -> Any:
    if key_impl is None:
        return bits
    return sys.modules["jax"].random.wrap_key_data(np.asarray(bits), impl=key_impl)
