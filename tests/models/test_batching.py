import asyncio
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import offrun

from ..support import programs
from ..support.models import LOOKUP, exported, onnx_model, times


def masked_mean(ids, mask):
    embedded = jnp.sin(ids[..., None] * jnp.arange(1.0, 4.0, dtype=jnp.float32))
    return {"mean": (embedded * mask[..., None]).sum(1) / mask.sum(1, keepdims=True), "tokens": embedded}


SENTENCES = {
    "pjrt": exported(masked_mean, ids=("batch, tokens", np.int32), mask=("batch, tokens", np.int32)),
    "onnxruntime": onnx_model(
        "(int32[batch, tokens] ids, int32[batch, tokens] mask) "
        "=> (float[batch, 3] mean, float[batch, tokens, 3] tokens)",
        """
        last = Constant<value_ints = [2]>() along = Constant<value_ints = [1]>()
        k = Constant<value_floats = [1., 2., 3.]>()
        a = Cast<to = 1>(ids) b = Unsqueeze(a, last) c = Mul(b, k) tokens = Sin(c)
        m = Cast<to = 1>(mask) n = Unsqueeze(m, last) kept = Mul(tokens, n)
        total = ReduceSum<keepdims = 0>(kept, along) count = ReduceSum(m, along) mean = Div(total, count)
        """,
    ),
}
# Tells each row how many rows ran with it.
BATCH_SIZE = onnx_model("(float[batch] x) => (int64[batch] size)", "shape = Shape(x) size = Expand(shape, shape)")


async def published(client, name, program, **options):
    await client.publish(name, await client.compile(program), batching=True, **options)
    return await client.model(name)


async def test_calls_that_wait_share_a_run_and_a_lone_one_does_not_wait(tasks, name):
    model = await published(tasks, name, BATCH_SIZE, max_batch_size=8, check_batching=False)
    assert (await model([1.0]))[0].tolist() == [1]
    sizes = [result[0].item() for result in await asyncio.gather(*(model([1.0]) for _ in range(100)))]
    assert max(sizes) == 8
    with pytest.raises(offrun.InvalidArgument, match="9 rows, but max_batch_size is 8"):
        await model([1.0] * 9)


async def test_batching_is_off_unless_it_is_asked_for(tasks, name):
    await tasks.publish(name, await tasks.compile(BATCH_SIZE))
    model = await tasks.model(name)
    assert {result[0].item() for result in await asyncio.gather(*(model([1.0]) for _ in range(100)))} == {1}


@pytest.mark.parametrize("runtime", SENTENCES)
async def test_mixed_rows_lengths_and_outputs_each_get_their_own_and_compile_nothing(tasks, name, runtime):
    model = await published(tasks, name, SENTENCES[runtime], max_batch_size=4, buckets={"tokens": [8, 40]})
    compiles, chance = (await tasks.info()).compiles, random.Random(0)

    async def check(seed):
        shape = chance.randint(0, 4), chance.randint(1, 40)
        outputs = chance.choice([["mean"], ["tokens"], ["tokens", "mean"], None])
        ids = np.random.default_rng(seed).integers(0, 50, shape, np.int32)
        results = await model.with_options(outputs=outputs)(mask=np.ones_like(ids), ids=ids)
        tokens = np.sin(ids[..., None] * np.arange(1.0, 4.0))
        assert list(results.names) == (outputs or ["mean", "tokens"])
        for output, found in zip(results.names, results, strict=True):
            expected = {"tokens": tokens, "mean": tokens.mean(1)}[output]
            assert found.shape == expected.shape
            np.testing.assert_allclose(found, expected, atol=1e-5)

    for start in range(0, 1000, 250):
        await asyncio.gather(*map(check, range(start, start + 250)))
    assert (await tasks.info()).compiles == compiles
    with pytest.raises(offrun.InvalidArgument, match="'tokens' is 41 in input 'ids', but its last bucket is 40"):
        await model(*[np.ones((1, 41), np.int32)] * 2)


