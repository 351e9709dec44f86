"""Clients shared by threads, tasks, loops and forks, and servers shared by clients."""

import asyncio
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import offrun
from tests.support import programs
from tests.support.servers import load

both_links = pytest.mark.parametrize("same_host", [True, False])


def run_script(body, server, same_host=True):
    """In a fresh interpreter, which must exit cleanly and print nothing on stderr."""
    prologue = f"""
        import asyncio, os, signal, sys, threading, time, numpy as np, offrun
        ADDRESS, SAME_HOST, X = {server.address!r}, {same_host}, np.ones(4, np.float32)
        NEGATE, SPIN, LARGE = {programs.negate([4])!r}, {programs.SPIN!r}, {programs.negate([500_000])!r}
    """
    command = [sys.executable, "-X", "dev", "-c", textwrap.dedent(prologue) + textwrap.dedent(body)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout


def test_two_clients_never_see_each_others_stored_tensors(server):
    with offrun.connect(server.address) as one, offrun.connect(server.address, same_host=False) as other:
        executable = one.compile(programs.negate([]))
        handles = [executable.load(), executable.load(), other.compile(programs.negate([])).load()]
        for round_ in range(20):
            for n, loaded in enumerate(handles):
                loaded.set_input(0, 10 * round_ + n)
            for loaded in reversed(handles):
                loaded.execute()
            assert [float(loaded.fetch_output(0)) for loaded in handles] == [-(10 * round_ + n) for n in range(3)]


@both_links
def test_one_blocking_client_serves_eight_threads(server, same_host):
    def work(thread):
        own = executable.load()
        for n in range(150):
            value = thread * 1000 + n
            size = sizes[n % 30 == 0] if n % 7 else 50_000
            assert set(np.unique(shared(np.full(size, value, np.float32))[0])) == {-value}
            own.set_input(0, np.full(4, value, np.float32))
            own.execute()
            assert own.fetch_output(0).tolist() == [-value] * 4

    sizes = (4, 1_200_000)
    with offrun.connect(server.address, same_host=same_host) as client, ThreadPoolExecutor(8) as pool:
        executable = client.compile(programs.negate(["?"]))
        shared = executable.load()
        list(pool.map(work, range(8)))


@both_links
async def test_one_async_client_serves_many_tasks_and_their_cancellation(server, same_host):
    async with offrun.aio.connect(server.address, same_host=same_host) as client:
        loaded = await load(client, programs.negate(["?"]))
        sizes = [1_200_000 if n % 101 == 0 else 50_000 if n % 11 == 0 else 4 for n in range(1000)]
        tasks = [asyncio.create_task(loaded(np.full(size, n, np.float32))) for n, size in enumerate(sizes)]
        await asyncio.sleep(0)
        for task in tasks[::3]:
            task.cancel()
        for n, result in enumerate(await asyncio.gather(*tasks, return_exceptions=True)):
            assert isinstance(result, asyncio.CancelledError) if n % 3 == 0 else set(np.unique(result[0])) == {-n}


@both_links
def test_repeated_asyncio_run_logs_nothing(server, same_host):
    script = """
        async def own_client(close):
            client = await offrun.aio.connect(ADDRESS, same_host=SAME_HOST)
            loaded = await (await client.compile(NEGATE)).load()
            print((await loaded(X))[0].tolist()[0])
            if close:
                await client.close()
            return loaded

        for close in (True, True, False, True, False):
            loaded = asyncio.run(own_client(close))
        for _ in range(3):
            print(asyncio.run(loaded(X))[0].tolist()[0])
        threads = [threading.Thread(target=asyncio.run, args=[own_client(True)]) for _ in range(3)]
        for step in ("start", "join"):
            for thread in threads:
                getattr(thread, step)()
    """
    assert run_script(script, server, same_host).count("-1.0") == 11


@both_links
def test_ctrl_c_leaves_the_client_usable(server, same_host):
    script = """
        client = offrun.connect(ADDRESS, same_host=SAME_HOST)
        spin, negate, buffer = client.compile(SPIN).load(), client.compile(NEGATE).load(), client.put(X)
        import warnings; warnings.filterwarnings("ignore", "coroutine .* never awaited")  # Interrupted at its start.
        sys.unraisablehook = lambda _: None  # Python swallows Ctrl-C in a finalizer, so it is pressed again later.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for n in range(60):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.002 + n * 37e-6, 1)
                while True:
                    spin(10_000_000) if n == 0 else negate(X)
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)
                assert negate(buffer)[0].tolist() == [-1] * 4
        print("usable")
    """
    assert run_script(script, server, same_host) == "usable\n"


def test_a_forked_child_gets_a_clear_error_and_keeps_its_results(server):
    script = """
        import warnings; warnings.simplefilter("ignore", DeprecationWarning)
        client = offrun.connect(ADDRESS)
        loaded = client.compile(LARGE).load()
        (result,) = loaded(np.ones(500_000, np.float32))
        reader, writer = os.pipe()
        if os.fork() == 0:
            try:
                client.put(X)
            except offrun.Unavailable as error:
                os.read(reader, 1)
                print("fork" in str(error), set(result.tolist()), flush=True)
            os._exit(0)
        del result
        assert loaded(np.zeros(500_000, np.float32))[0].tolist()[0] == 0
        os.write(writer, b"x")
        os.wait()
    """
    assert run_script(script, server) == "True {-1.0}\n"


def test_a_result_that_is_written_after_a_fork_changes_in_that_process_alone(server):
    script = """
        import warnings; warnings.simplefilter("ignore", DeprecationWarning)
        result = np.asarray(offrun.connect(ADDRESS).compile(LARGE).load()(np.ones(500_000, np.float32))[0])
        for _ in range(2):
            reader, writer = os.pipe()
            if os.fork() == 0:
                os.read(reader, 1)
                print(set(result.tolist()), flush=True)
                result[:] = 7
                os._exit(0)
            result *= 2
            os.write(writer, b"x")
            os.wait()
        print(set(result.tolist()))
    """
    assert run_script(script, server) == "{-1.0}\n{-2.0}\n{-4.0}\n"


def test_more_calls_at_once_than_a_process_has_descriptors(server):
    script = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        async def main():
            async with offrun.aio.connect(ADDRESS, timeout=30) as client:
                buffers = await asyncio.gather(*(client.put(np.full(20_000, n, np.float32)) for n in range(200)))
                tensors = await asyncio.gather(*(buffer.fetch() for buffer in buffers))
                print(all(set(tensor.tolist()) == {n} for n, tensor in enumerate(tensors)))
        asyncio.run(main(), debug=False)
    """
    assert run_script(script, server) == "True\n"


def test_an_async_client_keeps_its_lease_between_event_loops(server):
    script = """
        async def put():
            return await (await offrun.aio.connect(ADDRESS, same_host=False, keep_for=1.2)).put(X)
        buffer = asyncio.run(put(), debug=False)
        time.sleep(1.6)
        print(asyncio.run(buffer.fetch(), debug=False).tolist())
    """
    assert run_script(script, server) == "[1.0, 1.0, 1.0, 1.0]\n"


def test_local_needs_no_main_guard_opens_no_port_and_ends_with_its_client(server):
    script = """
        import os, psutil
        os.environ["OFFRUN_PORT"] = "tcp://127.0.0.1:8001"  # As in any pod beside a Service named offrun.
        async def in_a_notebook():
            with offrun.local() as client:
                print(client.compile(NEGATE).load()(X)[0].tolist())
                children = psutil.Process().children(recursive=True)
                print([port for child in children for port in child.net_connections("inet")])
            print(psutil.wait_procs(children, 10)[1])
        asyncio.run(in_a_notebook(), debug=False)
    """
    assert run_script(script, server) == "[-1.0, -1.0, -1.0, -1.0]\n[]\n[]\n"


def test_a_narrow_float_works_in_a_client_that_has_not_imported_it(server):
    script = """
        print(repr(offrun.connect(ADDRESS).full(2, 1.5, "bfloat16").fetch()))
    """
    assert run_script(script, server) == "Tensor(bfloat16[2], [1.5, 1.5])\n"


def test_the_client_imports_nothing_heavy(server):
    script = """
        offrun.connect(ADDRESS).compile(NEGATE).load()(X)
        print(sorted({"jax", "jaxlib", "offrun_server", "typer", "anyio", "ml_dtypes"} & sys.modules.keys()))
    """
    assert run_script(script, server) == "[]\n"
