import pytest

from .cluster import Cluster
from .tools import require_only_loopback


@pytest.fixture(scope="session", autouse=True)
def _only_loopback():
    require_only_loopback()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started
