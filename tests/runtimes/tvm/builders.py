"""Makes small graphs, params files and libraries in TVM's formats."""

import io
import json
import shutil
import struct
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest

from offrun._dtypes import all_codes

KERNELS = Path(__file__).with_name("kernels.c").read_text()


def require_compiler():
    if not shutil.which("cc"):
        pytest.skip("building a library needs a C compiler")


def compile_c(path, source, *flags):
    require_compiler()
    kind = "-c" if path.suffix == ".o" else "-shared"
    command = ["cc", kind, "-fPIC", "-O1", *flags, "-x", "c", "-", "-o", path]
    subprocess.run(command, input=source.encode(), check=True, timeout=60)
    return path


class GraphBuilder:
    """Each tensor gets storage of its own, unless `storage` gives another tensor's."""

    def __init__(self):
        self.nodes, self.rows, self.entries = [], [0], []

    def input(self, name, shape, dtype="float32"):
        return self._node({"op": "null", "name": name, "inputs": []}, [(dtype, shape)], None)[0]

    def call(self, kernel, inputs, shape, dtype="float32", storage=None, flatten=False):
        return self.call_many(kernel, inputs, [(dtype, shape)], storage, flatten)[0]

    def call_many(self, kernel, inputs, outputs, storage=None, flatten=False):
        counts = {"num_inputs": len(inputs), "num_outputs": len(outputs), "flatten_data": int(flatten)}
        attrs = {"func_name": kernel, **{name: str(count) for name, count in counts.items()}}
        return self._node({"op": "tvm_op", "name": kernel, "inputs": inputs, "attrs": attrs}, outputs, storage)

    def finish(self, *heads, device=1):
        dtypes, shapes, storages = map(list, zip(*self.entries, strict=True))
        return {
            "nodes": self.nodes,
            "arg_nodes": [number for number, node in enumerate(self.nodes) if node["op"] == "null"],
            "heads": list(heads),
            "node_row_ptr": self.rows,
            "attrs": {
                "dltype": ["list_str", dtypes],
                "shape": ["list_shape", shapes],
                "storage_id": ["list_int", storages],
                "device_index": ["list_int", [device] * len(dtypes)],
            },
        }

    def _node(self, node, outputs, storage):
        for dtype, shape in outputs:
            number = len(self.entries) if storage is None else self.entries[self.rows[storage[0]] + storage[1]][2]
            self.entries.append((dtype, list(shape), number))
        self.nodes.append(node)
        self.rows.append(len(self.entries))
        return [[len(self.nodes) - 1, index, 0] for index in range(len(outputs))]


def sum_graph(kernel="add", shape=(4,)):
    """x + w + w, with the weight listed before the input."""
    graph = GraphBuilder()
    w, x = graph.input("w", shape), graph.input("x", shape)
    return graph.finish(graph.call(kernel, [graph.call(kernel, [x, w], shape), w], shape))


def u64(*numbers):
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def sized(data):
    return u64(len(data)) + (data.encode() if isinstance(data, str) else data)


def _names(weights):
    return u64(len(weights)) + b"".join(sized(name.encode()) for name in weights)


def _tensors(weights):
    return b"".join(
        u64(0xDD5E40F096B4A13F, 0)
        + struct.pack("<iiiBBH", 1, 0, array.ndim, all_codes()[array.dtype], array.itemsize * 8, 1)
        + u64(*array.shape)
        + sized(array.tobytes())
        for array in weights.values()
    )


def params_bytes(weights):
    return u64(0xF7E58D4F05049CB7, 0) + _names(weights) + u64(len(weights)) + _tensors(weights)


def factory_module(graph, weights, name="default"):
    head = sized("GraphExecutorFactory") + sized(json.dumps(graph)) + u64(len(weights))
    return head + _names(weights) + _tensors(weights) + sized(name)


def modules_in_c(*modules, symbol="__tvm_dev_mblob"):
    return bytes_in_c(symbol, sized(u64(len(modules)) + b"".join(modules)))


def bytes_in_c(symbol, data):
    return f"const unsigned char {symbol}[] = {{{','.join(map(str, data))}}};"


def archive_bytes(members, mode="w:gz"):
    """Each member is a name or a TarInfo, with its contents."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode=mode) as archive:
        for member, data in members:
            info = tarfile.TarInfo(member) if isinstance(member, str) else member
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return output.getvalue()


def floats(*values):
    return np.array(values, np.float32)
