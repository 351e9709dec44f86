"""Times MiniLM and ResNet-18 through a server on this host, beside onnxruntime in this process.

Run it with `python -m benchmarks.onnx_overhead`. The first run exports ResNet-18, which needs the `slow` extra.
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

import offrun
from offrun._platform import usable_cores

from .interfaces.timing import latencies

RESNET = Path("build/resnet-18.onnx")


def export_resnet() -> None:
    import torch
    from transformers import ResNetForImageClassification

    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-18").eval()
    RESNET.parent.mkdir(exist_ok=True)
    example, axes = (torch.zeros(2, 3, 224, 224),), [{0: torch.export.Dim("batch")}]
    torch.onnx.export(model, example, RESNET, dynamic_shapes=axes, external_data=False, verbose=False)


def workloads() -> dict[str, tuple[Path, dict[str, Any]]]:
    if not RESNET.exists():  # In another process, so that torch's threads are gone before the timing.
        exporter = multiprocessing.get_context("spawn").Process(target=export_resnet)
        exporter.start()
        exporter.join()
    random = np.random.default_rng(0)
    minilm = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))

    def text(batch: int, tokens: int) -> dict[str, Any]:
        ids = random.integers(1000, 20000, (batch, tokens))
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}

    def images(batch: int) -> dict[str, Any]:
        return {"pixel_values": random.standard_normal((batch, 3, 224, 224), np.float32)}

    return {
        "MiniLM, 1 x 16 tokens": (minilm, text(1, 16)),
        "MiniLM, 1 x 128 tokens": (minilm, text(1, 128)),
        "MiniLM, 8 x 128 tokens": (minilm, text(8, 128)),
        "ResNet-18, 1 image": (RESNET, images(1)),
        "ResNet-18, 8 images": (RESNET, images(8)),
    }


def in_process(path: Path, inputs: Mapping[str, Any], threads: int) -> Callable[[], Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return functools.partial(onnxruntime.InferenceSession(path, options).run, None, inputs)


def wait_until_idle() -> None:
    """onnxruntime's threads spin on after a run, for 0.1 s or more, and would halve the next contender's speed."""
    busy = True
    while busy:
        before = time.process_time()
        time.sleep(0.02)
        busy = time.process_time() - before > 0.002


def take_turns(calls: Mapping[str, Callable[[], Any]], seconds: float) -> dict[str, list[float]]:
    """Each one's median in each round. Turns are short, so that a change in the machine's speed falls on all alike."""
    rounds: dict[str, list[float]] = {name: [] for name in calls}
    stop = time.perf_counter() + seconds
    while time.perf_counter() < stop:
        for name, call in calls.items():
            wait_until_idle()
            call()
            rounds[name].append(statistics.median(latencies(call, 0.1)))
    return rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="for each model")
    parser.add_argument("--address", help="of a server on this host; by default, offrun.local() starts one")
    arguments = parser.parse_args()
    models = workloads()
    print(f"Median milliseconds a call on {usable_cores()} cores, and the median ratio to the faster in process.")
    print("| Model | In process, defaults | In process, a thread a core | offrun | Ratio |\n|---|---|---|---|---|")
    with offrun.connect(arguments.address) if arguments.address else offrun.local() as client:
        for name, (path, inputs) in models.items():
            calls = {
                "defaults": in_process(path, inputs, 0),
                "all cores": in_process(path, inputs, usable_cores()),
                "offrun": functools.partial(client.compile(path).load(), **inputs),
            }
            np.testing.assert_allclose(calls["offrun"]()[0], calls["defaults"]()[0], atol=1e-4)
            *bare, served = rounds = list(take_turns(calls, arguments.seconds).values())
            ratio = max(np.median(np.divide(served, each)) for each in bare)
            print(f"| {name} | {' | '.join(f'{np.median(each) * 1e3:.2f}' for each in rounds)} | {ratio:.3f} |")


if __name__ == "__main__":
    main()
