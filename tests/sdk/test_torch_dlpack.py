"""DLPack exchange with the real PyTorch."""

import gc

import ml_dtypes
import numpy as np
import pytest

import offrun
from tests.support import programs

pytestmark = pytest.mark.slow

DTYPES = [
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float16", "float32", "float64", "complex64", "complex128", "bfloat16"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
]


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


@pytest.mark.parametrize("name", DTYPES)
def test_memory_is_shared_both_ways(torch, name):
    array = np.array([[1, 2, 4], [8, 16, 32]]).astype(getattr(ml_dtypes, name, name))
    theirs = torch.from_dlpack(offrun.Tensor(array))
    assert (theirs.dtype, theirs.data_ptr()) == (getattr(torch, name), array.ctypes.data)
    assert theirs.tolist() == array.tolist()

    ours = np.asarray(offrun.Tensor.from_dlpack(theirs.T[1:]))
    assert (ours.dtype, ours.ctypes.data) == (array.dtype, array[:, 1:].ctypes.data)
    assert ours.tolist() == array.T[1:].tolist()


def test_each_side_keeps_the_others_memory_alive(torch):
    ours = offrun.Tensor.from_dlpack(torch.full((1 << 20,), 3, dtype=torch.bfloat16))
    theirs = torch.from_dlpack(offrun.Tensor.full(1 << 20, 5, "bfloat16"))
    gc.collect()
    litter = [torch.zeros(1 << 20, dtype=torch.bfloat16) for _ in range(4)], [np.ones(1 << 21, np.uint8)] * 4
    assert (np.asarray(ours) == 3).all() and (theirs == 5).all()
    del litter


def test_odd_shapes_and_layouts(torch):
    for tensor in (torch.tensor(2.5), torch.empty(0, 3), torch.arange(3).expand(2, 3)):
        back = torch.from_dlpack(offrun.Tensor(tensor))
        assert back.shape == tensor.shape and torch.equal(back, tensor)
    assert torch.from_dlpack(offrun.Tensor(np.arange(3)[::-1])).tolist() == [2, 1, 0]


def test_a_pending_conjugation_or_negation_is_applied(torch):
    conjugated = torch.tensor([1 + 2j]).conj()
    assert conjugated.is_conj() and conjugated.imag.is_neg()
    assert offrun.Tensor(conjugated).tolist() == [1 - 2j]
    assert offrun.Tensor(conjugated.imag).tolist() == [-2]


def test_a_tensor_that_requires_grad_is_shared_and_can_be_an_input(torch, blocking):
    weight = torch.nn.Parameter(torch.arange(4.0))
    assert np.asarray(offrun.Tensor(weight)).ctypes.data == weight.data_ptr()
    (y,) = blocking.compile(programs.negate([4])).load()(weight * 2)
    assert torch.from_dlpack(y).tolist() == [0, -2, -4, -6]
    assert weight.requires_grad


def test_a_large_result_is_shared_with_torch_and_outlives_its_client(torch, server):
    x = torch.arange(1 << 20, dtype=torch.float32)
    with offrun.connect(server.address) as client:
        negate = client.compile(programs.negate(x.shape)).load()
        (y,) = negate(x)
        theirs = torch.from_dlpack(y)
        assert theirs.data_ptr() == np.asarray(y).ctypes.data
        del y
        for _ in range(4):
            negate(x + 1)
    assert torch.equal(theirs, -x)


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e5m2"])
def test_fetch_output_fills_a_torch_tensor(torch, blocking, name):
    x = torch.tensor([[1.0, 2, 3], [4, 5, 6]]).to(getattr(torch, name))
    loaded = blocking.compile(programs.identity(programs.tensor_type([2, 3], name))).load()
    loaded.set_input(0, x)
    loaded.execute()
    out = torch.zeros(3, 2).to(x.dtype).T
    assert np.asarray(loaded.fetch_output(0, out=out)).ctypes.data == out.data_ptr()
    assert out.tolist() == x.tolist()


def test_what_cannot_be_read_or_filled_is_refused(torch, blocking):
    loaded = blocking.compile(programs.negate([2], "complex64")).load()
    loaded.set_input(0, torch.ones(2, dtype=torch.complex64))
    loaded.execute()
    with pytest.raises(offrun.InvalidArgument, match="cannot be written"):
        loaded.fetch_output(0, out=torch.zeros(2, dtype=torch.complex64).conj())
    with pytest.raises(offrun.InvalidArgument, match=r"out is float32\[2\]"):
        loaded.fetch_output(0, out=torch.zeros(2))
    for unreadable in (torch.eye(2).to_sparse(), torch.empty(2, device="meta")):
        with pytest.raises(offrun.InvalidArgument, match="cannot be read as a tensor"):
            offrun.Tensor(unreadable)
