import gc
import operator
import pickle

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from offrun import InvalidArgument, Tensor
from offrun._dtypes import all_codes
from offrun._tensor import as_array
from offrun._wire.tensors import allocate
from tests.support import programs
from tests.support.servers import got, load

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def address(array):
    return np.asarray(array).__array_interface__["data"][0]


@pytest.mark.parametrize("dtype", all_codes(), ids=str)
def test_dlpack_exchange_with_jax_copies_nothing(dtype):
    memory = allocate(256)
    memory[:] = np.arange(256) % (2 if dtype.kind == "b" else 256)
    with jax.enable_x64(True):
        imported = jnp.from_dlpack(Tensor(memory.view(dtype).reshape(2, -1)))
    assert (imported.dtype, imported.unsafe_buffer_pointer()) == (dtype, address(memory))
    back = Tensor.from_dlpack(imported)
    del imported
    gc.collect()
    assert (back.dtype, back.shape, address(back)) == (dtype, (2, 128 // dtype.itemsize), address(memory))


@pytest.mark.parametrize("size", [16, 100_000, 3_000_000])
async def test_a_result_goes_to_numpy_and_jax_without_a_copy(client, size):
    loaded = await load(client, programs.identity("tensor<3xi8>", programs.tensor_type([size])))
    _, result = await got(loaded([1, 2, 3], np.ones(size, np.float32)))
    assert address(np.from_dlpack(result)) == jnp.from_dlpack(result).unsafe_buffer_pointer() == address(result)
    assert np.asarray(result).flags.writeable


def test_a_tensor_describes_itself_as_dlpack_does():
    array = np.arange(24, dtype=np.int16).reshape(2, 3, 4).transpose(2, 0, 1)
    tensor = Tensor.from_dlpack(array)
    assert (tensor.shape, tensor.strides, tensor.dtype, tensor.device) == ((4, 2, 3), (1, 12, 4), np.int16, "cpu")
    assert np.shares_memory(np.from_dlpack(tensor), array)
    assert tensor.tolist() == pickle.loads(pickle.dumps(tensor)).tolist() == array.tolist()
    assert (float(Tensor([2.5])), int(Tensor(7)), Tensor(True).item()) == (2.5, 7, True)
    assert repr(Tensor([1, 2])) == "Tensor(int64[2], [1, 2])"


@pytest.mark.parametrize(
    "request_", [{"stream": 1}, {"stream": -1}, {"dl_device": (2, 0)}, {"dl_device": (1, 1)}, {"max_version": (-1, 0)}]
)
def test_dlpack_refuses_what_it_cannot_serve(request_):
    with pytest.raises(BufferError):
        Tensor([1.0]).__dlpack__(**request_)


def test_dlpack_copies_when_asked_or_when_a_consumer_could_not_cope():
    array = np.arange(4.0)
    assert not np.shares_memory(np.from_dlpack(Tensor(array), copy=True), array)
    assert np.from_dlpack(Tensor(array[::-1])).strides == (8,)
    with pytest.raises(BufferError, match="without a copy"):
        np.from_dlpack(Tensor(array[::-1]), copy=False)
    array.flags.writeable = False
    assert not np.from_dlpack(Tensor(array)).flags.writeable
    assert '"dltensor"' in repr(Tensor(array).__dlpack__())
    assert '"dltensor_versioned"' in repr(Tensor(array).__dlpack__(max_version=(2, 0)))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (255, "uint8"),
        (2**64 - 1, "uint64"),
        ([-(2**63), 2**63 - 1], "int64"),
        ([2.0, 2**53 + 1], "int64"),
        ([True, 0], "bool"),
        (2**70, "float64"),
        ([0.5, float("inf")], "float16"),
        (1.5, ml_dtypes.bfloat16),
        ([1, 2j], "complex64"),
        ([], "int32"),
    ],
)
def test_a_python_value_takes_the_declared_dtype_if_it_fits(value, dtype):
    array = as_array(value, np.dtype(dtype))
    assert (array.dtype, array.tolist()) == (np.dtype(dtype), value)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (256, "uint8"),
        (-1, "uint64"),
        (2**63, "int64"),
        ([2**63, -1], "int64"),
        (1.5, "int32"),
        (float("nan"), "int32"),
        (2, "bool"),
        (1e10, "float16"),
        (1000, ml_dtypes.float8_e4m3fn),
        (float("inf"), ml_dtypes.float8_e4m3fn),
        (1j, "float32"),
        (["1"], "float32"),
        ([None], "float32"),
    ],
)
def test_a_python_value_that_does_not_fit_is_refused(value, dtype):
    with pytest.raises(InvalidArgument, match=f"does not fit {np.dtype(dtype).name}"):
        as_array(value, np.dtype(dtype))


def test_a_numpy_scalar_is_an_array_and_is_never_cast():
    assert as_array(np.float64(1), np.dtype("float32")).dtype == np.float64


@pytest.mark.parametrize("compare", COMPARISONS)
def test_a_tensor_compares_as_its_array_does(compare):
    array = np.array([1, 2, 3], np.int32)
    for other in (2, np.float32(2), [3, 2, 1], array[::-1], Tensor(array[::-1]), jnp.asarray(array[::-1])):
        assert compare(Tensor(array), other).tolist() == compare(array, np.asarray(other)).tolist()
        assert compare(other, Tensor(array)).tolist() == compare(np.asarray(other), array).tolist()
    assert bool(compare(Tensor(2), 2)) is compare(2, 2)


def test_a_scalar_tensor_is_a_leaf_that_formats_and_compares_as_a_number_but_has_no_hash():
    loss = Tensor(np.array(0.25, ml_dtypes.bfloat16))
    assert (f"{loss:.3f}", f"{Tensor(7):03d}", f"{loss}") == ("0.250", "007", repr(loss))
    assert loss in [1, 0.25]
    assert jax.tree.leaves({"loss": loss})[0] is loss
    with pytest.raises(TypeError, match="unhashable"):
        hash(loss)


def test_a_buffer_must_be_fetched_to_be_tested_or_compared(blocking):
    buffer, equal = blocking.put((2, 2))
    with pytest.raises(TypeError, match="call fetch"):
        bool(buffer)
    for compare in COMPARISONS:
        for other in (2, [2], np.int64(2), np.array(2), Tensor(2), jnp.asarray(2), equal):
            for pair in ((buffer, other), (other, buffer)):
                with pytest.raises(TypeError, match="call fetch"):
                    compare(*pair)
    assert buffer not in (None, "buffer")
