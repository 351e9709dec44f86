import secrets

import pytest

import offrun

from ..support.servers import Server


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="session")
def serving(root, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("serving"), root, "--max-queued-calls", 500) as started:
        yield started


@pytest.fixture
def sdk(serving):
    with offrun.connect(serving.address) as client:
        yield client


@pytest.fixture(params=[False, True], ids=["grpc", "same_host"])
async def tasks(request, serving):
    """An async client. The calls that one `gather` starts reach the server together."""
    async with offrun.aio.connect(serving.address, same_host=request.param) as client:
        yield client


@pytest.fixture
def name():
    return f"model-{secrets.token_hex(4)}"


@pytest.fixture(scope="session")
def server(serving):
    """For the `client` fixture. Tests elsewhere count the shared server's workers, and models would add to them."""
    return serving
