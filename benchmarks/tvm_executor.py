"""What the graph executor adds to the time of its kernels.

    python -m benchmarks.tvm_executor [FACTORY.so ...]

It times a chain of empty kernels, a chain that takes over 10 ms, and each factory library given, such as a ResNet-18
from TVM 0.8 to 0.19. Kernels are timed by a loop in C, on the executor's own buffers, so their sum includes no Python.
"""

import ctypes
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import offrun
from offrun_server.runtimes.tvm.files import Files
from offrun_server.runtimes.tvm.models import open_model
from offrun_server.runtimes.tvm.threads import Cores

SECONDS = 8
SOURCE = r"""
#include <stdint.h>
#include <time.h>

int nothing(void) { return 0; }

int smooth(float*** tensors) {
  float *x = *tensors[0], *y = *tensors[1], mean = 0;
  for (int i = 0; i < 1 << 17; i++) y[i] = mean = 0.5f * (mean + x[i]);
  return 0;
}

typedef int Kernel(void*, void*, intptr_t, void*, void*, void*);
typedef struct { Kernel* kernel; void *a, *b; intptr_t n; void *c, *d; } Call;

double sum_of_kernels(Call* calls, int count) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (Call* c = calls; c < calls + count; c++) c->kernel(c->a, c->b, c->n, c->c, c->d, 0);
  clock_gettime(CLOCK_MONOTONIC, &end);
  return end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9;
}
"""


def write_chain(path, kernel, length, size):
    attrs = {"func_name": kernel, "num_inputs": "1", "num_outputs": "1", "flatten_data": "0"}
    calls = [{"op": "tvm_op", "name": kernel, "attrs": attrs, "inputs": [[n, 0, 0]]} for n in range(length)]
    graph = {
        "nodes": [{"op": "null", "name": "x", "inputs": []}, *calls],
        "arg_nodes": [0],
        "heads": [[length, 0, 0]],
        "node_row_ptr": list(range(length + 2)),
        "attrs": {
            "dltype": ["list_str", ["float32"] * (length + 1)],
            "shape": ["list_shape", [[size]] * (length + 1)],
            "storage_id": ["list_int", [0] + [1 + n % 2 for n in range(length)]],
        },
    }
    path.write_text(json.dumps(graph))
    return path


def as_c_calls(workspace):
    """Each bound kernel's address and its first five arguments."""
    rows = [
        [each if isinstance(each, int) else ctypes.cast(each, ctypes.c_void_p).value for each in (c.func, *c.args[:5])]
        for c in workspace.calls
    ]
    return np.array(rows, np.uintp)


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(name, program, timer, cores, client):
    model = open_model(Files.from_named(program.to_source().files))
    inputs = [None if spec.embedded else np.ones(spec.shape, spec.dtype) for spec in model.inputs]
    workspace = model.start({}).new_workspace()
    workspace.run(inputs)
    calls = as_c_calls(workspace)
    loaded, given = client.compile(program).load(), [array for array in inputs if array is not None]
    ways = [
        lambda: timer(calls.ctypes.data_as(ctypes.c_void_p), len(calls)),
        lambda: timed(lambda: cores.run(lambda: workspace.run(inputs), cores.count)),
        lambda: timed(lambda: loaded(*given)),
    ]
    rounds, end = [], time.monotonic() + SECONDS
    while time.monotonic() < end:
        # The first of each two warms the caches and wakes the threads.
        rounds.append([[way(), way()][1] for way in ways])
    # Compared within each round, so that a change in the machine's speed cancels out.
    kernels, executor, served = np.array(rounds).T
    figures = [
        kernels * 1e3,
        executor * 1e3,
        executor / kernels,
        (executor - kernels) / len(calls) * 1e6,
        served * 1e3,
        served / kernels,
    ]
    print(f"| {name} | {len(calls)} |", *(f"{np.median(figure):.3f} |" for figure in figures))


def main():
    cores = Cores()
    print(f"Medians, on {cores.count} threads.\n")
    print(
        "| Graph | Kernels | Their sum, ms | Executor, ms | Ratio | Added µs a kernel | Through a server, ms | Ratio |"
    )
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder, offrun.local(server_args=["--cache-bytes", "0"]) as client:
        library = Path(folder, "kernels.so")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", library], input=SOURCE.encode(), check=True)
        timer = ctypes.CDLL(library).sum_of_kernels
        timer.restype = ctypes.c_double
        for kernel, length, size in (("nothing", 1000, 1), ("smooth", 60, 1 << 17)):
            graph = write_chain(Path(folder, "graph.json"), kernel, length, size)
            measure(f"chain of `{kernel}`", offrun.TvmGraph(library, graph), timer, cores, client)
        for path in sys.argv[1:]:
            measure(path, offrun.TvmGraph(path), timer, cores, client)


if __name__ == "__main__":
    main()
