"""Options, runs, buffers and callables."""

import asyncio
import itertools
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest

import offrun
from offrun import CompileOptions
from offrun.v1 import execution_pb2 as pb
from offrun_server import self_check
from tests.runtimes.mpsgraph.mac import Mac, needs_stand_in
from tests.support import programs
from tests.support.servers import eventually

X, Y = np.array([1, 2, 3, 4], np.float32), np.array([10, 20, 30, 50], np.float32)
T = "tensor<4xf32>"
_sizes = itertools.count(100)


def compile_with(client, program, **options):
    return client.compile(program, "mpsgraph", options=CompileOptions(runtime_options=options))


def exported(function, *examples, **options):
    return jax.export.export(jax.jit(function), **options)(*examples)


def calls_for(mac, client, options):
    """Load and run a program that no worker has seen."""
    x = np.ones(next(_sizes), np.float32)
    with mac.recording() as calls:
        np.testing.assert_array_equal(
            client.compile(programs.negate(x.shape), "mpsgraph", options=options).load()(x)[0], -x
        )
    return calls


def test_the_signature_is_the_programs_own_and_inputs_go_by_name(client):
    executable = client.compile(exported(lambda a, b, unused, c: {"z": a - 2 * b + 4 * c}, X, X, X, X), "mpsgraph")
    assert [spec.name for spec in executable.inputs if spec.name != "input_2"] == ["a", "b", "c"]
    loaded = executable.load()
    assert (executable.runtime, loaded.device) == ("mpsgraph", "mps:0")
    np.testing.assert_array_equal(loaded(c=X * Y, b=Y, a=X, input_2=X)["z"], X - 2 * Y + 4 * X * Y)
    for name, value in zip(("c", "a", "b", 2), (Y, X[::-1], X, X), strict=True):
        loaded.set_input(name, value)
    loaded.execute()
    np.testing.assert_array_equal(loaded.fetch_output("z"), X[::-1] - 2 * X + 4 * Y)
    with pytest.raises(offrun.Unsupported, match="no device 'cpu'"):
        executable.load("cpu")


@pytest.mark.parametrize("platforms", [["cuda"], ["cuda", "cpu"], ["cpu", "mps"]])
def test_specialize_and_output_types_with_any_export(client, platforms):
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 3"), np.float32)
    executable = client.compile(exported(lambda x: (x.T, x.argmax(0)), rows, platforms=platforms), "mpsgraph")
    assert [spec.shape for spec in executable.output_types((5, 3))] == [(3, 5), (3,)]
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert [each.tolist() for each in executable.specialize(x).load()(x)] == [x.T.tolist(), [1, 1, 1]]
    with pytest.raises(offrun.Error, match=r"empty|cannot take these shapes"):
        executable.specialize((0, 3))


def test_weights_are_folded_or_loaded_and_jit_runs_here(client):
    folded = client.compile(programs.SUM_AND_PRODUCT, "mpsgraph", params={"x": X}).load()
    np.testing.assert_array_equal(folded(Y)["product"], X * Y)
    loaded = client.compile(programs.SUM_AND_PRODUCT, "mpsgraph").load()
    loaded.load_params({"y": Y})
    np.testing.assert_array_equal(loaded(X)["sum"], X + Y)
    result = client.jit(lambda x: x @ x, device="mps", fetch=False)(X)
    assert (result.device, float(result.fetch())) == ("mps:0", 30)


@pytest.mark.parametrize("synchronous", [False, True])
@pytest.mark.parametrize("run_through", ["executable", "graph"])
def test_every_kind_of_run_is_right_on_many_threads(client, run_through, synchronous):
    program = exported(lambda x, y: (x - y, x, x / y), X, Y)
    loaded = compile_with(client, program, run_through=run_through, synchronous=synchronous).load()
    with ThreadPoolExecutor(4) as pool:
        for step, outputs in enumerate(pool.map(lambda step: loaded(X + step, Y), range(12))):
            np.testing.assert_allclose(outputs, [X + step - Y, X + step, (X + step) / Y], rtol=1e-6)


@needs_stand_in
@pytest.mark.parametrize(
    ("run_through", "synchronous", "descriptor", "selector"),
    [
        ("executable", False, "MPSGraphExecutableExecutionDescriptor", "runAsyncWithMTLCommandQueue_inputsArray"),
        ("executable", True, "MPSGraphExecutableExecutionDescriptor", "runWithMTLCommandQueue_inputsArray"),
        ("graph", False, "MPSGraphExecutionDescriptor", "runAsyncWithMTLCommandQueue_feeds"),
        ("graph", True, "MPSGraphExecutionDescriptor", "runAsyncWithMTLCommandQueue_feeds"),
    ],
)
def test_each_kind_of_run_has_its_selector_and_passes_on_errors(
    mac, client, run_through, synchronous, descriptor, selector
):
    loaded = compile_with(client, programs.negate([4]), run_through=run_through, synchronous=synchronous).load()
    with mac.recording() as calls, mac.fault("fail", "3"), pytest.raises(offrun.Error, match="stand-in's GPU hung"):
        loaded(X)
    assert [descriptor, "setWaitUntilCompleted_", synchronous] in calls
    assert sum(call[1].startswith(selector) for call in calls) == 1
    np.testing.assert_array_equal(loaded(X)[0], -X)