@pytest.mark.parametrize("copies", [1, 20_000], ids=["small", "large"])
async def test_alike_calls_in_a_row_each_get_their_own_part_of_each_output(tasks, name, copies):
    def spread(flag, x):
        return {"flipped": ~flag, "spread": jnp.tile(x, (1, copies)), "nothing": x[:, :0]}

    program = exported(spread, flag=("batch, 3", np.bool_), x=("batch, 1", np.int16))
    model = await published(tasks, name, program, max_batch_size=16)
    chance = np.random.default_rng(0)
    rows = [count for count in (2, 0, 1, 3) for _ in range(9)]
    calls = [{"flag": chance.random((n, 3)) < 0.5, "x": chance.integers(0, 999, (n, 1), np.int16)} for n in rows]
    for _ in range(2):  # The second time, they share their forms.
        for given, results in zip(calls, await asyncio.gather(*map(model, calls)), strict=True):
            for output, expected in spread(**given).items():
                np.testing.assert_array_equal(results[output], np.asarray(expected), strict=True)


async def test_large_rows_with_two_padded_axes(tasks, name):
    program = times(2, "(float[batch, 3, height, width] x) => (float[batch, 3, height, width] y)")
    model = await published(tasks, name, program, buckets={"height": [200], "width": [200]})
    images = [np.random.default_rng(n).random((1 + n % 2, 3, 200 - n, 150 + n), np.float32) for n in range(30)]
    for image, (doubled,) in zip(images, await asyncio.gather(*map(model, images)), strict=True):
        np.testing.assert_array_equal(doubled, 2 * image)


def misnamed(body):
    """The output's second axis has the name of the input's, whatever its size."""
    constants = "one = Constant<value_ints = [1]>() zero = Constant<value_ints = [0]>()"
    rest = "rows = Shape<end = 1>(x) free = Neg(one) shape = Concat<axis = 0>(rows, free) y = Reshape(found, shape)"
    return onnx_model("(float[batch, tokens] x) => (float[batch, tokens] y)", f"{constants} {body} {rest}")


@pytest.mark.parametrize(("classes", "check"), [(10, True), (16, True), (32, True), (40, False)])
async def test_an_output_axis_that_only_has_a_bucketed_name_is_not_trimmed(tasks, name, classes, check):
    body = f"total = ReduceSum(x, one) k = Constant<value_floats = {[1.0] * classes}>() found = Mul(total, k)"
    model = await published(tasks, name, misnamed(body), buckets={"tokens": [32]}, check_batching=check)
    for longest in (10, 12, 16, 32):
        lengths = [longest - 1, longest] * 8
        results = await asyncio.gather(*(model([[1.0] * length]) for length in lengths))
        assert [result[0].tolist() for result in results] == [[[length] * classes] for length in lengths]


def test_an_output_axis_that_follows_its_name_only_when_short_is_refused(sdk, name):
    first_ten = misnamed("ten = Constant<value_ints = [10]>() found = Slice(x, zero, ten, one)")
    with pytest.raises(offrun.InvalidArgument, match=r"check_batching .* changes shape from \[1, 2\]"):
        sdk.publish(name, sdk.compile(first_ten), batching=True, buckets={"tokens": [32]})


async def test_a_fixed_batch_is_filled_from_smaller_calls(tasks, name):
    model = await published(tasks, name, programs.negate([8, 2], "int64"))
    assert model.inputs[0].shape == ("?", 2)
    calls = [np.full((n % 9, 2), 2**60 + n) for n in range(40)]
    for given, (negated,) in zip(calls, await asyncio.gather(*map(model, calls)), strict=True):
        np.testing.assert_array_equal(negated, -given, strict=True)


async def test_a_poisoned_batch_fails_only_for_the_bad_call(tasks, name):
    model = await published(tasks, name, LOOKUP)
    indices = [3, 99, 4] * 10
    results = await asyncio.gather(*(model([index]) for index in indices), return_exceptions=True)
    for index, result in zip(indices, results, strict=True):
        if index == 99:
            assert isinstance(result, offrun.InvalidArgument) and "idx=99" in str(result)
        else:
            assert result[0].tolist() == [10 * index]


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (lambda x: x - x.mean(0), {}),
        (lambda x: x / x.shape[0], {}),
        (lambda x: x[::-1], {}),
        (lambda x: jnp.cumsum(x, 0), {}),
        (lambda x: jnp.round(x / (scale := jnp.abs(x).max() / 2**15)) * scale, {}),  # Only large mates show this one.
        (lambda x: x.mean(1), {"buckets": {"tokens": [16]}}),
        (lambda x: x.max(1), {"buckets": {"tokens": [16]}}),
        (lambda x: x.sum(1), {"buckets": {"tokens": [16]}, "pad": {"x": 1}}),
        (lambda x: jnp.concatenate([x, x], 1), {"buckets": {"tokens": [16]}}),
    ],
)
def test_a_program_whose_rows_would_change_is_refused(sdk, name, function, options):
    executable = sdk.compile(exported(function, x="batch, tokens"), input_names=["x"])
    with pytest.raises(offrun.InvalidArgument, match="check_batching"):
        sdk.publish(name, executable, batching=True, max_batch_size=2, **options)
    with pytest.raises(offrun.NotFound):
        sdk.model(name)


