"""onnx's own node tests, from the installed package, in bare onnxruntime and through a server."""

import warnings
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.case.node import collect_testcases

import offrun
from offrun._dtypes import all_codes

PARTS = 4


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases()


def arrays(values):
    return [onnx.numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in values]


def is_plain(case):
    types = [each.type for each in (*case.model.graph.input, *case.model.graph.output)]
    return all(
        each.HasField("tensor_type") and onnx.helper.tensor_dtype_to_np_dtype(each.tensor_type.elem_type) in all_codes()
        for each in types
    )


def open_bare(case):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(case.model.SerializeToString(), options, enable_fallback=False)


def run_bare(session, case, inputs):
    """Through DLPack, since `run` has no bfloat16."""
    feed = {
        declared.name: onnxruntime.OrtValue.from_dlpack(offrun.Tensor(np.array(array, order="C")))
        for declared, array in zip(case.model.graph.input, inputs, strict=True)
    }
    return [np.array(offrun.Tensor.from_dlpack(each)) for each in session.run_with_ort_values(None, feed)]


def agree(actual, expected, rtol=0.0, atol=0.0):
    return len(actual) == len(expected) and all(
        (a.dtype, a.shape) == (e.dtype, e.shape)
        and (
            np.array_equal(a, e)
            if a.dtype.kind in "biu"
            else np.allclose(a.astype(np.float64), e.astype(np.float64), rtol, atol, equal_nan=True)
        )
        for a, e in zip(map(np.asarray, actual), map(np.asarray, expected), strict=True)
    )


def check(client, case):
    try:
        session = open_bare(case) if is_plain(case) else None
    except Exception:
        session = None
    if session is None:
        with pytest.raises((offrun.Unsupported, offrun.CompileError)):
            client.compile(case.model.SerializeToString())
        return "refused at compile"

    loaded = client.compile(case.model.SerializeToString()).load()
    ((inputs, expected),) = [(arrays(inputs), arrays(outputs)) for inputs, outputs in case.data_sets]
    try:
        bare = run_bare(session, case, inputs)
    except Exception:
        with pytest.raises((offrun.Unsupported, offrun.InvalidArgument)):
            loaded(*inputs)
        return "refused at run"
    outputs = loaded(*inputs)
    if agree(bare, expected, case.rtol, case.atol):
        assert agree(outputs, expected, case.rtol, case.atol)
        return "passed"
    is_random = any(word in case.name for word in ("bernoulli", "random", "training_dropout"))
    assert is_random or agree(outputs, bare, case.rtol, case.atol)
    return "onnxruntime itself differs"


@pytest.mark.parametrize("part", range(PARTS))
def test_a_server_passes_each_case_that_bare_onnxruntime_does(blocking, cases, part):
    verdicts, failures = Counter(), []
    for case in cases[part::PARTS]:
        try:
            verdict = check(blocking, case)
        except (AssertionError, offrun.Error, pytest.fail.Exception) as error:
            failures.append(f"{case.name}: {error!r:.300}")
            continue
        verdicts[verdict] += 1
        if verdict not in ("passed", "refused at compile"):
            print(f"{case.name}: {verdict}")
    print(dict(verdicts))
    assert not failures, "\n".join(failures)
    assert verdicts["passed"] > verdicts.total() / 2
