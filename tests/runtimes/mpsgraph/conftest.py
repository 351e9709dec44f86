import importlib
import sys
from types import SimpleNamespace

import pytest

import offrun
from tests.runtimes.mpsgraph.mac import STAND_IN, Mac, stand_in_environment


@pytest.fixture(scope="session")
def mac(tmp_path_factory):
    """It plays the oldest macOS that the runtime takes."""
    with Mac(tmp_path_factory.mktemp("mac"), "15.0", "--allow-native-code") as started:
        yield started


@pytest.fixture(scope="session")
def guarded_mac(tmp_path_factory):
    """It plays the newest macOS, and takes no native code."""
    with Mac(tmp_path_factory.mktemp("guarded-mac"), "26.0") as started:
        yield started


@pytest.fixture(scope="session")
def client(mac):
    with offrun.connect(mac.address) as connected:
        yield connected


@pytest.fixture(scope="session")
def guarded(guarded_mac):
    with offrun.connect(guarded_mac.address) as connected:
        yield connected


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """The stand-in's modules in this process, as macOS 15.0. They are taken off the path again at once."""
    names = ["_bridge", "objc", "Foundation", "Metal", "MetalPerformanceShadersGraph"]
    with pytest.MonkeyPatch.context() as patch:
        for name, value in stand_in_environment(tmp_path_factory.mktemp("stand-in"), "15.0").items():
            patch.setenv(name, value)
        patch.syspath_prepend(STAND_IN)
        modules = [importlib.import_module(name) for name in names]
    for name in names:
        del sys.modules[name]
    return SimpleNamespace(bridge=modules[0], objc=modules[1], Metal=modules[3], mps=modules[4])


@pytest.fixture(scope="session")
def enum(stand_in):
    return stand_in.bridge.enum
