import pytest

from offrun_server.runtimes.pjrt import installed_plugins
from tests.support.devices import ON_GPU, PLATFORM


@pytest.fixture(scope="session")
def plugin_path():
    if not ON_GPU and "cpu" not in installed_plugins():
        pytest.skip("xla-cpu-pjrt has no build for this platform")
    return installed_plugins()[PLATFORM]


@pytest.fixture(params=["pjrt", f"pjrt:{PLATFORM}"])
def runtime(request):
    """Each driver: jaxlib, and the C API on a real plugin."""
    if request.param != "pjrt":
        request.getfixturevalue("plugin_path")
    return request.param
