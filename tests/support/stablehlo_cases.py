"""StableHLO's own test programs, through a real server."""

import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import offrun

TOLERANCE_BY_COMPONENT_BYTES = {1: 0.25, 2: 2e-2, 4: 1e-4, 8: 1e-9}


def read_array(archive, entry):
    return np.frombuffer(archive.read(entry["file"]), entry["dtype"]).reshape(entry["shape"])


def matches(actual, expected, check):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind in "biu":
        return np.array_equal(actual, expected)
    tolerance = TOLERANCE_BY_COMPONENT_BYTES[expected.itemsize // (2 if expected.dtype.kind == "c" else 1)]
    actual, expected = (each.astype(np.complex128).reshape(-1).view(np.float64) for each in (actual, expected))
    tolerance *= np.abs(expected[np.isfinite(expected)]).max(initial=1)
    tolerance = max(tolerance, 1e-3 if check == "expect_almost_eq" else 0)
    return np.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True)


def verdicts_of(client, runtime, shared_data):
    """For each case: "right", "wrong", or the error that it got."""

    def verdict(case):
        try:
            loaded = client.compile(archive.read(case["program"]), runtime).load()
            outputs = loaded(*(read_array(archive, entry) for entry in case["inputs"]))
        except offrun.Error as error:
            return error
        pairs = zip(outputs, case["expected"], case["checks"], strict=True)
        right = all(matches(np.asarray(output), read_array(archive, entry), check) for output, entry, check in pairs)
        return "right" if right else "wrong"

    with zipfile.ZipFile(shared_data / "stablehlo-cases.zip") as archive, ThreadPoolExecutor(2) as pool:
        cases = json.loads(archive.read("cases.json"))
        verdicts = dict(zip((case["name"] for case in cases), pool.map(verdict, cases), strict=True))
    assert len(verdicts) >= 560
    return verdicts
