"""onnx's own node tests, from the installed package, in bare onnxruntime and through a server."""

import re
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


def within_rounding(case, inputs, outputs, expected):
    """These cases allow no error near 0, or in float16 less than one rounding."""
    epsilon = float(np.finfo(expected[0].dtype).eps)
    # Each value of a transform sums the whole signal, and the expected ones were themselves worked out in float32.
    scale = np.abs(expected[0]).max() if case.model.graph.node[0].op_type == "DFT" else 2
    return agree(outputs, expected, case.rtol, epsilon * scale)


def drops_at_random(case, inputs, outputs, expected):
    """The specification names no generator, so a seed does not fix which values are dropped."""
    (x, ratio, _), kept = inputs, outputs[0] != 0
    spread = 3 * np.sqrt(ratio * (1 - ratio) / x.size)
    wanted = [np.where(kept, x / (1 - ratio), 0), kept][: len(expected)]
    return abs(1 - kept.mean() - ratio) < spread and agree(outputs, wanted, case.rtol, case.atol)


def divides_as_torch_does(case, inputs, outputs, expected):
    """The case counts what a window of `ceil_mode` overhangs as padding, though it has no `pads`."""
    pooled = inputs[0]
    for axis in (2, 3, 4):
        windows = [range(start, min(start + 9, 32), 2) for start in range(0, 25, 3)]
        pooled = np.stack([pooled.take(window, axis).mean(axis) for window in windows], axis)
    return agree(outputs, [pooled], case.rtol, 1e-6)


# Every case that runs and misses its expected values must be here, and be right by this other measure.
OTHER_MEASURES = {
    r"attention_4d_causal_fp16|dft_inverse.*|logsoftmax_small_log_probability_.*|sce_small_loss_.*": within_rounding,
    r"training_dropout(_default)?(_mask)?": drops_at_random,
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": divides_as_torch_does,
}


def check(client, case):
    try:
        session = open_bare(case) if is_plain(case) else None
    except Exception:
        session = None
    if session is None:
        with pytest.raises((offrun.Unsupported, offrun.CompileError)):
            client.compile(case.model.SerializeToString())
        return "refused at compile"

    ((inputs, expected),) = [(arrays(inputs), arrays(outputs)) for inputs, outputs in case.data_sets]
    try:
        passes_bare = agree(run_bare(session, case, inputs), expected, case.rtol, case.atol)
    except Exception:
        passes_bare = False
    measure = next((each for names, each in OTHER_MEASURES.items() if re.fullmatch(f"test_({names})", case.name)), None)
    try:
        executable = client.compile(case.model.SerializeToString())
    except offrun.Unsupported:
        assert not passes_bare and not measure
        return "refused for a fault of onnxruntime's"
    outputs = list(map(np.asarray, executable.load()(*inputs)))
    if agree(outputs, expected, case.rtol, case.atol):
        return "passed" if passes_bare else "passed once rewritten"
    assert not passes_bare and measure and measure(case, inputs, outputs, expected)
    return measure.__name__


@pytest.mark.parametrize("part", range(PARTS))
def test_a_server_passes_each_case_that_bare_onnxruntime_does_and_gets_none_wrong(blocking, cases, part):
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
