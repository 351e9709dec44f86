"""Published models, with batching, beside Triton and MLServer."""
