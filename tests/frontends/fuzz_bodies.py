"""Fuzz the REST body parser. With atheris installed: `python -m tests.frontends.fuzz_bodies -max_total_time=180`."""

import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["offrun_server.frontends.open_inference", "offrun._array_ops"]):
    import offrun
    from offrun_server.frontends.open_inference.bodies import parse_infer
    from offrun_server.models.triton import DATATYPES

WORDS = [*DATATYPES, "parameters", "timeout", "priority", "binary_data", "binary_data_size", "outputs", "data"]
VALUES = ["NaN", "-Infinity", "null", "true", "[]", "{}", "[[", "]]", "1e39", "-1", "0.5", str(2**63), str(2**64)]


def check(data):
    """A zero byte parts the JSON from the binary tensors."""
    text, parted, binary = data.partition(b"\0")
    try:
        plan, _, tensors = parse_infer(text + binary, b"%d" % len(text) if parted else None, "m")
    except offrun.Error:
        return
    assert list(map(len, tensors)) == [each.nbytes for each in plan.call.inputs]


def seeds():
    for datatype in DATATYPES:
        listed = {"name": "x", "datatype": datatype, "shape": [2, 1], "data": [[1], [0]]}
        raw = {"name": "y", "datatype": "BOOL", "shape": [2], "parameters": {"binary_data_size": 2}}
        outputs = [{"name": "z", "parameters": {"binary_data": True}}]
        yield json.dumps({"id": "7", "inputs": [listed, raw], "outputs": outputs}).encode() + b"\0\1\1"
        yield json.dumps({"inputs": [listed], "parameters": {"timeout": 5}}).encode()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for index, seed in enumerate(seeds()):
            Path(corpus, str(index)).write_bytes(seed)
        dictionary = Path(corpus, "words")
        dictionary.write_text("\n".join(map(json.dumps, [*map(json.dumps, WORDS), *VALUES])))
        atheris.Setup([*sys.argv, f"-dict={dictionary}", corpus], check)
        atheris.Fuzz()
