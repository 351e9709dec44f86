"""Embeds sentences with all-MiniLM-L6-v2 on an offrun server, and checks the result against its ONNX export.

Usage: embed_sentences.py [HOST:PORT]. With no address it starts a private server.
"""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import offrun

MODEL, ONNX_EXPORT = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
LAYERS, HEADS = 6, 12
SENTENCES = [
    "The cat is asleep on the windowsill.",
    "A kitten naps in the sun by the window.",
    "Interest rates rose again in the third quarter, for the fifth time in a row.",
]


def pooled(states, mask):
    """The mean over real tokens, at unit length."""
    total = (states * mask[..., None]).sum(1)
    return total / jnp.linalg.norm(total, axis=-1, keepdims=True)


def embed(weights, input_ids, attention_mask):
    def dense(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def normalize(name, x):
        scaled = jax.nn.standardize(x, epsilon=1e-12, variance=x.var(-1, keepdims=True))
        return scaled * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    batch, tokens = input_ids.shape
    x = weights["embeddings.word_embeddings.weight"][input_ids]
    x += weights["embeddings.position_embeddings.weight"][jnp.arange(tokens)]
    x = normalize("embeddings", x + weights["embeddings.token_type_embeddings.weight"][0])
    for layer in (f"encoder.layer.{number}" for number in range(LAYERS)):
        query, key, value = (
            dense(f"{layer}.attention.self.{part}", x).reshape(batch, tokens, HEADS, -1)
            for part in ("query", "key", "value")
        )
        attended = jax.nn.dot_product_attention(query, key, value, mask=attention_mask[:, None, None, :] > 0)
        x += dense(f"{layer}.attention.output.dense", attended.reshape(x.shape))
        x = normalize(f"{layer}.attention.output", x)
        hidden = jax.nn.gelu(dense(f"{layer}.intermediate.dense", x), approximate=False)
        x = normalize(f"{layer}.output", x + dense(f"{layer}.output.dense", hidden))
    return {"embeddings": pooled(x, attention_mask)}


def main() -> None:
    tensors = load_file(hf_hub_download(MODEL, "model.safetensors"))
    weights = {name: array for name, array in tensors.items() if array.dtype == np.float32}
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding(pad_to_multiple_of=16)  # Each new length is a compile.
    encoded = tokenizer.encode_batch(SENTENCES)
    ids = np.array([each.ids for each in encoded], np.int32)
    mask = np.array([each.attention_mask for each in encoded], np.int32)

    any_batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, tokens"), np.int32)
    program = jax.export.export(jax.jit(embed), platforms=["cpu", "cuda"])(weights, any_batch, any_batch)
    with offrun.connect(sys.argv[1]) if sys.argv[1:] else offrun.local() as client:
        model = client.compile(program, params={"weights": weights}).load()
        embeddings = np.asarray(model(input_ids=ids, attention_mask=mask)["embeddings"])

    for sentence, similarity in zip(SENTENCES, embeddings @ embeddings[0], strict=True):
        print(f"{similarity:6.3f}  {sentence}")

    session = onnxruntime.InferenceSession(hf_hub_download(ONNX_EXPORT, "onnx/model.onnx"))
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    states = session.run(None, {name: array.astype(np.int64) for name, array in feed.items()})[0]
    difference = np.abs(embeddings - pooled(states, mask)).max()
    print(f"Largest difference from the ONNX export in onnxruntime: {difference:.1e}")
    if not difference < 1e-4:
        sys.exit("The embeddings do not match.")


if __name__ == "__main__":
    main()
