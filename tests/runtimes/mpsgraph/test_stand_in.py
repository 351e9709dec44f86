"""The stand-in is as strict as it claims, and the runtime's source names nothing that Apple's table lacks."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from offrun_server.runtimes import mpsgraph
from tests.runtimes.mpsgraph.mac import needs_stand_in


@pytest.fixture
def table(shared_data):
    return json.loads((shared_data / "mpsgraph-selectors.json").read_text())


@pytest.fixture
def mps(stand_in):
    with stand_in.objc.autorelease_pool():
        yield stand_in.mps


def test_every_selector_and_enum_in_the_source_is_in_apples_table(table):
    source = "".join(path.read_text() for path in Path(mpsgraph.__file__).parent.glob("*.py"))
    owners = [*table["classes"].values(), *table["protocols"].values()]
    known = {selector[1:].replace(":", "_") for owner in owners for selector in owner["selectors"]}
    selectors = set(re.findall(r"\b[a-z]+[A-Z]\w*_\b", source))
    assert len(selectors) > 80
    assert selectors - known == {"dataWithBytes_length_", "fileURLWithPath_"}  # These are Foundation's.
    names = {*table["classes"], *table["functions"], *(name for enum in table["enums"].values() for name in enum)}
    used = set(re.findall(r'(?:mps\.|Metal\.|")((?:MPS|MTL)\w+)(?=["(.,)\n])', source))
    assert len(used) > 30
    assert used - names == {"MTLCommandBufferErrorDomain"}  # An NSError's domain, which is only compared.


@needs_stand_in
def test_it_refuses_what_apples_table_does_not_allow(mps, table):
    graph, descriptor = mps.MPSGraph.alloc().init(), mps.MPSGraphCompilationDescriptor.alloc().init()
    placeholder = graph.placeholderWithShape_dataType_name_
    x = placeholder([2], mps.MPSDataTypeFloat32, None)
    execution = mps.MPSGraphExecutableExecutionDescriptor.alloc().init()
    mistakes = [
        ("has no -addWithTensor:name:", lambda: graph.addWithTensor_name_),
        ("has no MPSDataTypeFloat64", lambda: mps.MPSDataTypeFloat64),
        ("new in macOS 26.0", lambda: descriptor.setReducedPrecisionFastMath_),
        ("takes 2 arguments", lambda: graph.tanhWithTensor_name_(x)),
        ("is None, but must be MPSGraphTensor", lambda: graph.tanhWithTensor_name_(None, None)),
        ("must be MPSGraphTensor", lambda: graph.tanhWithTensor_name_(descriptor, None)),
        ("must be MPSShape", lambda: placeholder([np.int64(2)], mps.MPSDataTypeFloat32, None)),
        ("must be MPSGraphOptimization", lambda: descriptor.setOptimizationLevel_(2)),
        ("must be BOOL", lambda: descriptor.setWaitForCompilationCompletion_("yes")),
        ("must be MPSGraphCallableMap", lambda: descriptor.setCallables_({"f": graph})),
        ("must be MPSGraphExecutableCompletionHandler", lambda: execution.setCompletionHandler_(lambda error: None)),
        ("initialized once, first", lambda: mps.MPSGraph.alloc().placeholderTensors()),
    ]
    for message, mistake in mistakes:
        with pytest.raises((AttributeError, TypeError), match=message):
            mistake()


@needs_stand_in
def test_it_needs_an_autorelease_pool(stand_in):
    with pytest.raises(RuntimeError, match="no autorelease pool"):
        stand_in.mps.MPSGraph.alloc()


@needs_stand_in
def test_it_aborts_on_a_bad_shape_or_mixed_dtypes(stand_in, mps, monkeypatch, capsys):
    monkeypatch.setattr(stand_in.bridge.os, "abort", lambda: 1 / 0)
    graph = mps.MPSGraph.alloc().init()
    x = graph.placeholderWithShape_dataType_name_([2], mps.MPSDataTypeFloat32, None)
    for shape, data_type in (([3], mps.MPSDataTypeFloat32), ([2], mps.MPSDataTypeFloat16)):
        y = graph.placeholderWithShape_dataType_name_(shape, data_type, None)
        with pytest.raises(ZeroDivisionError):
            graph.additionWithPrimaryTensor_secondaryTensor_name_(x, y, None)
        assert "failed assertion" in capsys.readouterr().err
