"""What happens around the CUDA provider. No test here has a GPU."""

from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

import offrun
from offrun_server.runtimes.onnxruntime import cuda
from tests.runtimes.onnxruntime.onnx_models import node, program, unary, value
from tests.support.servers import Server

pytestmark = pytest.mark.skipif(
    cuda.PROVIDER in onnxruntime.get_available_providers(), reason="these need a build without the CUDA provider"
)

# The driver reports two GPUs, and onnxruntime lists the provider, but it cannot start: as when cuDNN is missing.
BROKEN_CUDA = """
import ctypes, sys

class Library(ctypes.CDLL):
    def __init__(self, name, *rest, **options):
        super().__init__(None if name == "libcuda.so.1" else name, *rest, **options)

    def cuInit(self, flags):
        return 0

    def cuDeviceGetCount(self, pointer):
        pointer._obj.value = 2

if "onnxruntime" in sys.orig_argv:
    import onnxruntime
    onnxruntime.get_available_providers = lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
    ctypes.CDLL = Library
"""


def test_a_missing_gpu_is_refused(blocking):
    with pytest.raises(offrun.Unsupported, match="there is no device 'cuda'"):
        blocking.compile(unary("Neg")).load("cuda")


def test_a_provider_that_does_not_start_is_never_replaced_by_the_cpu(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(BROKEN_CUDA)
    with Server(tmp_path, env={"PYTHONPATH": str(tmp_path)}) as server, offrun.connect(server.address) as client:
        with pytest.raises(offrun.Unsupported, match="CUDA provider did not start on cuda:0"):
            client.compile(unary("Neg"))
        assert client.put(np.zeros(1), "cuda:1").device == "cuda:1"


def session_with(on_gpu, on_cpu):
    """onnxruntime's real account of two models on the CPU, with the first relabelled."""

    def placed(operator):
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        source = program([node(operator, ["x"], ["y"])], [value("x")], [value("y")])
        sessions.append(onnxruntime.InferenceSession(source, options))
        return sessions[-1].get_provider_graph_assignment_info()

    sessions = []
    parts = [SimpleNamespace(ep_name=cuda.PROVIDER, get_nodes=p.get_nodes) for op in on_gpu for p in placed(op)]
    parts += [part for operator in on_cpu for part in placed(operator)]
    return SimpleNamespace(
        get_providers=lambda: [cuda.PROVIDER], get_provider_graph_assignment_info=lambda: parts, sessions=sessions
    )


def test_only_arithmetic_on_shapes_goes_to_the_cpu_unasked():
    cuda.check_placement(session_with(["Relu"], ["Abs"]), "cuda:0", cpu_fallback=False)
    cuda.check_placement(session_with(["Relu"], ["Tan"]), "cuda:0", cpu_fallback=True)
    with pytest.raises(offrun.Unsupported, match=r"\['Tan'\] would run on the CPU.*cpu_fallback"):
        cuda.check_placement(session_with(["Relu"], ["Abs", "Tan"]), "cuda:0", cpu_fallback=False)
    with pytest.raises(offrun.Unsupported, match=r"\['Abs'\] would run on the CPU"):
        cuda.check_placement(session_with([], ["Abs"]), "cuda:0", cpu_fallback=False)
