"""The rest of the server needs nothing that only Linux has."""

import os
import re
from pathlib import Path

import numpy as np

import offrun
from tests.runtimes.mpsgraph.mac import ON_A_MAC, stand_in_environment
from tests.support.servers import Server

ROOT = Path(__file__).parents[3]
LINUX_ONLY = re.compile(
    r"os\.(memfd_create|sched_[gs]etaffinity|eventfd|pidfd_open|pipe2|posix_fa\w+|splice|O_TMPFILE|O_PATH)"
    r"|fcntl\.F_\w*SEAL|select\.epoll|SO_PEERCRED|MAP_POPULATE|MADV_HUGEPAGE|prctl|mallopt|malloc_trim|\"/(proc|sys)/"
)


def test_linux_only_calls_are_in_one_module():
    sources = [path for folder in ("client", "server") for path in (ROOT / folder).rglob("*.py")]
    assert [path.name for path in sources if LINUX_ONLY.search(path.read_text())] == ["_platform.py"]


def test_a_server_works_by_the_portable_ways_alone(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os\n"
        "from offrun import _platform\n"
        "_platform.LINUX = False\n"
        "_platform._libc = None\n"
        "for name in ('memfd_create', 'sched_getaffinity'):\n"
        "    vars(os).pop(name, None)\n"
    )
    x = np.arange(1 << 18, dtype=np.float32)
    environment = os.environ | ({} if ON_A_MAC else stand_in_environment(tmp_path, "15.0"))
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(tmp_path), environment.get("PYTHONPATH")]))
    with Server(tmp_path, env=environment) as server, offrun.connect(server.address) as client:
        np.testing.assert_array_equal(client.put(x, runtime="mpsgraph").copy().fetch(), x)
        assert client.info().same_host
        assert "sitecustomize" not in server.log
