"""distilgpt2's decode step at a context of 512: in process, on offrun with a resident cache, and on Triton."""

import json
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

import offrun
from examples import generate_text

from . import servers

STEPS, ROUNDS, FIRST_TOKEN = 48, 5, 464
_CACHE_DIMS = list(generate_text.CACHE[0].shape)
_CONFIG = "".join(
    f'{kind} {{name: "{name}" data_type: {dtype} dims: {dims}}}\n'
    for kind, prefix, last in (("input", "cache", "token_and_position"), ("output", "updated", "next"))
    for name, dtype, dims in [
        *((f"{prefix}{n}", "TYPE_FP32", _CACHE_DIMS) for n in range(len(generate_text.CACHE))),
        (last, "TYPE_INT32", [-1]),
    ]
)


def timed(decode: Callable[[], list[int]]) -> tuple[float, list[int]]:
    start = time.perf_counter()
    tokens = decode()
    return STEPS / (time.perf_counter() - start), tokens


def main() -> None:
    if not servers.isolated():
        generate_text.download_weights()
    servers.install_triton()
    servers.isolate_network()
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    weights = generate_text.download_weights()
    jitted, on_device = jax.jit(generate_text.step, donate_argnums=1), jax.device_put(weights)

    def in_process() -> list[int]:
        cache, tokens = [jax.numpy.zeros(each.shape) for each in generate_text.CACHE], [FIRST_TOKEN]
        for position in range(STEPS):
            *cache, token = jitted(on_device, cache, np.int32(tokens[-1]), np.int32(position))
            tokens.append(int(token))
        return tokens[1:]

    def token_by_token() -> list[int]:
        cache, tokens = [client.full(each.shape, 0, each.dtype) for each in generate_text.CACHE], [FIRST_TOKEN]
        for position in range(STEPS):
            [[*cache, token]] = model.execution([*cache, tokens[-1], position]).submit()
            tokens.append(int(token.fetch()))
        return tokens[1:]

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        servers.add_triton_model(folder, "decode", Path(__file__).with_name("decode_triton_model.py"), _CONFIG)
        np.savez(folder / "models/decode/weights.npz", **weights)
        with (
            servers.triton_server(folder) as (triton, _),
            servers.offrun_server(folder) as (address, _),
            offrun.connect(address, same_host=False) as client,
        ):
            model = generate_text.load(client, weights)
            ours = {
                "JAX in process": in_process,
                "offrun over gRPC, fetching each token": token_by_token,
                "offrun over gRPC, fetching at the end": lambda: generate_text.generate(
                    client, model, [FIRST_TOKEN], STEPS
                ),
            }
            expected, rates = in_process(), defaultdict(list)
            theirs = [
                servers.TRITON_PYTHON,
                "-m",
                "benchmarks.decode_triton_client",
                triton,
                str(FIRST_TOKEN),
                str(STEPS),
            ]
            for _ in range(ROUNDS):
                results = {name: timed(decode) for name, decode in ours.items()}
                results |= json.loads(
                    subprocess.run(theirs, cwd=servers.ROOT, stdout=subprocess.PIPE, check=True).stdout
                )
                for name, (rate, tokens) in results.items():
                    if tokens != expected:
                        raise SystemExit(f"{name} gave other tokens")
                    rates[name].append(rate)

    medians = {name: statistics.median(each) for name, each in rates.items()}
    best_triton = max(rate for name, rate in medians.items() if name.startswith("Triton"))
    print("\n| Where the step runs | Tokens a second | Against Triton | Against in process |\n|---|---|---|---|")
    for name, rate in medians.items():
        print(f"| {name} | {rate:.1f} | {rate / best_triton:.1f}x | {rate / medians['JAX in process']:.2f} |")


if __name__ == "__main__":
    main()
