"""Each server's set-ups for a load. All of them are tried, and the fastest is the one compared."""

import contextlib
import itertools
import json
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import offrun

from .. import servers
from . import functions, requests
from .client import save_calls

_HERE = Path(__file__).parent
_MLSERVER = servers.ROOT / ".venv-mlserver"
MLSERVER_VERSION = "1.7.1"
# Instances, and the threads of each.
_SHARES = ((1, 2), (2, 1))


class Setup(NamedTuple):
    label: str
    model: str
    calls: Path
    grpc: str
    http: str
    restart: Callable[[], object] | None = None


def install_mlserver() -> None:
    if not (_MLSERVER / "bin/mlserver").exists():
        pip = [_MLSERVER / "bin/python", "-m", "pip", "install", "--quiet"]
        subprocess.run([servers.PEER_PYTHON, "-m", "venv", _MLSERVER], check=True)
        subprocess.run([*pip, "--upgrade", "pip"], check=True)  # An old one cannot resolve its dependencies.
        subprocess.run([*pip, f"mlserver=={MLSERVER_VERSION}", "numpy==1.26.4", "pandas<3", "jax==0.7.1"], check=True)


def write_calls(folder: Path, load: str) -> None:
    calls = requests.sentences() if load == "minilm" else requests.rows(load)
    save_calls(folder / "calls.json", calls)
    if load == "minilm":
        lengths = [inputs["input_ids"].size for inputs, _ in calls]
        print(f"The sentences' lengths have the quartiles {np.percentile(lengths, [25, 50, 75])}")
        save_calls(folder / "padded.json", [({k: _padded(x) for k, x in inputs.items()}, y) for inputs, y in calls])


def _padded(x: np.ndarray) -> np.ndarray:
    return np.pad(x, [(0, 0), (0, next(size for size in functions.TOKEN_BUCKETS if size >= x.size) - x.size)])


@contextlib.contextmanager
def ours(folder: Path, load: str) -> Iterator[list[Setup]]:
    """The last is not batched."""
    labels = {}
    with servers.offrun_server(folder) as (grpc, http), offrun.connect(grpc) as client:
        for (instances, threads), batching in [(_SHARES[0], True), (_SHARES[1], True), (_SHARES[0], False)]:
            name, options = f"{load}-{len(labels)}", {"instances": instances, "batching": batching}
            if load == "minilm":
                threaded = offrun.CompileOptions(runtime_options={"threads": threads})
                executable = client.compile(requests.minilm_file(), options=threaded)
                options["buckets"] = {"sequence_length": functions.TOKEN_BUCKETS} if batching else None
            else:
                executable = _compile_jax(client, load)
            client.publish(name, executable, max_batch_size=functions.MAX_BATCH, **options)
            labels[name] = f"{instances} instance{'s' * (instances > 1)}" + ("" if batching else ", no batching")
        yield [Setup(label, name, folder / "calls.json", grpc, http) for name, label in labels.items()]


def _compile_jax(client: offrun.Client, load: str) -> offrun.Executable:
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"batch, {functions.WIDTHS[load]}"), np.float32)
    weights = functions.mlp_weights()
    function = functions.tiny if load == "tiny" else lambda x: functions.mlp(weights, x)
    return client.compile(jax.export.export(jax.jit(function), platforms=["cpu"])(x), output_names=["y"])


@contextlib.contextmanager
def triton(folder: Path, load: str) -> Iterator[list[Setup]]:
    found = []
    for number, (label, config, instances, calls) in enumerate(
        _minilm_configs() if load == "minilm" else _jax_configs()
    ):
        code = _HERE / ("triton_minilm.py" if load == "minilm" else "triton_jax.py")
        servers.add_triton_model(folder, f"{load}-{number}", code, config, instances)
        found.append((f"{label}, {instances} instance{'s' * (instances > 1)}", f"{load}-{number}", folder / calls))
    ports = servers.free_port(), servers.free_port()
    with contextlib.ExitStack() as running:

        def restart() -> tuple[str, str]:
            running.close()
            return running.enter_context(servers.triton_server(folder, ports))

        addresses = restart()
        yield [Setup(*each, *addresses, restart) for each in found]


def _jax_configs() -> Iterator[tuple[str, str, int, str]]:
    tensors = 'input [{name: "x" data_type: TYPE_FP32 dims: [-1]}] output [{name: "y" data_type: TYPE_FP32 dims: [-1]}]'
    for delay, instances in itertools.product((0, 500, 2000), (1, 2)):
        batching = f"max_batch_size: {functions.MAX_BATCH} dynamic_batching {{max_queue_delay_microseconds: {delay}}}"
        yield f"{delay} µs delay", f"{tensors} {batching}", instances, "calls.json"


def _minilm_configs() -> Iterator[tuple[str, str, int, str]]:
    ways = [("ragged, up to 32", 32), ("ragged, up to 4", 4), ("padded by the client", 32), ("no batching", 1)]
    for (label, most), (instances, threads) in itertools.product(ways, _SHARES):
        ragged = str("ragged" in label).lower()
        config = [
            f'input {{name: "{name}" data_type: TYPE_INT64 dims: [-1] allow_ragged_batch: {ragged}}}'
            for name in ("input_ids", "attention_mask", "token_type_ids")
        ]
        config += [
            'output {name: "last_hidden_state" data_type: TYPE_FP32 dims: [-1, 384]}',
            f"max_batch_size: {most}" + " dynamic_batching {}" * (most > 1),
            f'parameters {{key: "threads" value {{string_value: "{threads}"}}}}',
            f'parameters {{key: "file" value {{string_value: "{requests.minilm_file()}"}}}}',
        ]
        yield label, "\n".join(config), instances, "padded.json" if "padded" in label else "calls.json"


@contextlib.contextmanager
def mlserver(folder: Path) -> Iterator[list[Setup]]:
    home, grpc, http = folder / "mlserver", servers.free_port(), servers.free_port()
    waits = {f"mlp-{number}": seconds for number, seconds in enumerate((0.0005, 0.002, 0.01))}
    for name, seconds in waits.items():
        (home / name).mkdir(parents=True)
        model = {"name": name, "implementation": "benchmarks.serving.mlserver_mlp.Mlp"}
        batching = {"max_batch_size": functions.MAX_BATCH, "max_batch_time": seconds}
        (home / name / "model-settings.json").write_text(json.dumps(model | batching))
    # Its fastest on two cores: no worker pool, access log, metrics or compression.
    settings = {"parallel_workers": 0, "debug": False, "metrics_endpoint": None, "gzip_enabled": False}
    places = {"host": "127.0.0.1", "grpc_port": grpc, "http_port": http, "environments_dir": str(folder / "envs")}
    (home / "settings.json").write_text(json.dumps(settings | places | {"metrics_dir": str(folder / "metrics")}))
    command = [_MLSERVER / "bin/mlserver", "start", home]
    with servers.running(command, http, folder / "mlserver.log", {"PYTHONPATH": str(servers.ROOT)}):
        servers.wait_until_ready(http, list(waits))
        addresses = f"127.0.0.1:{grpc}", f"127.0.0.1:{http}"
        yield [Setup(f"{s * 1e3:g} ms delay", name, folder / "calls.json", *addresses) for name, s in waits.items()]
