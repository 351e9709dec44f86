import itertools
import json
import platform

import pytest

import offrun
from tests.support.servers import Server

from .builders import KERNELS, compile_c, params_bytes

if platform.system() != "Linux":
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def native_server(tmp_path_factory):
    """It allows native code, has three TVM threads on any machine, and must leave its temporary folder empty."""
    folder = tmp_path_factory.mktemp("native-server")
    (scratch := folder / "tmp").mkdir()
    with Server(folder, "--allow-native-code", env={"TMPDIR": str(scratch), "TVM_NUM_THREADS": "3"}) as started:
        yield started
    assert list(scratch.iterdir()) == []


@pytest.fixture
def native(native_server):
    with offrun.connect(native_server.address) as client:
        yield client


@pytest.fixture(scope="session")
def kernels(tmp_path_factory):
    return compile_c(tmp_path_factory.mktemp("kernels") / "kernels.so", KERNELS)


@pytest.fixture
def parts(kernels, tmp_path):
    """Writes a graph and its weights, and returns them with a library as a TvmGraph."""
    numbers = itertools.count()

    def write(graph, weights=None, library=kernels):
        (folder := tmp_path / str(next(numbers))).mkdir()
        (folder / "net.json").write_text(json.dumps(graph))
        if weights is not None:
            (folder / "net.params").write_bytes(params_bytes(weights))
        return offrun.TvmGraph(library, folder / "net.json", None if weights is None else folder / "net.params")

    return write
