"""A JAX plugin that cannot start, as NVIDIA's on a host with no driver or without one of its libraries."""

import os

import numpy as np
import pytest

import offrun
from tests.support import programs
from tests.support.devices import cpu_only
from tests.support.servers import Server


@cpu_only
def test_the_log_gives_its_reason_in_a_line_and_the_cpu_still_serves(tmp_path):
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins/broken.py").write_text("def initialize(): raise RuntimeError('cuDNN not found')")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.getenv("PYTHONPATH")]))
    with Server(tmp_path, env={"PYTHONPATH": path}) as server, offrun.connect(server.address) as client:
        executable = client.compile(programs.negate([1]))
        assert executable.load()(np.ones(1, np.float32))[0].tolist() == [-1]
        with pytest.raises(offrun.Unsupported, match="no device 'cuda'"):
            executable.load("cuda")
        assert "jax_plugins.broken.initialize(): cuDNN not found\n" in server.log
