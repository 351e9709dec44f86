"""Three real models, with their published weights, give what they give on `pjrt`."""

import jax
import numpy as np
import pytest
from jax import lax

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

RUNTIMES = ("mpsgraph", "pjrt")


def download(model):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    tensors = load_file(hf_hub_download(model, "model.safetensors"))
    return {name: array for name, array in tensors.items() if array.dtype == np.float32}


def assert_close(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    difference = np.abs(actual - expected).max() / np.abs(expected).max()
    print(f"largest difference, over the largest value: {difference:.1e}")
    assert difference < 1e-4


def resnet18(weights, images):
    def convolve(x, kernel, norm, stride):
        pad = weights[f"{kernel}.weight"].shape[-1] // 2
        x = lax.conv_general_dilated(x, weights[f"{kernel}.weight"], (stride, stride), [(pad, pad)] * 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        mean, variance, scale, bias = (weights[f"{norm}.{part}"][:, None, None] for part in parts)
        return (x - mean) * lax.rsqrt(variance + 1e-5) * scale + bias

    x = jax.nn.relu(convolve(images, "conv1", "bn1", 2))
    x = lax.reduce_window(x, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0), (0, 0), (1, 1), (1, 1)])
    for block in (f"layer{layer}.{number}" for layer in range(1, 5) for number in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = jax.nn.relu(convolve(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        if shrinks:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = jax.nn.relu(x + convolve(y, f"{block}.conv2", f"{block}.bn2", 1))
    return x.mean((2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]


def test_resnet18_and_its_package(client, tmp_path):
    weights = download("timm/resnet18.a1_in1k")
    images = np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)
    program = jax.export.export(jax.jit(resnet18))(weights, images)
    ours, reference = (client.compile(program, runtime, {"weights": weights}) for runtime in RUNTIMES)
    ours.save(tmp_path / "resnet18.mpsgraphpackage")
    for executable in (ours, client.compile(tmp_path / "resnet18.mpsgraphpackage")):
        assert_close(executable.load()(images)[0], reference.load()(images)[0])


def test_minilm(client):
    from examples import embed_sentences

    weights = download(embed_sentences.MODEL)
    any_batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, tokens"), np.int32)
    program = jax.export.export(jax.jit(embed_sentences.embed), platforms=["cpu", "cuda"])(
        weights, any_batch, any_batch
    )
    models = [client.compile(program, runtime, {"weights": weights}).load() for runtime in RUNTIMES]
    for lengths in ([16, 9, 3], [5]):
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int32)
        ids = np.random.default_rng(0).integers(1000, 30000, mask.shape, np.int32) * mask
        assert_close(*(model(ids, mask)["embeddings"] for model in models))


def test_distilgpt2_decodes_the_same_tokens_into_the_same_cache(client):
    from examples import generate_text

    weights, scalar = generate_text.download_weights(), jax.ShapeDtypeStruct((), np.int32)
    export = jax.export.export(jax.jit(generate_text.step, donate_argnums=1))
    program = export(weights, generate_text.CACHE, scalar, scalar)

    def decode(runtime):
        model = client.compile(program, runtime, {"weights": weights}).load()
        cache = [client.full(each.shape, 0, each.dtype, model.device) for each in generate_text.CACHE]
        tokens = [818, 16450, 11, 262]
        for position in range(20):
            [[*cache, following]] = model.execution([*cache, tokens[position], position]).run_sync()
            if position == len(tokens) - 1:
                tokens.append(int(following.fetch()))
        return tokens, client.fetch(cache)

    (tokens, cache), (expected_tokens, expected_cache) = map(decode, RUNTIMES)
    assert tokens == expected_tokens
    assert len(set(tokens)) > 10
    assert_close(cache, expected_cache)
