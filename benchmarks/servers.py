"""Installs Triton, and runs both servers on loopback."""

import contextlib
import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.request import urlopen

ROOT = Path(__file__).resolve().parent.parent
TRITON_ENVIRONMENT = ROOT / ".venv-triton"
TRITON_PYTHON = TRITON_ENVIRONMENT / "bin/python"
TRITON_VERSION = "2.51"
# Neither Triton's wheel nor MLServer runs on offrun's own Python.
PEER_PYTHON = os.environ.get("PEER_PYTHON", "python3.11")
# With NumPy 2 this Triton's outputs are empty.
_TRITON_PACKAGES = [
    "nvidia-pytriton==0.7.0",
    "numpy==1.26.4",
    "jax==0.7.1",
    "onnxruntime==1.32.0",
    "tritonclient[grpc,http]",
]
_SITE = TRITON_ENVIRONMENT / "lib/python3.11/site-packages"
_TRITON = _SITE / "pytriton/tritonserver"
_STUB = "triton_python_backend_stub"


def install_triton() -> None:
    if (_TRITON / "backends/python" / _STUB).exists():
        return
    if not shutil.which(PEER_PYTHON):
        sys.exit(f"there is no {PEER_PYTHON}; set PEER_PYTHON to a Python 3.11, which Triton's wheel needs")
    subprocess.run([PEER_PYTHON, "-m", "venv", TRITON_ENVIRONMENT], check=True)
    subprocess.run([TRITON_PYTHON, "-m", "pip", "install", "--quiet", *_TRITON_PACKAGES], check=True)
    shutil.copy(_TRITON / "python_backend_stubs/3.11" / _STUB, _TRITON / "backends/python")


def isolated() -> bool:
    return "BENCH_ISOLATED" in os.environ


def isolate_network() -> None:
    """Start this program again in a network namespace that has only loopback, where the system allows one."""
    if isolated():
        set_flags, up = 0x8914, 0x1
        with socket.socket() as sock:
            fcntl.ioctl(sock, set_flags, struct.pack("16sH22x", b"lo", up))
    elif shutil.which("unshare") and subprocess.run(["unshare", "-rn", "true"], check=False).returncode == 0:
        os.execvpe(
            "unshare", ["unshare", "-rn", *sys.orig_argv], os.environ | {"BENCH_ISOLATED": "1", "HF_HUB_OFFLINE": "1"}
        )


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


@contextlib.contextmanager
def running(command: Sequence[object], port: int, log: Path, environment: dict[str, str]) -> Iterator[None]:
    with log.open("w") as output:
        server = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, env=os.environ | environment)
    try:
        for _ in range(1200):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            if server.poll() is not None:
                sys.exit(f"{command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.1)
        yield
    finally:
        server.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(10)
        server.kill()
        server.wait()


def wait_until_ready(http_port: int, models: Sequence[str]) -> None:
    """For a server that listens before it has loaded them."""
    for model in models:
        for _ in range(1200):
            with contextlib.suppress(OSError), urlopen(f"http://127.0.0.1:{http_port}/v2/models/{model}/ready"):
                break
            time.sleep(0.1)


@contextlib.contextmanager
def offrun_server(folder: Path, *options: str) -> Iterator[tuple[str, str]]:
    """Serves `folder / "offrun-models"`. Yields the gRPC and the HTTP address."""
    port, http_port = free_port(), free_port()
    command = [sys.executable, "-m", "offrun", "serve", "--port", port, "--cache-dir", folder / "cache", *options]
    command += ["--http-port", http_port, folder / "offrun-models"]
    with running(command, http_port, folder / "offrun.log", {}):
        yield f"127.0.0.1:{port}", f"127.0.0.1:{http_port}"


def add_triton_model(folder: Path, name: str, code: Path, config: str, instances: int = 1) -> None:
    model = folder / "models" / name
    (model / "1").mkdir(parents=True)
    # Triton starts its Python with a path of its own.
    (model / "1/model.py").write_text(f"import sys\nsys.path[:0] = {[str(_SITE), str(ROOT)]}\n{code.read_text()}")
    group = f"instance_group [{{kind: KIND_CPU count: {instances}}}]"
    (model / "config.pbtxt").write_text(f'backend: "python"\n{group}\n{config}')


@contextlib.contextmanager
def triton_server(folder: Path, ports: tuple[int, int] | None = None) -> Iterator[tuple[str, str]]:
    """Serves the models added to `folder`. Yields the gRPC and the HTTP address."""
    grpc_port, http_port = ports or (free_port(), free_port())
    command = [
        _TRITON / "bin/tritonserver",
        f"--model-repository={folder / 'models'}",
        f"--backend-directory={_TRITON / 'backends'}",
        f"--backend-config=python,shm-default-byte-size={256 << 20}",  # So that it never stops to grow.
        "--disable-auto-complete-config",
        "--allow-metrics=false",
        *("--grpc-address=127.0.0.1", f"--grpc-port={grpc_port}"),
        *("--http-address=127.0.0.1", f"--http-port={http_port}"),
    ]
    home = TRITON_PYTHON.resolve().parent.parent
    environment = {"PYTHONHOME": str(home), "LD_LIBRARY_PATH": f"{home}/lib"}
    with running(command, http_port, folder / "triton.log", environment):
        yield f"127.0.0.1:{grpc_port}", f"127.0.0.1:{http_port}"
