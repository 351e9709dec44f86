import json
import platform

import pytest

import offrun

from ..runtimes.tvm.builders import KERNELS, compile_c, floats, params_bytes, sum_graph
from ..support.models import store


@pytest.mark.skipif(platform.system() != "Linux", reason="TVM libraries are ELF files")
def test_the_operators_three_files_are_served_although_a_client_may_not_send_them(sdk, root, name, tmp_path):
    library = compile_c(tmp_path / "net.so", KERNELS)
    weights = params_bytes({"w": floats(10, 20, 30, 40)})
    files = {"net_so": library.read_bytes(), "net_json": json.dumps(sum_graph()), "labels_json": '{"0": "cat"}'}
    store(root / name / "1", **files, net_params=weights)
    assert sdk.model(name)(x=[1, 2, 3, 4])[0].tolist() == [21, 42, 63, 84]
    with pytest.raises(offrun.PermissionDenied, match="--allow-native-code"):
        sdk.compile(library)
