"""MLIR has verified a program before it is lowered, so only a mistake in a rule can reach these checks."""

import numpy as np
import pytest

import offrun
from offrun_server.runtimes.mpsgraph.graph import FLOAT32, INT32, Graph

MISTAKES = {
    "broadcast these together": lambda x, graph: x + graph.tensor(FLOAT32, [2]),
    "mix dtypes": lambda x, graph: x * graph.tensor(INT32, [2, 3]),
    "select": lambda x, graph: x.choose(x, x),
    "reshape": lambda x, graph: x.reshape([5]),
    "permute": lambda x, graph: x.transpose([0, 0]),
    "broadcast to": lambda x, graph: x.broadcast([3, 3]),
    "slice": lambda x, graph: x.slice([0, 0], [2, 4], [1, 1]),
    "reinterpret": lambda x, graph: x.bitcast(np.dtype(np.int64)),
}


@pytest.mark.parametrize("what", MISTAKES)
def test_a_call_that_would_abort_is_never_recorded(what):
    graph = Graph()
    with pytest.raises(offrun.CompileError, match=rf"MPSGraph cannot {what}.*float32\[2, 3\]"):
        MISTAKES[what](graph.tensor(FLOAT32, [2, 3]), graph)
    assert graph.steps == []
