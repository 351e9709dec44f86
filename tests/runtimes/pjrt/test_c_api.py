"""The C API binding, against the real header and the real plugin."""

import gc
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import jax
import numpy as np
import pytest

import offrun
from offrun._programs.source import Source
from offrun._wire.tensors import allocate
from offrun.v1 import execution_pb2 as pb
from offrun_server.runtimes import CompileJob, RunOptions, RuntimeSettings
from offrun_server.runtimes.pjrt import c_structs
from offrun_server.runtimes.pjrt.c_api import PjrtError, Plugin, ffi
from offrun_server.runtimes.pjrt.plugin_driver import PluginRuntime
from tests.support import programs
from tests.support.devices import DEVICE, PLATFORM, cpu_only, spin_steps
from tests.support.servers import Server

X = np.array([1, 2, 3, 4], np.float32)
needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@cpu_only
@needs_compiler
def test_the_declared_structs_slots_and_enums_match_the_header(plugin_path, tmp_path):
    facts = [f"sizeof({name}) == {ffi.sizeof(name)}" for name in c_structs.STRUCTS]
    for name in c_structs.STRUCTS:
        for field, declared in ffi.typeof(name).fields:
            facts.append(f"offsetof({name}, {field}) == {declared.offset}")
            facts.append(f"sizeof((({name}*)0)->{field}) == {ffi.sizeof(declared.type)}")
    for name, function in c_structs.FUNCTIONS.items():
        facts.append(f"offsetof(PJRT_Api, PJRT_{name}) == {ffi.offsetof('PJRT_Api', 'table', function.slot)}")
    short = {"bool": "PRED", "int": "S", "uint": "U", "float": "F", "bfloat": "BF", "complex": "C"}
    for name, code in c_structs.BUFFER_TYPES.items():
        kind, rest = re.fullmatch(r"([a-z]+)(.*)", name).groups()
        facts.append(f"PJRT_Buffer_Type_{short[kind]}{rest.replace('_', '').upper()} == {code}")
    facts += [f"PJRT_Error_Code_{name} == {code}" for code, name in c_structs.ERROR_CODES.items()]
    facts += [
        f"PJRT_NamedValue_kInt64List == {c_structs.INT64_LIST} && PJRT_NamedValue_kBool == {c_structs.BOOL}",
        f"PJRT_HostBufferSemantics_kImmutableOnlyDuringCall == {c_structs.COPIED}",
        f"PJRT_HostBufferSemantics_kImmutableZeroCopy == {c_structs.IN_PLACE}",
    ]
    source = "#include <pjrt_c_api.h>\n" + "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    include = Path(plugin_path).parent / "include"
    command = ["cc", "-fsyntax-only", f"-I{include}", "-x", "c", "-"]
    checked = subprocess.run(command, input=source, text=True, capture_output=True)
    assert checked.returncode == 0, checked.stderr


