import pytest

from tests.frontends.repository import write_models
from tests.support.servers import Server, eventually


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """A server of the models in repository.py, with a low limit on bodies and little patience."""
    folder = tmp_path_factory.mktemp("served")
    options = ["--max-http-body-bytes", 80 << 20, "--http-stall-seconds", 1]
    with Server(folder, write_models(folder / "models"), *options) as server:
        eventually(lambda: server.http("/v2/health/ready")[0] == 200, 120)
        yield server
