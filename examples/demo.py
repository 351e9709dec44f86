"""Starts a server, runs a small network on it from a client, and stops it."""

import socket
import statistics
import subprocess
import sys
import time

import jax
import numpy as np

import offrun


def classify(weights, bias, x):
    return {"probabilities": jax.nn.softmax(x @ weights + bias)}


def main() -> None:
    rng = np.random.default_rng(0)
    weights, bias, x = (rng.standard_normal(shape, np.float32) for shape in [(8, 3), (3,), (2, 8)])
    program = jax.export.export(jax.jit(classify), platforms=["cpu"])(weights, bias, x)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = subprocess.Popen([sys.executable, "-m", "offrun", "serve", "--port", str(port), "--http-port", "0"])
    try:
        for link, same_host in (("over gRPC", False), ("on the same host", True)):
            with offrun.connect(f"127.0.0.1:{port}", wait=60, same_host=same_host) as client:
                loaded = client.compile(program, params={"weights": weights, "bias": bias}).load("cpu")
                times = []
                for _ in range(2000):
                    start = time.perf_counter()
                    answer = loaded(x=x)["probabilities"]
                    times.append(time.perf_counter() - start)
            np.testing.assert_allclose(answer, classify(weights, bias, x)["probabilities"], atol=1e-6)
            print(f"\nA call {link} takes {statistics.median(times) * 1e6:.0f} µs, and matches JAX's own answer:")
            print(answer, flush=True)
    finally:
        server.terminate()
        server.wait()


if __name__ == "__main__":
    main()
