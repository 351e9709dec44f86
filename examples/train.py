"""Trains a small network with optax through `client.jit`, and checks its losses against the same loop run here.

Usage: train.py [HOST:PORT]. With no address it starts a private server.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax

import offrun

optimizer = optax.adam(1e-2)


def loss_of(layers, x, y):
    for layer in layers[:-1]:
        x = jnp.tanh(x @ layer["w"] + layer["b"])
    return jnp.mean((x @ layers[-1]["w"] + layers[-1]["b"] - y) ** 2)


def train_step(state, x, y):
    layers, moments = state
    loss, gradients = jax.value_and_grad(loss_of)(layers, x, y)
    updates, moments = optimizer.update(gradients, moments)
    return (optax.apply_updates(layers, updates), moments), loss


def initial_state():
    rng = np.random.default_rng(0)
    layers = [
        {"w": rng.standard_normal((wide, next_wide), np.float32) / wide**0.5, "b": np.zeros(next_wide, np.float32)}
        for wide, next_wide in [(2, 64), (64, 64), (64, 1)]
    ]
    return layers, optimizer.init(layers)


def train(step, state):
    rng, losses = np.random.default_rng(1), []
    for _ in range(300):
        x = rng.uniform(-2, 2, (128, 2)).astype(np.float32)
        state, loss = step(state, x, np.sin(x[:, :1]) * x[:, 1:])
        losses.append(loss)
    return losses


def main() -> None:
    with offrun.connect(sys.argv[1]) if sys.argv[1:] else offrun.local() as client:
        # The state never leaves the server, each step reuses its memory, and no step is waited for.
        step = client.jit(train_step, donate_argnums=0, fetch=False)
        remote = [float(loss) for loss in client.fetch(train(step, client.put(initial_state())))]
    local = [float(loss) for loss in train(jax.jit(train_step), initial_state())]

    for number in (0, 10, 100, 299):
        print(f"step {number:3}: loss {remote[number]:.6f} on the server, {local[number]:.6f} here")
    np.testing.assert_allclose(remote, local, rtol=1e-4)


if __name__ == "__main__":
    main()
