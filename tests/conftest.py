import os
from pathlib import Path

import pytest

import offrun

from .support.devices import ON_GPU
from .support.servers import Server, got

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Or JAX in the tests' own process takes most of a GPU.
if not ON_GPU:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each of hundreds of servers and workers compiles offrun anew.
for _name in [name for name in os.environ if name.startswith("OFFRUN_")]:
    del os.environ[_name]


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """So that offrun.local() neither reads nor fills the user's own cache."""
    os.environ["OFFRUN_CACHE_DIR"] = str(tmp_path_factory.mktemp("local-cache"))
    os.environ["OFFRUN_MODELS"] = str(tmp_path_factory.mktemp("no-models"))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by every test that leaves its server unharmed."""
    with Server(tmp_path_factory.mktemp("server"), "--cpu-devices", 4) as started:
        yield started


@pytest.fixture
def blocking(server):
    with offrun.connect(server.address) as client:
        yield client


@pytest.fixture(scope="session")
def _blocking_local(_private_cache):
    with offrun.local(server_args=["--cpu-devices", "4"]) as client:
        yield client


@pytest.fixture(scope="session")
async def _async_local(_private_cache):
    async with offrun.aio.local(server_args=["--cpu-devices", "4"]) as client:
        yield client


@pytest.fixture(params=[f"{kind}-{link}" for kind in ("blocking", "async") for link in ("grpc", "same_host", "local")])
async def client(request, server, _blocking_local, _async_local):
    """Every client on every link. Wrap its calls in `await got(...)`."""
    kind, link = request.param.split("-")
    if link == "local":
        yield _blocking_local if kind == "blocking" else _async_local
        return
    api = offrun if kind == "blocking" else offrun.aio
    connected = await got(api.connect(server.address, same_host=link == "same_host"))
    yield connected
    await got(connected.close())


@pytest.fixture(scope="session")
def shared_data():
    """Other people's test data, which is kept beside the project and not in it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder
