"""The API's everyday paths, on every client and link."""

import asyncio
import gc

import numpy as np
import pytest

import offrun
from offrun._dtypes import all_codes
from tests.support import programs
from tests.support.servers import got, load, run

X = np.array([1, 2, 3, 4], np.float32)
Y = np.array([10, 20, 30, 40], np.float32)


def values(tensors):
    return [tensor.tolist() for tensor in tensors]


async def test_the_five_steps_run_a_program(client):
    executable = await got(client.compile(programs.SUM_AND_PRODUCT))
    assert [str(spec) for spec in executable.inputs] == ["x: float32[4]", "y: float32[4]"]
    assert [spec.name for spec in executable.outputs] == ["sum", "product"]
    loaded = await got(executable.load())
    assert loaded.device == "cpu"
    await got(loaded.set_input("x", X))
    await got(loaded.set_input(1, Y))
    await got(loaded.execute())
    assert (await got(loaded.fetch_output(0))).tolist() == [11, 22, 33, 44]
    assert (await got(loaded.fetch_output("product"))).tolist() == [10, 40, 90, 160]

    await got(loaded.set_input("x", [0, 0, 0, 1]))
    await got(loaded.execute())
    assert (await got(loaded.fetch_output("sum"))).tolist() == [10, 20, 30, 41]


async def test_inputs_go_by_position_keyword_or_mapping(client):
    loaded = await load(client, programs.SUM_AND_PRODUCT)
    for _ in range(2):  # The second time, each takes the path for a call that was seen before.
        for outputs in (loaded(X, Y), loaded(X, y=Y), loaded(y=Y, x=X), loaded({"y": Y, "x": X}), loaded({1: Y, 0: X})):
            outputs = await got(outputs)
            assert isinstance(outputs, tuple)
            assert (
                values(outputs) == values([outputs["sum"], outputs["product"]]) == [[11, 22, 33, 44], [10, 40, 90, 160]]
            )
    assert list(dict(outputs)) == ["sum", "product"]


async def test_keywords_in_another_order_reach_their_own_inputs(client):
    loaded = await load(client, programs.identity("tensor<4xf32>", "tensor<4xf32>"), input_names=["self", "b"])
    for _ in range(2):
        assert values(await got(loaded(self=X, b=Y))) == values([X, Y])
        assert values(await got(loaded(b=X, self=Y))) == values([Y, X])


async def test_with_options_selects_outputs_and_leaves_the_original_alone(client):
    loaded = await load(client, programs.SUM_AND_PRODUCT)
    view = loaded.with_options(outputs=["product"], timeout=30)
    assert dict(await got(view(X, Y))).keys() == {"product"}
    assert len(await got(loaded(X, Y))) == 2
    assert (await got(loaded.with_options(outputs=[1, 0])(X, Y))).names == ("product", "sum")
    del loaded
    assert values(await got(view(X, Y))) == [[10, 40, 90, 160]]


async def test_a_call_neither_reads_nor_changes_stored_inputs_and_outputs(client):
    loaded = await load(client, programs.SUM_AND_PRODUCT)
    await got(loaded.set_input("x", X))
    await got(loaded.set_input("y", X))
    await got(loaded.execute())
    await got(loaded(Y, Y))
    assert (await got(loaded.fetch_output("sum"))).tolist() == [2, 4, 6, 8]
    with pytest.raises(offrun.InvalidArgument, match=r"still needed.*y: float32"):
        await got(loaded(X))


async def test_fetch_output_fills_the_callers_array(client):
    loaded = await load(client, programs.negate([4]))
    await got(loaded.set_input(0, X))
    await got(loaded.execute())
    whole = np.zeros(8, np.float32)
    result = await got(loaded.fetch_output(0, out=whole[::2]))
    assert whole.tolist() == [-1, 0, -2, 0, -3, 0, -4, 0]
    assert np.shares_memory(result, whole)

    read_only = np.broadcast_to(np.float32(0), 4)
    for wrong in (np.zeros(4), np.zeros(5, np.float32), read_only, [0.0] * 4, np.zeros(4, ">f4")):
        with pytest.raises(offrun.InvalidArgument, match="out "):
            await got(loaded.fetch_output(0, out=wrong))


async def test_load_params_can_be_replaced_with_no_compile(client):
    loaded = await load(client, programs.SUM_AND_PRODUCT)
    compiles = (await got(client.info())).compiles
    for weights in (X, Y, await got(client.put(X * 3))):
        await got(loaded.load_params({"x": weights}))
        held = np.asarray(await got(weights.fetch())) if isinstance(weights, offrun.Buffer) else weights
        for _ in range(2):
            assert (await got(loaded(Y)))["sum"].tolist() == (held + Y).tolist()
        await got(loaded.set_input("y", X))
        await got(loaded.execute())
        assert (await got(loaded.fetch_output("sum"))).tolist() == (held + X).tolist()
    assert (await got(loaded(Y, Y)))["sum"].tolist() == (Y + Y).tolist()
    assert (await got(client.info())).compiles == compiles


async def test_params_given_to_compile_stop_being_inputs(client):
    loaded = await load(client, programs.SUM_AND_PRODUCT, params={"x": X})
    assert [spec.name for spec in loaded.inputs] == ["y"]
    assert (await got(loaded(Y)))["product"].tolist() == [10, 40, 90, 160]


async def test_buffers_stay_on_the_server_between_runs(client):
    loaded = await load(client, programs.negate([4]))
    buffer = await got(client.put(X))
    assert (buffer.shape, buffer.dtype, buffer.device) == ((4,), np.float32, "cpu")
    [[once]] = await run(loaded.execution([buffer]))
    [[twice]] = await got(loaded.execution(once).submit())
    await got(twice.wait())
    assert values([await got(each.fetch()) for each in (buffer, once, twice)]) == values([X, -X, X])
    assert values(await got(loaded(once))) == values([X])


async def test_put_and_fetch_keep_a_trees_structure(client):
    tree = {"w": X, "layers": [(Y, 3), {"bias": [1.5, 2.5]}], "none": None}
    fetched = await got(client.fetch(await got(client.put(tree))))
    assert fetched["w"].tolist() == X.tolist()
    assert isinstance(fetched["layers"][0], tuple)
    assert values(fetched["layers"][0]) == [Y.tolist(), 3]
    assert fetched["layers"][1]["bias"].tolist() == [1.5, 2.5]
    assert fetched["none"] is None


def test_put_copies_a_buffer_to_the_device_that_was_asked_for(blocking):
    buffer = blocking.put(X, "cpu")
    moved = blocking.put([buffer, Y], device="cpu:1")
    assert [each.device for each in (buffer, *moved)] == ["cpu", "cpu:1", "cpu:1"]
    assert values(blocking.fetch([buffer, *moved])) == values([X, X, Y])
    assert blocking.put(buffer) is blocking.put(buffer, "cpu") is buffer


@pytest.mark.parametrize("size", [4, 100_000, 3_000_000])
async def test_arguments_are_read_before_the_call_returns(client, size):
    loaded = await load(client, programs.negate([size]))
    x = np.ones(size, np.float32)
    await got(loaded.set_input(0, x))
    buffer = await got(client.put(x))
    [[submitted]] = await got(loaded.execution([x]).submit())
    x[:] = 7
    await got(loaded(x))  # This reuses whatever memory carried the others.
    await got(loaded.execute())
    assert np.all(np.asarray(await got(loaded.fetch_output(0))) == -1)
    assert np.all(np.asarray(await got(buffer.fetch())) == 1)
    assert np.all(np.asarray(await got(submitted.fetch())) == -1)


def test_an_execution_reads_a_host_array_when_it_is_made(blocking):
    x = X.copy()
    execution = blocking.compile(programs.negate([4])).load().execution([x])
    x[:] = 0
    assert execution.run_sync()[0][0].fetch().tolist() == (-X).tolist()


@pytest.mark.parametrize("device", ["cpu", "cpu:1"])
@pytest.mark.parametrize("change", ["move_data", "donate"])
def test_a_stored_buffer_keeps_its_value_whatever_becomes_of_the_buffer(blocking, device, change):
    loaded = blocking.compile(programs.identity("tensor<1x4xf32>", "tensor<1x4xf32>")).load(device)
    weight, stored = blocking.put((X[None], Y[None]))
    loaded.load_params({0: weight})
    loaded.set_input(1, stored)
    loaded.execute()
    for buffer in (weight, stored):
        if change == "move_data":
            buffer.move_data([[0, 0, 0, 0]], [(0, 0, 0, 0, 4)])
            assert buffer.fetch().tolist() == [[0] * 4]
        else:
            assert blocking.jit(lambda x: x * 0, donate_argnums=0, device=device)(buffer).tolist() == [[0] * 4]
            with pytest.raises(offrun.InvalidArgument, match="donated"):
                buffer.fetch()
    loaded.execute()
    assert values(map(loaded.fetch_output, range(2))) == values([X[None], Y[None]])
    assert values(loaded(Y[None])) == values([X[None], Y[None]])


def test_storing_a_buffer_copies_nothing(blocking):
    size = 1 << 20
    loaded, weights = blocking.compile(programs.negate([size])).load(), blocking.full(size, 1, np.float32)
    before = blocking.info().memory_in_use
    loaded.load_params({0: weights})
    assert blocking.info().memory_in_use < before + size


async def test_kept_results_are_never_overwritten(client):
    size = 200_000
    loaded = await load(client, programs.negate([size]))
    # Only a view of each is kept, and there are more of them than regions.
    kept = [np.asarray((await got(loaded(np.full(size, n, np.float32))))[0])[::1000] for n in range(30)]
    gc.collect()
    await got(loaded(np.zeros(size, np.float32)))
    assert [set(view.tolist()) for view in kept] == [{-n} for n in range(30)]


