"""A buffer made by one runtime feeds a program on another."""

import numpy as np
import pytest

import offrun
from tests.runtimes.onnxruntime.onnx_models import unary
from tests.support import programs
from tests.support.servers import got, load, run


@pytest.mark.parametrize("size", [4, 1 << 20])
async def test_a_buffer_goes_from_pjrt_to_onnxruntime_and_back(client, size):
    negate, absolute = await load(client, programs.negate([size])), await load(client, unary("Abs", [size]))
    x = np.arange(size, dtype=np.float32) - 2
    [[first]] = await run(negate.execution([x]))
    [[second]] = await run(absolute.execution([first]))
    [[third]] = await run(negate.execution([second]))
    for buffer, expected in [(first, -x), (second, abs(x)), (third, -abs(x))]:
        np.testing.assert_array_equal(await got(buffer.fetch()), expected)


def test_submitted_runs_alternate_between_runtimes_and_donate(blocking):
    accumulate, negate = blocking.compile(programs.accumulate()).load("cpu:1"), blocking.compile(unary("Neg")).load()
    state, expected = blocking.full(4, 0, "float32"), np.zeros(4, np.float32)
    for step in range(20):
        [[negated]] = negate.execution([state]).submit()
        [[state]] = accumulate.execution([negated, np.full(4, step, np.float32)]).submit()
        expected = step - expected
    np.testing.assert_array_equal(state.fetch(), expected)
    with pytest.raises(offrun.Error, match="donated"):
        negated.fetch()


def test_bfloat16_crosses_bit_for_bit(blocking):
    x = np.arange(1 << 16, dtype=np.uint16).view("bfloat16")
    by_onnx = blocking.compile(unary("Identity", x.shape, x.dtype)).load()
    by_pjrt = blocking.compile(programs.identity(programs.tensor_type(x.shape, x.dtype))).load()
    [[buffer]] = by_onnx.execution(by_pjrt.execution(by_onnx.execution([x]).run_sync()).run_sync()).run_sync()
    assert np.asarray(buffer.fetch()).tobytes() == x.tobytes()


def test_a_write_to_a_buffer_reaches_the_runtime_that_has_read_it_before(blocking):
    negate = blocking.compile(unary("Neg", [1, 2])).load()
    [[buffer]] = blocking.compile(programs.negate([1, 2])).load().execution([np.ones((1, 2), np.float32)]).run_sync()
    assert negate(buffer)[0].tolist() == [[1, 1]]
    buffer.move_data(np.full((1, 1), 5, np.float32), [(0, 0, 0, 1, 1)])
    assert negate(buffer)[0].tolist() == [[1, -5]]
