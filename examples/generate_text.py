"""Decodes text greedily with distilgpt2. The key-value cache stays on the server, and each step reuses its memory.

Usage: generate_text.py [HOST:PORT]. With no address it starts a private server.
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

MODEL = "distilbert/distilgpt2"
LAYERS, HEADS, WIDTH, CONTEXT = 6, 12, 768, 512
# The cache is a key array and a value array for each layer.
CACHE = [jax.ShapeDtypeStruct((HEADS, CONTEXT, WIDTH // HEADS), np.float32)] * (2 * LAYERS)
PROMPT = "The best way to learn a language is"


def step(weights, cache, token, position):
    """Reads one token, and returns the updated cache and the likeliest next token."""

    def dense(name, x):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def normalize(name, x):
        scaled = jax.nn.standardize(x, epsilon=1e-5, variance=x.var(-1, keepdims=True))
        return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x, updated = weights["wte.weight"][token] + weights["wpe.weight"][position], []
    for layer in range(LAYERS):
        query, key, value = dense(f"h.{layer}.attn.c_attn", normalize(f"h.{layer}.ln_1", x)).reshape(3, HEADS, -1)
        keys, values = cache[2 * layer].at[:, position].set(key), cache[2 * layer + 1].at[:, position].set(value)
        scores = jnp.einsum("htd,hd->ht", keys, query) / np.float32(np.sqrt(WIDTH // HEADS))
        attention = jax.nn.softmax(scores, where=jnp.arange(CONTEXT) <= position)
        x += dense(f"h.{layer}.attn.c_proj", jnp.einsum("ht,htd->hd", attention, values).reshape(WIDTH))
        hidden = jax.nn.gelu(dense(f"h.{layer}.mlp.c_fc", normalize(f"h.{layer}.ln_2", x)))
        x += dense(f"h.{layer}.mlp.c_proj", hidden)
        updated += [keys, values]
    return *updated, jnp.argmax(weights["wte.weight"] @ normalize("ln_f", x)).astype(np.int32)


def download_weights():
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    tensors = load_file(hf_hub_download(MODEL, "model.safetensors"))
    # attn.bias is a stored causal mask, which `step` computes instead.
    names = [name for name in tensors if not name.endswith(".attn.bias")]
    return {name.removeprefix("transformer."): tensors[name] for name in names}


def load(client, weights):
    scalar = jax.ShapeDtypeStruct((), np.int32)
    export = jax.export.export(jax.jit(step, donate_argnums=1), platforms=["cpu", "cuda"])
    return client.compile(export(weights, CACHE, scalar, scalar), params={"weights": weights}).load()


def generate(client, model, prompt, count):
    """No step waits for the one before: each token goes to the next as a buffer, and all are fetched at the end."""
    cache, tokens = [client.full(each.shape, 0, each.dtype) for each in CACHE], []
    for position in range(len(prompt) + count - 1):
        token = prompt[position] if position < len(prompt) else tokens[-1]
        [[*cache, following]] = model.execution([*cache, token, position]).submit()
        tokens.append(following)
    return [int(token) for token in client.fetch(tokens[-count:])]


def main() -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    import offrun

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    prompt, count = tokenizer.encode(PROMPT).ids, 32
    with offrun.connect(sys.argv[1]) if sys.argv[1:] else offrun.local() as client:
        model = load(client, download_weights())
        start = time.perf_counter()
        tokens = generate(client, model, prompt, count)
        rate = (len(prompt) + count - 1) / (time.perf_counter() - start)
    print(f"{PROMPT}{tokenizer.decode(tokens).rstrip()}\n({rate:.0f} tokens a second)")


if __name__ == "__main__":
    main()