async def test_every_dtype_round_trips_bit_for_bit(client):
    rng = np.random.default_rng(0)
    # Every pattern of the narrow types, NaN payloads and negative zeros among them.
    arrays = [
        np.concatenate([np.arange(256, dtype=np.uint8), rng.integers(0, 256, 768, np.uint8)]) for _ in all_codes()
    ]
    arrays = [
        (bits % 2 if dtype.kind == "b" else bits).view(dtype) for bits, dtype in zip(arrays, all_codes(), strict=True)
    ]
    loaded = await load(client, programs.identity(*(programs.tensor_type(a.shape, a.dtype) for a in arrays)))
    for results in (await got(loaded(*arrays)), await got(client.fetch(await got(client.put(arrays))))):
        for array, result in zip(arrays, results, strict=True):
            assert result.dtype == array.dtype
            assert np.asarray(result).tobytes() == array.tobytes()


async def test_rank_zero_and_empty_tensors_keep_their_shapes(client):
    shapes = [(), (0,), (3, 0, 2), (1,)]
    loaded = await load(client, programs.identity(*map(programs.tensor_type, shapes)))
    arrays = [np.full(shape, 5, np.float32) for shape in shapes]
    for index, array in enumerate(arrays):
        await got(loaded.set_input(index, array))
    await got(loaded.execute())
    stored = [await got(loaded.fetch_output(index)) for index in range(len(shapes))]
    for results in (await got(loaded(*arrays)), await got(client.fetch(await got(client.put(arrays)))), stored):
        assert [result.shape for result in results] == shapes
        assert float(results[0]) == 5


@pytest.mark.parametrize("side", [4, 1100])
async def test_any_layout_gives_the_right_values_and_is_left_unchanged(client, side):
    loaded = await load(client, programs.accumulate(side).replace(f"<{side}x", f"<{side}x{side}x"))
    base = np.arange(4 * side * side, dtype=np.float32).reshape(2 * side, 2 * side)
    square = base[:side, :side]
    unaligned = np.frombuffer(b"\0" + square.tobytes(), np.float32, offset=1).reshape(side, side)
    broadcast = np.broadcast_to(base[0, :side], (side, side))
    for x in (square.T, base[::2, ::-2], square.astype(">f4"), np.asfortranarray(square), broadcast, unaligned):
        before = x.copy()
        (y,) = await got(loaded(x, x))
        np.testing.assert_array_equal(y, before * 2)
        np.testing.assert_array_equal(x, before)


async def test_64_mib_passes_both_ways(client):
    x = np.random.default_rng(0).integers(-(2**31) + 1, 2**31, 16 << 20, np.int32)
    loaded = await load(client, programs.negate(x.shape, x.dtype))
    assert np.array_equal((await got(loaded(x)))[0], -x)
    assert np.array_equal(await got((await got(client.put(x))).fetch()), x)


async def test_a_small_input_can_give_a_large_output(client):
    program = """
    func.func @main(%x: tensor<f32>) -> (tensor<f32>, tensor<3000000xf32>) {
      %y = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<f32>) -> tensor<3000000xf32>
      return %x, %y : tensor<f32>, tensor<3000000xf32>
    }"""
    loaded = await load(client, program)
    for value in (1, 2, 3):
        same, spread = await got(loaded(value))
        assert float(same) == value
        assert np.all(np.asarray(spread) == value)


async def test_a_dropped_or_deleted_handle_frees_its_memory(client):
    async def settles_at(expected):
        for _ in range(500):
            if (await got(client.info())).memory_in_use == expected:
                return True
            await asyncio.sleep(0.01)

    gc.collect()
    await asyncio.sleep(0.1)
    before = (await got(client.info())).memory_in_use
    gc.disable()  # Neither side may need a collection for this.
    try:
        dropped, deleted = await got(client.put([np.zeros(1000, np.uint8), np.zeros(200, np.uint8)]))
        loaded = await load(client, programs.negate([4]))
        await got(loaded.set_input(0, X))
        await got(loaded.execute())
        assert await settles_at(before + 1232)
        await got(deleted.delete())
        assert (await got(client.info())).memory_in_use == before + 1032
        del dropped, loaded
        assert await settles_at(before)
    finally:
        gc.enable()


async def test_info_describes_the_server(client, request):
    info = await got(client.info())
    assert info.version == offrun.__version__
    assert info.runtimes["pjrt"].devices == ("cpu", "cpu:1", "cpu:2", "cpu:3")
    assert "jaxlib" in info.runtimes["pjrt"].version
    assert info.limits["max_unary_bytes"] == 128 << 20
    assert info.same_host == ("grpc" not in request.node.name)