@needs_stand_in
async def test_run_awaits_the_completion_handler_and_gets_its_error(mac):
    async with offrun.aio.connect(mac.address) as client:
        loaded = await (await client.compile(programs.negate([4]), "mpsgraph")).load()
        start = len(mac.journal())
        with mac.fault("hold"):
            running = asyncio.create_task(loaded.execution([X]).run())
            await asyncio.to_thread(eventually, lambda: any("runAsync" in call[1] for call in mac.journal()[start:]))
            await client.put(X, "mps")  # A round trip to the worker, which the run does not hold up.
            assert not running.done()
        [[result]] = await running
        np.testing.assert_array_equal(await result.fetch(), -X)
        with mac.fault("fail", "8"), pytest.raises(offrun.ResourceExhausted, match="GPU hung"):
            await loaded.execution([X]).run()
        with mac.fault("out-of-memory"), pytest.raises(offrun.ResourceExhausted, match="no memory left"):
            await loaded.execution([result]).run()


@needs_stand_in
def test_options_reach_the_framework(mac, client, enum):
    descriptor = "MPSGraphCompilationDescriptor"
    default = calls_for(mac, client, None)
    assert [descriptor, "setOptimizationLevel_", enum("MPSGraphOptimizationLevel0")] in default
    assert [descriptor, "setWaitForCompilationCompletion_", False] in default
    assert not {"disableTypeInference", "setReducedPrecisionFastMath_"} & {call[1] for call in default}

    own = {"type_inference": False, "optimization_profile": "power_efficiency", "wait_for_compilation": True}
    calls = calls_for(mac, client, CompileOptions(optimization_level=2, runtime_options=own))
    assert [call[1:] for call in calls if call[0] == descriptor] == [
        ["setOptimizationLevel_", enum("MPSGraphOptimizationLevel1")],
        ["setWaitForCompilationCompletion_", True],
        ["disableTypeInference"],
        ["setOptimizationProfile_", enum("MPSGraphOptimizationProfilePowerEfficiency")],
    ]

    names = {"none": "None", "synchronize_results": "SynchronizeResults", "verbose": "Verbose"}
    for graph, executable in itertools.pairwise([*names, "none"]):
        own = {"graph_options": graph, "executable_options": executable}
        calls = calls_for(mac, client, CompileOptions(runtime_options=own))
        assert ["MPSGraph", "setOptions_", enum(f"MPSGraphOptions{names[graph]}")] in calls
        assert ["MPSGraphExecutable", "setOptions_", enum(f"MPSGraphOptions{names[executable]}")] in calls


def test_options_leave_the_result_alone_and_bad_ones_are_named(client):
    own = {"type_inference": False, "optimization_profile": "performance", "executable_options": "none"}
    loaded = client.compile(programs.SUM_AND_PRODUCT, "mpsgraph", options=CompileOptions(1, runtime_options=own)).load()
    np.testing.assert_array_equal(loaded(X, Y), [X + Y, X * Y])
    with pytest.raises(offrun.InvalidArgument, match=r"\['turbo'\] are unknown.*graph_options"):
        compile_with(client, programs.SUM_AND_PRODUCT, turbo=True)
    with pytest.raises(offrun.InvalidArgument, match=r"graph_options is 'loud'.*verbose"):
        compile_with(client, programs.SUM_AND_PRODUCT, graph_options="loud")


@needs_stand_in
def test_what_is_newer_than_the_host_says_which_macos_it_needs(client, guarded_mac, guarded, enum, tmp_path):
    options = CompileOptions(fast_math=True)
    with pytest.raises(offrun.Unsupported, match=r"fast_math needs macOS 26 or later, but this server has 15\.0"):
        client.compile(programs.SUM_AND_PRODUCT, "mpsgraph", options=options)
    allowed = enum("MPSGraphReducedPrecisionFastMathAllowFP16Intermediates")
    assert ["setReducedPrecisionFastMath_", allowed] in [c[1:] for c in calls_for(guarded_mac, guarded, options)]
    with (
        Mac(tmp_path, "14.7") as old,
        offrun.connect(old.address) as connected,
        pytest.raises(offrun.Unsupported, match=r"needs macOS 15 or later, but this server has 14\.7"),
    ):
        connected.put(X, runtime="mpsgraph")


@needs_stand_in
def test_elsewhere_the_runtime_is_unsupported_and_the_others_are_listed(blocking):
    with pytest.raises(offrun.Unsupported, match=r"'mpsgraph' needs macOS 15 or later.*offrun\[mps\].*has \['pjrt'"):
        blocking.compile(programs.SUM_AND_PRODUCT, "mpsgraph")


