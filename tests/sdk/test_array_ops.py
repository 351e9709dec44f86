"""The array operations give NumPy's answers, on a host Tensor and on a server's Buffer alike."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import offrun
from offrun import _array_ops
from tests.support import programs

quick = settings(
    max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
dtypes = st.sampled_from([np.int8, np.float32, np.int64, np.complex64, ml_dtypes.bfloat16])


@pytest.fixture(params=["tensor", "buffer", "plugin buffer"])
def make(request, blocking):
    if request.param == "tensor":
        return lambda array: offrun.Tensor(array.copy())
    if request.param == "buffer":
        return blocking.put
    if "pjrt:cpu" not in blocking.info().runtimes:
        pytest.skip("xla-cpu-pjrt has no build for this platform")
    return lambda array: blocking.put(array, runtime="pjrt:cpu")


def read(value):
    return np.asarray(value.fetch() if isinstance(value, offrun.Buffer) else value)


def numbered(shape, dtype, start=1):
    return (np.arange(np.prod(shape, dtype=int)) % 100 + start).astype(dtype).reshape(shape)


def assert_same(value, expected):
    assert (value.shape, value.dtype) == (expected.shape, expected.dtype)
    assert read(value).tobytes() == expected.tobytes()


@quick
@given(array_shapes(min_dims=1, max_dims=4, min_side=0, max_side=4), dtypes, st.data())
def test_copy_reshape_and_swap_axes_match_numpy(make, shape, dtype, data):
    array = numbered(shape, dtype)
    value, axes = make(array), st.integers(-len(shape), len(shape) - 1)
    first, second, other = data.draw(axes), data.draw(axes), data.draw(st.permutations(shape))
    assert_same(value.copy(), array)
    assert_same(value.swap_axes(first, second).reshape(other), array.swapaxes(first, second).reshape(other))
    assert_same(value.reshape(-1), array.reshape(-1))


@st.composite
def moves(draw):
    middle, sides = draw(array_shapes(min_dims=0, max_dims=2, max_side=3)), st.integers(1, 6)
    source = (draw(sides), *middle, draw(sides))
    in_place = draw(st.booleans())
    target = source if in_place else (draw(sides), *middle, draw(sides))
    movements = []
    for _ in range(draw(st.integers(0, 4))):
        count, length = (draw(st.integers(0, min(source[axis], target[axis]))) for axis in (0, -1))
        first_in, first_out = (draw(st.integers(0, shape[0] - count)) for shape in (source, target))
        start_in, start_out = (draw(st.integers(0, shape[-1] - length)) for shape in (source, target))
        movements += [(first_in + n, first_out + n, start_in, start_out, length) for n in range(count)]
    return source, target, in_place, movements


@quick
@given(moves(), dtypes, st.booleans())
def test_move_data_matches_one_movement_at_a_time(make, move, dtype, from_host):
    source_shape, target_shape, in_place, movements = move
    expected = numbered(target_shape, dtype, -100)
    source = expected.copy() if in_place else numbered(source_shape, dtype)
    target = make(expected)
    target.move_data(target if in_place else source if from_host else make(source), movements)
    for sample_in, sample_out, start_in, start_out, length in movements:
        expected[sample_out, ..., start_out : start_out + length] = source[sample_in, ..., start_in : start_in + length]
    assert_same(target, expected)


def test_a_contiguous_run_is_one_slice_copy():
    writes = []

    class Counting(np.ndarray):
        def __setitem__(self, key, value):
            writes.append(key)

    movements = [(n, n + 1, 0, 2, 3) for n in range(500)] + [(0, 0, 0, 0, 1)]
    _array_ops.move_data(np.zeros((501, 5)).view(Counting), np.ones((500, 3)), _array_ops.as_movements(movements))
    assert len(writes) == 2


def test_a_copy_shares_nothing_with_its_source(make):
    array = numbered((2, 2), np.float32)
    value = make(array)
    for derived in (value.copy(), value.reshape((2, 2)), value.swap_axes(0, 0)):
        derived.move_data(np.zeros((1, 2), np.float32), [(0, 0, 0, 0, 2)])
        assert read(derived).tolist() == [[0, 0], [3, 4]]
    assert_same(value, array)


def test_an_output_shares_nothing_with_the_input_that_it_repeats_or_with_a_constant(blocking):
    t, ones = programs.tensor_type([64, 64]), np.ones((64, 64), np.float32)
    program = f"func.func @main(%x: {t}, %w: {t}) -> ({t}, {t}, {t}) {{ return %x, %x, %w : {t}, {t}, {t} }}"
    loaded, x = blocking.compile(program, params={1: ones}).load(), blocking.put(ones)
    for _ in range(2):
        for output in loaded.execution([x]).run_sync()[0]:
            assert_same(output, ones)
            output.move_data([[0]], [(0, 0, 0, 0, 1)])


def test_a_refused_operation_leaves_the_data_as_it_was(make):
    array = numbered((2, 3), np.float32)
    value, good = make(array), (0, 1, 0, 0, 3)
    for bad in ((2, 0, 0, 0, 1), (0, 2, 0, 0, 1), (0, 0, 1, 0, 3), (0, 0, 0, -1, 1), (0, 0, 2**62, 2**62, 2**62)):
        with pytest.raises(offrun.InvalidArgument, match=r"movement 1, .* is out of range"):
            value.move_data(-array, [good, bad])
    for operation, message in (
        (lambda: value.move_data(array.astype(np.int32), [good]), "one dtype"),
        (lambda: value.move_data(array[0], [good]), "at least two axes"),
        (lambda: value.move_data(array, [(0, 0, 0, 0)]), "five integers"),
        (lambda: value.move_data(array, [(0, 0, 0, 0, 1.5)]), "five integers"),
        (lambda: value.reshape((4, 2)), r"cannot reshape float32\[2, 3\] to \[4, 2\]"),
        (lambda: value.reshape((-2, 3)), "cannot reshape"),
        (lambda: value.swap_axes(0, 2), r"cannot swap axes \[0, 2\]"),
    ):
        with pytest.raises(offrun.InvalidArgument, match=message):
            operation()
    assert_same(value, array)


def test_full_is_the_same_on_the_host_and_the_server(blocking):
    for full in (offrun.Tensor.full, blocking.full):
        assert_same(full((2, 3), 1.5, "bfloat16"), np.full((2, 3), 1.5, ml_dtypes.bfloat16))
        assert_same(full(3, np.int8(7)), np.full(3, 7, np.int8))
        assert_same(full((), True), np.array(True))
        assert_same(full((0, 2), offrun.Tensor(2.0), np.float32), np.empty((0, 2), np.float32))
        for arguments, message in (((2, 300, "uint8"), "does not fit"), ((-1, 0), "negative"), ((2, [1, 2]), "scalar")):
            with pytest.raises(offrun.InvalidArgument, match=message):
                full(*arguments)


def test_a_run_elsewhere_sees_data_moved_after_its_last_use(blocking):
    negate, buffer = blocking.compile(programs.negate([1, 2])).load("cpu:2"), blocking.full((1, 2), 1, np.float32)
    assert negate(buffer)[0].tolist() == [[-1, -1]]
    buffer.move_data([[5]], [(0, 0, 0, 1, 1)])
    assert negate(buffer)[0].tolist() == [[-1, -5]]
    moved = buffer.copy("cpu:1")
    assert (moved.device, moved.fetch().tolist()) == ("cpu:1", [[1, 5]])


@pytest.mark.parametrize("middle", [(), (2,), (1, 3)])
@pytest.mark.parametrize("places", ["apart", "overlapping", "in place"])
def test_many_scattered_movements_match_one_at_a_time(middle, places):
    random = np.random.default_rng(0)
    source = random.random((300, *middle, 12))
    target = source if places == "in place" else np.zeros((300, *middle, 12))
    slots = random.integers(0, 600, 500) if places == "overlapping" else random.permutation(600)[:500]
    reads, lengths = random.integers(0, (300, 7), (500, 2)), random.integers(0, 7, 500)
    movements = np.column_stack([reads[:, 0], slots // 2, reads[:, 1], slots % 2 * 6, lengths])
    before, expected = source.copy(), target.copy()
    for sample_in, sample_out, start_in, start_out, length in movements:
        expected[sample_out, ..., start_out : start_out + length] = before[sample_in, ..., start_in : start_in + length]
    offrun.Tensor(target).move_data(source, movements)
    np.testing.assert_array_equal(target, expected)


@pytest.mark.parametrize("axes", [(2, 1, 0), (0, 2, 1), (1, 2, 0)])
def test_a_large_transposed_array_is_copied_whole(make, axes):
    transposed = np.arange(3 * 501 * 403, dtype=np.int32).reshape(3, 501, 403).transpose(axes)[:, ::-1]
    np.testing.assert_array_equal(_array_ops.compact(transposed), transposed, strict=True)
    swapped = make(transposed).swap_axes(1, 2)
    np.testing.assert_array_equal(swapped.fetch() if hasattr(swapped, "fetch") else swapped, transposed.swapaxes(1, 2))