def with_lengths(body):
    """Sums what `body` makes of each token, up to the row's length. `ids` index a table of two."""
    return onnx_model(
        "(float[batch, 1, tokens] x, int64[batch] ids, int64[batch] lengths) => (float[batch, 1] y, float[batch] z)",
        f"""
        zero = Constant<value_int = 0>() one = Constant<value_int = 1>() two = Constant<value_int = 2>()
        axes = Constant<value_ints = [1, 2]>() last = Constant<value_ints = [2]>() {body}
        shape = Shape(x) size = Gather(shape, two) at = Range(zero, size, one) ends = Unsqueeze(lengths, axes)
        within = Less(at, ends) mask = Cast<to = 1>(within) kept = Mul(made, mask)
        y = ReduceSum<keepdims = 0>(kept, last) table = Constant<value_floats = [0., 1.]>() z = Gather(table, ids)
        """,
    )


def test_padding_that_leaks_only_at_a_rows_full_length_is_refused(sdk, name):
    options = {"batching": True, "buckets": {"tokens": [32]}}
    blur = "e = Exp(x) w = Constant<value = float[1, 1, 3] {1, 1, 1}>() made = Conv<pads = [1, 1]>(e, w)"
    with pytest.raises(offrun.InvalidArgument, match=r"check_batching .* 'lengths' is the size of 'tokens'"):
        sdk.publish(name, sdk.compile(with_lengths(blur)), **options)
    assert sdk.publish(name, sdk.compile(with_lengths("made = Exp(x)")), **options) == 1


def test_an_index_is_not_taken_for_a_length(sdk, name):
    def pick(x, at):
        return [jnp.take_along_axis(x, at, 1, mode=mode) for mode in ("clip", "fill")]

    executable = sdk.compile(exported(pick, x="batch, tokens", at=("batch, 1", np.int32)))
    assert sdk.publish(name, executable, batching=True, max_batch_size=2, buckets={"tokens": [16]}) == 1


def test_the_right_padding_passes_the_check(sdk, name):
    executable = sdk.compile(exported(lambda x: jax.nn.softmax(x), x="batch, tokens"), input_names=["x"])
    sdk.publish(name, executable, batching=True, max_batch_size=2, buckets={"tokens": [16]}, pad={"x": -np.inf})
    assert sdk.model(name)([[1.0] * 4])[0].tolist() == [[0.25] * 4]


@pytest.mark.parametrize("program", [programs.SPIN, programs.negate([1, 4]), exported(jnp.sum, x="batch")])
def test_a_program_with_no_batch_axis_is_refused(sdk, name, program):
    with pytest.raises(offrun.InvalidArgument, match="batching needs"):
        sdk.publish(name, sdk.compile(program), batching=True)


async def test_the_queue_is_bounded_and_drops_calls_that_nobody_waits_for(tasks, name):
    await tasks.publish(name, await tasks.compile(programs.SPIN))
    model = await tasks.model(name)
    running = asyncio.create_task(model(100_000_000))
    await asyncio.sleep(0.05)
    with pytest.raises(offrun.DeadlineExceeded):
        await model.with_options(timeout=0.05)(programs.FOR_EVER)
    waiting = [asyncio.create_task(model(programs.FOR_EVER)) for _ in range(500)]
    await asyncio.sleep(0)
    with pytest.raises(offrun.ResourceExhausted, match="--max-queued-calls is 500"):
        await model(1)
    for call in waiting:
        call.cancel()
    await asyncio.gather(*waiting, return_exceptions=True)
    assert (await model.with_options(timeout=30)(7))[0].item() == 7
    assert running.done()
