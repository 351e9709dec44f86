"""Decodes on Triton in each stock gRPC mode. Usage: ADDRESS FIRST_TOKEN STEPS. Prints JSON."""

import functools
import json
import sys
import time
from typing import Any

import numpy as np
import tritonclient.grpc as grpc

from examples.generate_text import CACHE

from .triton_client import streaming


def decode(infer: Any, first_token: int, steps: int) -> tuple[float, list[int]]:
    start, tokens = time.perf_counter(), [first_token]
    cache = [np.zeros(each.shape, np.float32) for each in CACHE]
    for position in range(steps):
        inputs = [
            grpc.InferInput(f"cache{n}", each.shape, "FP32").set_data_from_numpy(each) for n, each in enumerate(cache)
        ]
        scalars = grpc.InferInput("token_and_position", [2], "INT32")
        result = infer([*inputs, scalars.set_data_from_numpy(np.array([tokens[-1], position], np.int32))])
        cache = [result.as_numpy(f"updated{n}") for n in range(len(CACHE))]
        tokens.append(result.as_numpy("next").item())
    return steps / (time.perf_counter() - start), tokens[1:]


def main(address: str, first_token: int, steps: int) -> None:
    client = grpc.InferenceServerClient(address)
    with streaming(client, "decode") as (_, streamed):
        modes = {"unary": functools.partial(client.infer, "decode"), "stream": streamed}
        decode(streamed, first_token, 3)
        print(
            json.dumps(
                {f"Triton over gRPC, {mode}": decode(infer, first_token, steps) for mode, infer in modes.items()}
            )
        )


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
