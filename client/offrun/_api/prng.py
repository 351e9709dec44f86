"""JAX's PRNG keys have neither `__array__` nor DLPack, so they travel as their bits. Nor does a weak type travel."""

import sys
from typing import Any

import numpy as np

from .._tensor import Tensor, WeakTensor


def key_bits(value: Any) -> tuple[Any, Any]:
    """A key's bits and its implementation. Any other value comes back as it is, with None."""
    jax = sys.modules.get("jax")
    if jax is not None and isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(value), jax.random.key_impl(value)
    return value, None


def with_jax_type(bits: Tensor, weak: bool, key_impl: Any) -> Any:
    """A fetched tensor, with what the server did not know of its type."""
    if key_impl is None:
        return WeakTensor(bits) if weak else bits
    return sys.modules["jax"].random.wrap_key_data(np.asarray(bits), impl=key_impl)
