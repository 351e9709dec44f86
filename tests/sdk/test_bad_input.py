"""Each mistake gets an error that names its cause, and the client goes on working."""

import copy
import socket
from pathlib import Path

import numpy as np
import pytest

import offrun
from tests.support import programs
from tests.support.servers import got, load

X = np.array([1, 2, 3, 4], np.float32)


@pytest.fixture
async def loaded(client):
    loaded = await load(client, programs.SUM_AND_PRODUCT)
    await got(loaded(X, X))
    yield loaded
    assert (await got(loaded(X, X)))["sum"].tolist() == [2, 4, 6, 8]


async def refused(call, match, error=offrun.InvalidArgument):
    with pytest.raises(error, match=match):
        await got(call())


async def test_a_wrong_name_dtype_shape_or_count_says_what_was_given_and_needed(loaded):
    needed = r"but the program takes float32\[4\]"
    await refused(lambda: loaded(X, X.astype(np.int32)), rf"input 'y' is int32\[4\], {needed}")
    await refused(lambda: loaded(X.astype(np.float64), X), rf"input 'x' is float64\[4\], {needed}")
    await refused(lambda: loaded(X.reshape(1, 4), X), rf"input 'x' is float32\[1, 4\], {needed}")
    await refused(lambda: loaded.set_input("x", X[:3]), rf"input 'x' is float32\[3\], {needed}")
    await refused(lambda: loaded(X, X, X), r"3 inputs were given, but the program takes 2: \['x: float32\[4\]', 'y")
    await refused(lambda: loaded(X), r"still needed: 1: \['y: float32\[4\]'\]")
    await refused(lambda: loaded(X, z=X), r"no input 'z'; the program has 2: \['x")
    await refused(lambda: loaded(X, x=X), "input 'x' is given twice")
    await refused(lambda: loaded.set_input(2, X), "no input 2")
    await refused(lambda: loaded.set_input(-1, X), "no input -1")
    await refused(lambda: loaded.fetch_output("total"), r"no output 'total'; the program has 2: \['sum")
    await refused(lambda: loaded.with_options(outputs=["total"]), "no output 'total'")
    await refused(lambda: loaded("1234", X), "input 'x' is a str")
    await refused(lambda: loaded([[1, 2], [3]], X), "input 'x' is .* does not fit float32")
    await refused(lambda: loaded(np.ma.masked_less(X, 2), X), "masked array")
    outputs = await got(loaded(X, X))
    await refused(lambda: outputs["total"], r"no output 'total'; the outputs are \['sum', 'product'\]")


async def test_steps_out_of_order_say_what_is_missing(loaded):
    await refused(lambda: loaded.fetch_output(0), "call execute first")
    await got(loaded.set_input("x", X))
    await refused(loaded.execute, r"call set_input for \['y: float32\[4\]'\]")
    await refused(lambda: loaded.load_params({"y": X, "x": X[:1]}), r"'x' is float32\[1\]")
    await refused(loaded.execute, "call set_input for")  # The refused load_params stored nothing.


async def test_a_freed_or_foreign_handle_is_not_found(client, loaded, blocking):
    buffer, other = await got(client.put(X)), await load(client, programs.SUM_AND_PRODUCT)
    await got(other(X, X))
    for handle in (buffer, buffer, other):
        await got(handle.delete())
    await refused(buffer.fetch, "buffer was deleted", offrun.NotFound)
    await refused(lambda: loaded(buffer, X), "buffer was deleted", offrun.NotFound)
    await refused(lambda: other(X, X), "loaded executable was deleted", offrun.NotFound)
    await refused(lambda: loaded(blocking.put(X), X), "belongs to another client", offrun.NotFound)
    await refused(lambda: copy.deepcopy(loaded), "cannot be pickled or deep-copied", TypeError)


async def test_a_bad_program_or_runtime_leaves_the_client_working(client, loaded):
    await refused(lambda: client.compile("module {\n\n oops }"), "line 3", offrun.CompileError)
    await refused(lambda: client.compile("models/net.mlir"), r"pass Path\('models/net.mlir'\)")
    await refused(lambda: client.compile(Path("/no/such.mlir")), "cannot read /no/such.mlir")
    await refused(lambda: client.compile(print), "must be text, bytes")
    await refused(lambda: client.compile(programs.SPIN, "tensorrt"), "'tensorrt'.*has .*'pjrt'", offrun.Unsupported)
    await refused(lambda: client.put(np.array(["text"])), "dtype <U4 cannot be a tensor's")
    await refused(lambda: client.full((1 << 40,), 0.0), "--max-request-bytes", offrun.ResourceExhausted)


async def test_a_deadline_answers_while_the_run_goes_on(client, loaded):
    spin = await load(client, programs.SPIN)
    await refused(lambda: spin.with_options(timeout=0.01)(30_000_000), "timeout of 0.01 s", offrun.DeadlineExceeded)
    assert int((await got(spin.with_options(timeout=60)(5)))[0]) == 5
    await refused(lambda: spin.with_options(timeout=-1), "positive number of seconds")


@pytest.mark.parametrize("api", [offrun, offrun.aio])
async def test_an_unreachable_server_is_unavailable(api):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        await refused(lambda: api.connect(address, wait=0.1), f"cannot reach .* at {address}", offrun.Unavailable)
        await refused(lambda: api.connect(f"http://{address}"), "must be HOST:PORT")
        unused.listen()  # Now something accepts, and never answers.
        await refused(lambda: api.connect(address, wait=0.1), "did not answer", offrun.Unavailable)


@pytest.mark.parametrize("api", [offrun, offrun.aio])
@pytest.mark.parametrize("same_host", [True, False])
async def test_closing_frees_everything_and_results_stay_valid(api, same_host, server, blocking):
    before = blocking.info()
    client = await got(api.connect(server.address, same_host=same_host))
    buffer = await got(client.put(np.arange(1 << 20)))
    result = await got(buffer.fetch())
    await got(client.close())
    await got(client.close())
    after = blocking.info()
    assert after.leases <= before.leases
    assert after.memory_in_use <= before.memory_in_use
    assert np.array_equal(result, np.arange(1 << 20))
    await refused(buffer.fetch, "client is closed", offrun.Unavailable)


async def test_the_other_clients_way_to_run_says_which_to_use(server, blocking):
    with pytest.raises(offrun.InvalidArgument, match="use run_sync"):
        blocking.compile(programs.negate([4])).load().execution([X]).run()
    async with offrun.aio.connect(server.address) as client:
        await refused((await load(client, programs.negate([4]))).execution([X]).run_sync, r"await run\(\)")