@needs_compiler
@pytest.mark.parametrize(("size", "major"), [(4096, 1), (200, 0)])
def test_a_plugin_of_another_major_version_or_with_a_short_table_is_refused(tmp_path, size, major):
    source = f"static long api[512] = {{{size}, 0, 24, 0, {major} | 9L << 32}}; void* GetPjrtApi() {{ return api; }}"
    command = ["cc", "-shared", "-fPIC", "-o", tmp_path / "plugin.so", "-x", "c", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    with pytest.raises(offrun.Unsupported, match=rf"C API {major}\.9 in a table of {size} bytes"):
        Plugin(str(tmp_path / "plugin.so"))


@cpu_only
def test_plugins_are_named_on_the_command_line_with_their_options(plugin_path, tmp_path):
    (tmp_path / "broken.so").write_text("not a library")
    options = [f"--pjrt-plugin=mine={plugin_path}", "--pjrt-option=mine.cpu_device_count=2"]
    with Server(tmp_path, *options, f"--pjrt-plugin=broken={tmp_path / 'broken.so'}") as server:
        with offrun.connect(server.address) as client:
            assert client.compile(programs.negate([4]), "pjrt:mine").load("cpu:1")(X)[0].tolist() == (-X).tolist()
            with pytest.raises(offrun.Unsupported, match=r"broken\.so is not a PJRT plugin"):
                client.compile(programs.negate([4]), "pjrt:broken")
        assert "pjrt:mine" in server.log


@pytest.fixture
def narrow_again():
    """A runtime turns 64-bit mode on for its process, which here is the tests' own."""
    before = jax.config.jax_enable_x64
    yield
    jax.config.update("jax_enable_x64", before)


@pytest.fixture
def driver(plugin_path, narrow_again):
    return PluginRuntime(RuntimeSettings(), plugin_path, {})


def load(driver, text):
    program = driver.read(Source.of_bytes(text.encode()), "stablehlo-text")
    compiled = driver.compile(program, CompileJob(program.inputs, {}, PLATFORM, 1, pb.CompileOptions()))
    artifact = {name: np.frombuffer(data, np.uint8) for name, data in compiled.artifact.items()}
    return driver.load(artifact, [DEVICE], pb.CompileOptions())


def run(driver, loaded, *buffers, options=None):
    [outputs], event = driver.execute(loaded, [list(buffers)], options or RunOptions())
    if event is not None:
        event.result()
    return outputs


def address(array):
    return array.__array_interface__["data"][0]


def test_every_object_is_destroyed_exactly_once(driver):
    plugin, calls = driver._plugin, Counter()

    def counting(name, function):
        def call(**fields):
            calls[name] += 1
            return function(**fields)

        return call

    for name in c_structs.FUNCTIONS:
        setattr(plugin, name, counting(name, getattr(plugin, name)))
    driver._on_host = False  # So that results are copied out, as from a GPU.

    negate, spin, context = load(driver, programs.negate([4])), load(driver, programs.SPIN), driver.create_context()
    (y,) = run(driver, negate, driver.put(X, DEVICE, True), options=RunOptions(launch_id=3, context=context))
    assert driver.get(y).tolist() == (-X).tolist()
    steps = spin_steps(3_000_000)
    assert driver.get(run(driver, spin, driver.put(np.array(steps), DEVICE, False))[0]) == steps
    with pytest.raises(PjrtError):
        run(driver, negate)
    del negate, spin, context, y
    gc.collect()

    puts, runs, copies_out, outputs = 2, 2, 2, 3
    assert calls["Client_BufferFromHostBuffer"] == puts
    assert calls["Buffer_Destroy"] == puts + outputs
    assert calls["Event_Destroy"] == puts + runs + copies_out
    assert calls["Error_Destroy"] == calls["Error_Message"] == 1
    assert calls["LoadedExecutable_Destroy"] == calls["Client_Compile"] + calls["Executable_DeserializeAndLoad"] == 4
    assert calls["Executable_Destroy"] == calls["LoadedExecutable_GetExecutable"] == 2
    assert calls["ExecuteContext_Destroy"] == calls["ExecuteContext_Create"] == 1
    assert not plugin._awaited


def test_a_long_run_returns_before_its_event_fires(driver):
    loaded, x = load(driver, programs.MATRIX_POWER), driver.put(np.array(1, np.float32), DEVICE, False)
    [[result]], event = driver.execute(loaded, [[x]], RunOptions())
    assert not event.done()
    event.result(60)
    assert driver.get(result) == 1


def test_a_copy_to_the_host_is_row_major(driver):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4).transpose(2, 0, 1)
    driver._on_host = False
    np.testing.assert_array_equal(driver.get(driver.put(x, DEVICE, False)), x)


@pytest.fixture(params=["jaxlib", "plugin"])
def either_driver(request, narrow_again):
    if request.param == "plugin":
        return request.getfixturevalue("driver")
    from offrun_server.runtimes.pjrt.jaxlib_driver import JaxlibRuntime

    jax.extend.backend.clear_backends()  # JAX takes a device count only before its first use.
    return JaxlibRuntime(RuntimeSettings())


@cpu_only
def test_a_donated_buffers_memory_is_reused_unless_it_is_kept(either_driver):
    driver = either_driver
    loaded = load(driver, programs.accumulate())
    state, step = driver.put(X, DEVICE, False), driver.put(X, DEVICE, False)
    before = address(driver.get(state))
    (fresh,) = run(driver, loaded, state, step, options=RunOptions(keep=[0]))
    assert address(driver.get(fresh)) != before
    (reused,) = run(driver, loaded, state, step)
    assert address(driver.get(reused)) == before
    assert driver.get(reused).tolist() == driver.get(fresh).tolist() == (X * 2).tolist()


@cpu_only
def test_only_a_borrowed_input_is_read_in_place(either_driver):
    aligned = allocate(4096).view(np.float32)
    borrowed, copied = either_driver.put(aligned, DEVICE, True), either_driver.put(aligned, DEVICE, False)
    assert address(either_driver.get(borrowed)) == address(aligned) != address(either_driver.get(copied))
