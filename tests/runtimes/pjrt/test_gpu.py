"""What only a GPU can show, on both drivers."""

import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import offrun
from tests.support import programs
from tests.support.devices import gpu_only
from tests.support.models import exported
from tests.support.servers import Server

pytestmark = gpu_only
X = np.array([1, 2, 3, 4], np.float32)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)


def test_the_gpu_is_the_default_device(blocking, runtime):
    loaded = blocking.compile(programs.negate([4]), runtime).load()
    [[result]] = loaded.execution([X]).run_sync()
    assert (loaded.device, result.device, result.fetch().tolist()) == ("cuda:0", "cuda:0", (-X).tolist())


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_a_matrix_product_keeps_all_its_bits_unless_math_is_fast(blocking, runtime, dtype):
    x = normal(512, 512).astype(dtype)
    program, expected = jax.export.export(jax.jit(lambda x: x @ x), platforms=["cuda"])(x), x.astype(complex) @ x
    exact, fast = (
        relative_error(blocking.compile(program, runtime, options=options).load()(x)[0], expected)
        for options in (offrun.CompileOptions(), offrun.CompileOptions(fast_math=True))
    )
    assert exact < 2e-6 < fast < 1e-3


def test_a_convolution_keeps_all_its_bits(blocking, runtime):
    def convolve(images, kernels):
        return jax.lax.conv(images, kernels, (1, 1), "SAME")

    arguments = normal(8, 64, 32, 32), normal(64, 64, 3, 3)
    expected = np.asarray(blocking.jit(convolve, device="cpu", runtime="pjrt")(*arguments))
    assert relative_error(blocking.jit(convolve, runtime=runtime)(*arguments), expected) < 1e-5


def test_a_network_passes_the_batching_check(blocking, runtime):
    weights = normal(512, 512) / 512**0.5
    executable = blocking.compile(exported(lambda x: jnp.tanh(x @ weights) @ weights, x="batch, 512"), runtime)
    name, x = runtime.replace(":", "-"), normal(3, 512)
    blocking.publish(name, executable, batching=True, max_batch_size=8)
    assert relative_error(blocking.model(name)(x)[0], np.tanh(x.astype(float) @ weights) @ weights) < 1e-5
    blocking.unpublish(name)


ROUTINES = {
    "cholesky": lambda x: jnp.linalg.cholesky(x @ x.T + 16 * jnp.eye(16)),
    "singular values": lambda x: jnp.linalg.svd(x, compute_uv=False),
    "eigenvalues": lambda x: jnp.linalg.eigvalsh(x + x.T),
    "qr": lambda x: jnp.abs(jnp.linalg.qr(x)[1]),
    "solve": lambda x: jnp.linalg.solve(x + 8 * jnp.eye(16), x),
    "fft": lambda x: jnp.fft.fft2(x),
    "top k": lambda x: jax.lax.top_k(x, 3)[0],
    "sort": lambda x: jnp.sort(jnp.tile(x.ravel(), 1024)),
    "random": lambda x: x + jax.random.normal(jax.random.key(1), x.shape),
}


@pytest.mark.parametrize("name", ROUTINES)
def test_a_library_routine_gives_what_the_cpu_does(blocking, runtime, name):
    x = normal(16, 16)
    expected = np.asarray(blocking.jit(ROUTINES[name], device="cpu", runtime="pjrt")(x))
    assert relative_error(blocking.jit(ROUTINES[name], runtime=runtime)(x), expected) < 1e-4


@pytest.mark.parametrize("same_host", [True, False])
def test_large_calls_never_see_each_others_bytes(server, runtime, same_host):
    size = 16 << 20
    with offrun.connect(server.address, same_host=same_host) as client:
        loaded = client.compile(programs.negate([size], "int32"), runtime).load()
        inputs = [np.arange(start, start + size, dtype=np.int32) for start in range(4)]
        submitted = [loaded.execution([x]).submit()[0][0] for x in inputs]
        for x, buffer in zip(inputs, submitted, strict=True):
            assert np.array_equal(loaded(x)[0], -x)
            assert np.array_equal(buffer.fetch(), -x)


def test_a_buffer_moves_between_the_cpu_the_gpu_and_the_drivers(blocking, runtime):
    on_gpu = blocking.compile(programs.accumulate(), runtime).load()
    on_cpu = blocking.compile(programs.accumulate(), "pjrt").load("cpu")
    state = blocking.put(X, "cpu")
    for loaded in (on_gpu, on_cpu, on_gpu):
        [[state]] = loaded.execution([state, X]).submit()
    assert (state.device, state.fetch().tolist()) == ("cuda:0", (X * 4).tolist())


def test_a_buffer_is_rearranged_on_the_gpu(blocking, runtime):
    x = normal(3, 4)
    buffer = blocking.put(x, "cuda", runtime)
    assert np.array_equal(buffer.swap_axes(0, 1).reshape((12,)).copy().fetch(), x.T.ravel())


def gpu_mebibytes():
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    return dict(map(int, line.split(",")) for line in subprocess.check_output(query, text=True).splitlines())


def test_no_process_takes_the_gpus_memory_ahead_of_need(tmp_path, runtime):
    with Server(tmp_path) as server, offrun.connect(server.address) as client:
        client.compile(programs.negate([4]), runtime).load()(X)
        used = gpu_mebibytes()
        assert server.process.pid not in used
        for role in ("worker", "compiler"):
            [child] = server.children(role, runtime)
            assert used[child.pid] < 1500


def test_a_server_whose_gpu_is_hidden_runs_on_the_cpu_and_refuses_the_gpu(tmp_path):
    with Server(tmp_path, env={"CUDA_VISIBLE_DEVICES": ""}) as server, offrun.connect(server.address) as client:
        executable = client.compile(programs.negate([4]))
        assert executable.load()(X)[0].tolist() == (-X).tolist()
        with pytest.raises(offrun.Unsupported, match="no device 'cuda'"):
            executable.load("cuda")
        with pytest.raises(offrun.Unsupported, match="could not start"):
            client.compile(programs.negate([4]), "pjrt:cuda")
