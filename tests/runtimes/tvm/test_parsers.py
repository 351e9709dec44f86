"""Whatever the bytes, a parser returns something consistent or reports a fault. It never fails in another way."""

import contextlib
import copy
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from offrun._dtypes import all_codes
from offrun._programs.tvm_params import parse_params
from offrun_server.runtimes.tvm.archive import read_objects
from offrun_server.runtimes.tvm.elf import Elf
from offrun_server.runtimes.tvm.embedded import holds_relax, read_factory
from offrun_server.runtimes.tvm.graph import parse_graph

from .builders import (
    GraphBuilder,
    archive_bytes,
    compile_c,
    factory_module,
    floats,
    modules_in_c,
    params_bytes,
    sized,
    sum_graph,
    u64,
)
from .damage import REFUSALS, count_refusals, damaged

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
WEIGHTS = {"w": floats(1, 2, 3, 4), "flag": np.array(True), "none": np.zeros((0, 2), np.int64)}


@st.composite
def tensors(draw):
    dtype = draw(st.sampled_from(list(all_codes())))
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3))
    size = int(np.prod(shape)) * dtype.itemsize
    return np.frombuffer(draw(st.binary(min_size=size, max_size=size)), dtype).reshape(shape)


@seeded
@given(st.dictionaries(st.text(max_size=5), tensors(), max_size=3))
def test_params_round_trip(weights):
    parsed = parse_params(params_bytes(weights))
    assert [(name, a.dtype, a.shape, a.tobytes()) for name, a in parsed.items()] == [
        (name, a.dtype, a.shape, a.tobytes()) for name, a in weights.items()
    ]


def test_params_cut_anywhere_or_padded_are_refused():
    data = params_bytes(WEIGHTS)
    assert count_refusals(parse_params, [data[:size] for size in range(len(data))] + [data + b"\0"]) == len(data) + 1


def test_damaged_params_are_refused_or_parsed():
    data = params_bytes(WEIGHTS)
    assert count_refusals(parse_params, damaged(data, range(len(data)), 2000)) > 1000


def test_a_damaged_library_is_refused_or_parsed(tmp_path):
    modules = factory_module(sum_graph(), WEIGHTS), sized("_lib"), sized("_import_tree") + u64(3, 0, 1, 1, 1, 1)
    data = compile_c(tmp_path / "factory.so", modules_in_c(*modules)).read_bytes()

    def parse(sample):
        elf = Elf(sample)
        return read_factory(elf), holds_relax(elf), elf.private_symbols(), elf.constants()

    assert parse(data)[0].weights["w"].tolist() == [1, 2, 3, 4]
    sizes = range(0, len(data), 37)
    assert count_refusals(parse, (data[:size] for size in sizes)) == len(sizes)
    assert count_refusals(parse, damaged(data, np.flatnonzero(np.frombuffer(data, np.uint8)), 1000)) > 100


def test_a_damaged_archive_is_refused_or_unchanged(tmp_path):
    contents = compile_c(tmp_path / "one.o", "int one(void) { return 1; }").read_bytes()
    data = archive_bytes([("lib0.o", contents)])

    def parse(sample):
        assert read_objects(sample) == [contents]

    parse(data)
    assert count_refusals(parse, (data[:size] for size in range(len(data)))) == len(data)
    assert count_refusals(parse, damaged(data, range(len(data)), 300)) > 250


def _graph():
    graph = GraphBuilder()
    x, w = graph.input("x", (4,)), graph.input("w", (2, 2))
    first, second = graph.call_many("split", [graph.call("__nop", [w], (4,), storage=w), x], [("uint1", (2,))] * 2)
    return graph.finish(graph.call("__copy", [first], (2,), "int8"), second)


def _paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [found for key, child in children for found in [(*path, key), *_paths(child, (*path, key))]]


def _edited(path, value):
    graph = parent = copy.deepcopy(GRAPH)
    for key in path[:-1]:
        parent = parent[key]
    if value is ...:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return json.dumps(graph).encode()


GRAPH = _graph()
_SCALARS = st.none() | st.booleans() | st.integers(-2, 8) | st.integers() | st.floats() | st.text(max_size=2)


@settings(seeded, max_examples=600)
@given(st.sampled_from(_paths(GRAPH)), st.just(...) | _SCALARS | st.lists(_SCALARS, max_size=3) | st.just({}))
def test_a_graph_that_is_accepted_stays_inside_its_storage(path, value):
    graph = None
    with contextlib.suppress(*REFUSALS):
        graph = parse_graph(_edited(path, value))
    if graph is not None:
        filled = {argument.entry.storage for argument in graph.arguments}
        for call in graph.calls:
            assert {entry.storage for entry in call.inputs} <= filled
            assert all(0 <= entry.nbytes <= graph.storage[entry.storage] for entry in call.inputs + call.outputs)
            filled.update(entry.storage for entry in call.outputs)
        assert {entry.storage for entry in graph.outputs} <= filled


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("heads",), ..., "needs 'heads'"),
        (("heads", 0), [9, 0, 0], r"heads refers to \[9, 0, 0\]"),
        (("nodes", 3, "inputs", 0), [4, 0, 0], "node 3 refers to .* no node before it"),
        (("nodes", 3, "attrs", "num_inputs"), "3", "node 3 has num_inputs '3', but there are 2"),
        (("node_row_ptr", 4), 9, "node_row_ptr"),
        (("arg_nodes",), [0, 2], "arg_nodes"),
        (("attrs", "storage_id", 1, 0), 1, "same storage"),
        (("attrs", "storage_id", 1, 2), 7, "different storage"),
        (("attrs", "shape", 1, 2), [5], r"__nop from float32\[2, 2\] to float32\[5\]"),
        (("attrs", "shape", 1, 0), [0, 1 << 70], "larger than any tensor"),
        (("attrs", "dltype", 1, 0), ..., "5 dtypes, 6 shapes"),
    ],
)
def test_a_graph_s_fault_is_described(path, value, message):
    with pytest.raises(ValueError, match=message):
        parse_graph(_edited(path, value))
