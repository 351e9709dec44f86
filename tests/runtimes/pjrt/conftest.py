import pytest

from offrun_server.runtimes.pjrt import installed_plugins


@pytest.fixture(scope="session")
def plugin_path():
    if "cpu" not in installed_plugins():
        pytest.skip("xla-cpu-pjrt has no build for this platform")
    return installed_plugins()["cpu"]


@pytest.fixture(params=["pjrt", "pjrt:cpu"])
def runtime(request):
    """Each driver: jaxlib, and the C API on a real plugin."""
    if request.param != "pjrt":
        request.getfixturevalue("plugin_path")
    return request.param