def test_buffers_stay_on_the_device_and_go_to_other_runtimes(client):
    step = client.compile(programs.accumulate(), "mpsgraph").load()
    state, first = client.put(X, "mps"), client.put(Y)
    for _ in range(5):
        [[state]] = step.execution([state, first]).submit()
    assert state.device == "mps:0"
    np.testing.assert_array_equal(client.compile(programs.negate([4]), "pjrt").load()(state)[0], -X - 5 * Y)
    for array in (np.zeros((0, 3)), np.float64(0.1), np.arange(6).reshape(2, 3).T, X.astype("bfloat16")):
        fetched = np.asarray(client.put(array, "mps").copy().fetch())
        assert (fetched.dtype, fetched.shape, fetched.tobytes()) == (array.dtype, array.shape, array.tobytes())
    target = client.full((2, 4), 0, "float32", "mps")
    target.move_data(X[None], [(0, 1, 1, 0, 2)])
    assert target.fetch().tolist() == [[0, 0, 0, 0], [2, 3, 0, 0]]


@needs_stand_in
def test_metal_buffers_are_released_with_their_handles(mac):
    x = np.ones(4444, np.float32)

    def alive():
        journal = mac.journal()
        return journal.count(["MTLBuffer", "new", x.nbytes]) - journal.count(["MTLBuffer", "dealloc", x.nbytes])

    with offrun.connect(mac.address) as client:
        loaded = client.compile(programs.negate(x.shape), "mpsgraph").load()
        buffer = client.put(x, "mps")
        [[result]] = loaded.execution(buffer).run_sync()
        loaded(x)
        with mac.fault("fail", "3"), pytest.raises(offrun.Error, match="GPU hung"):
            loaded(x)
        eventually(lambda: alive() == 2)
        buffer.delete()
        eventually(lambda: alive() == 1)
        np.testing.assert_array_equal(result.fetch(), -x)
    eventually(lambda: alive() == 0)


CALLER = f"""
func.func private @inner({T}, {T}) -> ({T}, {T})
func.func @main(%x: {T}, %y: {T}) -> ({T}, {T}) {{
  %a:2 = call @inner(%x, %y) : ({T}, {T}) -> ({T}, {T})
  %b:2 = stablehlo.custom_call @inner(%a#1, %a#0) : ({T}, {T}) -> ({T}, {T})
  return %b#0, %b#1 : {T}, {T}
}}"""


def test_a_program_calls_another_executable_and_is_saved_with_it(client, tmp_path):
    inner = client.compile(exported(lambda x, w, y: (x - y, w * y), X, X, X), "mpsgraph", params={"w": X})
    outer = client.compile(CALLER, "mpsgraph", options=CompileOptions(callables={"inner": inner}))
    inner.delete()
    outer.save(tmp_path / "outer.offrun")
    outer.save(tmp_path / "outer.mpsgraphpackage")
    saved = [client.compile(path, "mpsgraph") for path in tmp_path.iterdir()]
    nested = CALLER.replace("%a#1, %a#0", "%x, %y")
    saved.append(client.compile(nested, "mpsgraph", options=CompileOptions(callables={"inner": outer})))
    saved.append(client.compile(nested, "mpsgraph", options=CompileOptions(callables={"inner": saved[0]})))
    for executable in (outer, *saved):
        np.testing.assert_array_equal(executable.load()(X, Y), [X * Y - (X - Y), X * (X - Y)])


@needs_stand_in
def test_a_callable_is_an_executable_in_the_compilation_descriptor(mac, client):
    options = CompileOptions(callables={"inner": client.compile(programs.SUM_AND_PRODUCT, "mpsgraph")})
    with mac.recording() as calls:
        client.compile(CALLER, "mpsgraph", options=options).load()
    assert ["MPSGraphCompilationDescriptor", "setCallables_", ["inner"]] in calls
    assert sum(call[1].startswith("callSymbolName") for call in calls) == 2


def test_a_callable_that_is_missing_or_does_not_fit_is_named(client):
    def compile_caller(inner, runtime="mpsgraph"):
        client.compile(CALLER, runtime, options=CompileOptions(callables={"inner": inner}))

    with pytest.raises(offrun.Unsupported, match="@inner, unless"):
        client.compile(CALLER, "mpsgraph")
    negate = client.compile(programs.negate([4]), "mpsgraph")
    with pytest.raises(
        offrun.InvalidArgument, match=r"@inner is called as .* but its executable is \['float32\[4\]'\]"
    ):
        compile_caller(negate)
    with pytest.raises(offrun.Unsupported, match="'inner' must have fixed shapes"):
        compile_caller(client.compile(programs.negate(["?"]), "mpsgraph"))
    with pytest.raises(offrun.Unsupported, match="'pjrt' takes no callables"):
        compile_caller(negate, "pjrt")
    with pytest.raises(offrun.InvalidArgument, match="must map names to executables"):
        compile_caller(negate.load())


def test_the_doctors_program_runs(client):
    runtime = client._session.driver.run(client._info(pb.InfoRequest(runtime="mpsgraph"))).runtimes[0]
    assert "matches NumPy's" in self_check._check(client, "mpsgraph", runtime, "mps:0")


def test_the_pages_samples_run(mac, tmp_path):
    samples = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[3] / "docs/mpsgraph.md").read_text(), re.DOTALL
    )
    script = "\n".join(samples).replace("127.0.0.1:8001", mac.address)
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert list(tmp_path.glob("*.mpsgraphpackage"))
