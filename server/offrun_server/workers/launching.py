"""Starts a worker's process, with none of the server's secrets."""

import dataclasses
import json
import os
import re
import socket
import subprocess
import sys

from offrun import _platform

from ..runtimes import RuntimeSettings

# A list of what to pass on, since nothing in a secret's name need say that it is one.
_NEEDED = re.compile(
    r"PATH|HOME|USER|LANG|TZ|TMPDIR|CC|CXX|VIRTUAL_ENV|CONDA_PREFIX|GLIBC_TUNABLES|PYTHON\w*|__PYVENV_LAUNCHER__"
    r"|(LC|LD|DYLD|XDG|MALLOC|OMP|GOMP|KMP|MKL|OPENBLAS|XLA|JAX|TF|PJRT|TVM|ORT)_\w+"
    r"|(CUDA|CUDNN|CUBLAS|NVIDIA|NCCL|HIP|HSA|ROCM|ROCR|TPU|LIBTPU|NEURON|ONEAPI|ZE|MTL|METAL)_\w+"
)
_SECRET = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|KEY")
_PASSED_ON = "OFFRUN_WORKER_"


def launch(
    role: str, runtime: str, control: socket.socket, settings: RuntimeSettings, delay: float
) -> subprocess.Popen[bytes]:
    """The process waits `delay` seconds before it starts its runtime. Tasks wait in its sockets meanwhile."""
    arguments = [role, runtime, str(control.fileno()), str(delay), json.dumps(dataclasses.asdict(settings))]
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __package__, *arguments],
        pass_fds=[control.fileno()],
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        env=_environment(),
        process_group=0,  # Ctrl-C is for the front process, which drains first.
    )


def _environment() -> dict[str, str]:
    cores = str(_platform.usable_cores())
    environment = {
        "PJRT_NPROC": cores,
        "OMP_NUM_THREADS": cores,
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TF_CPP_MIN_LOG_LEVEL": "3",  # XLA logs harmless things as errors. Real ones reach the caller.
        **_platform.WORKER_ENVIRONMENT,
    }
    ours = os.environ.items()
    environment.update((name, value) for name, value in ours if _NEEDED.fullmatch(name) and not _SECRET.search(name))
    environment.update((name.removeprefix(_PASSED_ON), value) for name, value in ours if name.startswith(_PASSED_ON))
    return environment
