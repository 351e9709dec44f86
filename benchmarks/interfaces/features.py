"""Unusual uses of the SDK, each beside the same work done in this process."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx
import onnxruntime

import offrun

from .timing import median, once, print_table

# What is done, the floor's name and time, and how to time it on a client.
Case = tuple[str, str, float, Callable[[offrun.Client], float]]


def exported(function: Any, *examples: Any) -> Any:
    return jax.export.export(jax.jit(function))(*examples)


def call_case(title: str, function: Any, *arguments: Any) -> Case:
    jitted, program = jax.jit(function), exported(function, *arguments)

    def timed(client: offrun.Client) -> float:
        loaded = client.compile(program).load()
        return median(lambda: loaded(*arguments))

    return title, "`jax.jit`", median(lambda: jax.device_get(jitted(*arguments))), timed


def jit_cases() -> Iterator[Case]:
    tree = {f"layer{n}": {"w": np.ones((16, 16), np.float32), "b": np.ones(16, np.float32)} for n in range(500)}

    def step(tree: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf * 0.5 + 1, tree)

    def from_host(client: offrun.Client) -> float:
        remote = client.jit(step)
        return median(lambda: remote(tree))

    def resident(client: offrun.Client) -> float:
        remote, state = client.jit(step, donate_argnums=0, fetch=False), [client.put(tree)]

        def run() -> None:
            state.append(remote(state.pop()))
            state[0]["layer0"]["b"].wait()

        return median(run)

    jitted, placed = jax.jit(step), jax.device_put(tree)
    yield "`jit`, 1,000 arrays in and out", "`jax.jit`", median(lambda: jax.device_get(jitted(tree))), from_host
    yield "`jit`, 1,000 resident buffers", "`jax.jit`", median(lambda: jax.block_until_ready(jitted(placed))), resident


def move_case() -> Case:
    count, random = 100_000, np.random.default_rng(0)
    source, target = random.random((count, 24), np.float32), np.zeros((count, 40), np.float32)
    order = random.permutation(count)
    movements = np.column_stack([np.arange(count), order, *(np.full(count, value) for value in (3, 5, 16))])

    def in_numpy() -> None:
        target[order, 5:21] = source[movements[:, 0], 3:19]

    def timed(client: offrun.Client) -> float:
        there, into = client.put(source), client.put(target)
        return median(lambda: into.move_data(there, movements))

    return "`move_data`, 100,000 scattered rows", "NumPy's indexing", median(in_numpy), timed


def best(work: Callable[..., object], *arguments: object) -> float:
    """Of three, since the first also pays for memory that a virtual machine has not used lately."""
    return min(once(lambda: work(*arguments)) for _ in range(3))


def large_model_cases(folder: Path) -> Iterator[Case]:
    random, x = np.random.default_rng(0), np.ones((1, 2800), np.float32)
    weights = {f"w{n}": random.random((2800, 2800), np.float32) for n in range(16)}

    def network(weights: Any, x: Any) -> Any:
        for matrix in weights.values():
            x = jax.numpy.tanh(x @ matrix)
        return x

    def on_pjrt(client: offrun.Client) -> None:
        weights["w0"][0, 0] += 1  # So that nothing is cached.
        client.compile(exported(network, weights, x), params={"weights": weights}).load()(x)

    floor = best(
        lambda: jax.jit(functools.partial(network))(jax.tree.map(jax.numpy.array, weights), x).block_until_ready()
    )
    yield "500 MB of weights to a first result, `pjrt`", "JAX", floor, functools.partial(best, on_pjrt)

    nodes = [onnx.helper.make_node("MatMul", [f"x{n}", name], [f"x{n + 1}"]) for n, name in enumerate(weights)]
    ends = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape) for name in ("x0", "x16")]
    tensors = [onnx.numpy_helper.from_array(matrix / 1400, name) for name, matrix in weights.items()]
    graph, path = onnx.helper.make_graph(nodes, "large", ends[:1], ends[1:], tensors), folder / "large.onnx"
    onnx.save(onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 21)]), path)
    del graph, tensors

    def on_onnxruntime(client: offrun.Client) -> None:
        client.compile(path, output_names=[f"y{random.integers(1 << 60)}"]).load()(x)

    floor = best(lambda: onnxruntime.InferenceSession(path).run(None, {"x0": x}))
    yield "A 500 MB ONNX file to a first result", "onnxruntime", floor, functools.partial(best, on_onnxruntime)


def cases(folder: Path) -> Iterator[Case]:
    image = np.ones((1999, 2003), np.float32)
    yield call_case("A transposed 16 MB input", lambda x: x.sum(0), image.T)
    yield call_case("Every other column of 16 MB", lambda x: x.sum(0), image[:, ::2])
    yield call_case("200 inputs to one call", lambda *xs: sum(xs), *(np.ones(n + 1, np.int16)[:1] for n in range(200)))
    yield from jit_cases()
    yield move_case()
    yield from large_model_cases(folder)


def measure(folder: Path, addresses: tuple[str, str]) -> None:
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(offrun.connect(addresses[0], same_host=near)) for near in (True, False)]
        clients[0].info()  # It starts the runtimes.
        rows = ([title, name, floor, *map(timed, clients)] for title, name, floor, timed in cases(folder))
        print_table(["Work", "Floor", "Its time", "Same host", "gRPC"], rows)
