"""Where the tests' programs run: on the CPU, or on an NVIDIA GPU under `make test-gpu`."""

import os

import pytest

PLATFORM = os.environ.get("TEST_PLATFORM", "cpu")
ON_GPU = PLATFORM != "cpu"
DEVICE = f"{PLATFORM}:0" if ON_GPU else "cpu"

cpu_only = pytest.mark.skipif(ON_GPU, reason="it is about the CPU's own devices or memory")
gpu_only = pytest.mark.skipif(not ON_GPU, reason="needs an NVIDIA GPU; run by `make test-gpu`")


def spin_steps(on_cpu):
    """As many steps of `programs.SPIN` as take about as long here. A GPU reports to the host after each."""
    return on_cpu // 1000 if ON_GPU else on_cpu
