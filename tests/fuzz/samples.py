"""Valid input for each parser. A sample grows in step with `n`, so it serves as a seed and as a measure of cost."""

import io
import json
import platform
import struct
import tarfile
import zipfile

import numpy as np
import safetensors.numpy

from offrun._programs.package import FORMAT_VERSION
from offrun._wire import messages
from offrun._wire.tensors import Payload
from offrun.v1 import execution_pb2 as pb
from offrun.v1.tensor_pb2 import Tensor
from tests.runtimes.tvm import builders
from tests.runtimes.tvm.builders import sized, u64


def weights(n):
    kinds = np.ones(4, np.float32), np.array(True), np.zeros((0, 2), np.int64)
    return {f"w{number}": kinds[number % 3] for number in range(3 * n)}


def description(n, size=2):
    dtype = {"code": 2, "bits": 32, "lanes": 1}
    return Tensor(dtype=dtype, shape=[size, 3] * n, strides=[3, -1] * n, byte_offset=64).SerializeToString()


def frames(n):
    body = pb.Request(compile={"runtime": "tvm"}).SerializeToString()
    parcels = [(1, body, b"inline"), (2, b"", Payload.of_bytes(b"in a chunk")), (3, b"", messages.Lent(4))] * n
    return b"".join(struct.pack("<I", len(data)) + data for data, _ in messages.encode(parcels))


def callee(n):
    file = {"name": "program", "tensor": {"dtype": {"code": 1, "bits": 8}, "shape": [9]}}
    params = [{"name": f"w{number}", "tensor": Tensor.FromString(description(1))} for number in range(n)]
    return pb.CompileRequest(program={"files": [file]}, params=params, untyped_params=[0]).SerializeToString()


def client_message(n):
    request = pb.Request(id=1, timeout=2, dropped=[3, 300], compile=pb.CompileRequest.FromString(callee(8)))
    return pb.ClientMessage(requests=[request] * n, chunk=b"bytes").SerializeToString()


def mpsgraph_note(n):
    ports = [[f"x{number}", "float32", [2, -1], [2, -1]] for number in range(n)] + [["scalar", "bool", [], [1]]]
    fields = {"inputs": ports, "outputs": ports, "donated": ["x0"], "feeds": ["x0"], "targets": list(range(n + 1))}
    return json.dumps({"program": "0f", **fields}).encode()


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(output := io.BytesIO(), "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return output.getvalue()


def manifest(n, **changes):
    entries = [{"input": number or "w", "dtype": "float32", "shape": [2, 1]} for number in range(n)]
    settings = {"output_names": ["y"], "options": {"optimization_level": 2, "runtime_options": {"threads": "1"}}}
    fields = {"format_version": FORMAT_VERSION, "files": ["program"], "weights": entries, "settings": settings}
    return json.dumps(fields | changes).encode()


def package(n, text=None):
    members = {"offrun.json": manifest(n) if text is None else text, "files/0": b"module {}"}
    return zipped(members | {f"weights/{number}": bytes(8) for number in range(n)})


def npy(n):
    np.save(output := io.BytesIO(), np.ones((n, 4), np.float32))
    return output.getvalue()


def npz(n, compression=zipfile.ZIP_STORED):
    return zipped({f"arr_{number}.npy": npy(1) for number in range(n)}, compression)


def safetensors_file(n):
    return safetensors.numpy.save(weights(n))


def field(number, data):
    return messages.field_header(number, len(data)) + data


def onnx_model(n, location=b"data"):
    tensor = field(13, field(1, b"location") + field(2, location)) + messages.field_header(14, 1, False)
    branch = field(1, field(5, field(6, field(5, tensor))))
    return b"\x08\x0a" + field(7, (field(5, tensor) + field(15, field(1, tensor)) + branch) * n)


def tvm_params(n):
    return builders.params_bytes(weights(n))


def graph(n):
    built = builders.GraphBuilder()
    x = built.input("x", (2, 2))
    for _ in range(n):
        flat = built.call("__nop", [x], (4,), storage=x)
        x = built.call("__copy", [built.call("add", [flat, flat], (4,), flatten=True)], (2, 2))
    return json.dumps(built.finish(x)).encode()


def elf(names, contents=b"", kind=3, starts=None):
    """Each symbol spans `contents`. `starts` says where the symbols' names are in the table of `names`."""
    starts = np.cumsum([1] + [len(name) + 1 for name in names[:-1]]) if starts is None else starts
    symbols = b"".join(struct.pack("<IBBHQQ", start, 0x11, 0, 1, 0, len(contents)) for start in starts)
    body, table = b"", bytes(64)
    for section_type, data in ((1, contents), (3, b"\0".join([b"", *names, b""])), (11, symbols)):
        table += struct.pack("<4xIQQQQI20x", section_type, 2, 0, 64 + len(body), len(data), 2)
        body += data
    machine = {"x86_64": 62, "aarch64": 183}.get(platform.machine(), 0)
    fields = b"\x7fELF", 2, 1, kind, machine, 0, 64 + len(body), 56, 0, 64, 4
    return struct.pack("<4sBB10xHH12xQQ6xHHHH2x", *fields) + body + table


def library(n):
    return elf([b"kernel_%d" % number for number in range(n)], b"constants")


def archive(n, mode="w", name="lib"):
    members = [(f"{name}{number}.o", elf([b"kernel"], kind=1)) for number in range(n)]
    data = builders.archive_bytes(members, mode)
    return data.rstrip(b"\0") + bytes(3 * tarfile.BLOCKSIZE) if mode == "w" else data


def factory(n):
    return u64(3) + builders.factory_module({}, weights(n)) + sized("_lib") + sized("_import_tree") + u64(2, 0, 1, 1, 0)


def relax_program(n):
    function = struct.pack("<i", 1) + sized("main") + u64(0, 1, 1, 2, 1) + sized("x")
    tensor = u64(0xDD5E40F096B4A13F, 0) + struct.pack("<iiiBBH", 1, 0, 1, 2, 32, 1) + u64(1) + sized(bytes(4))
    constants = {70: tensor, 69: u64(1, 4), 65: sized("text"), 1: u64(7), 5: bytes(4)}
    pool = b"".join(struct.pack("<i", kind) + data for kind, data in constants.items())
    head = u64(0xD225DE2F4214151E) + sized("0.14") + u64(n) + function * n + u64(1, 0) + sized("global")
    return head + u64(len(constants) * n) + pool * n + u64(1, 0, 2, 2, 0)


def relax_modules(n):
    return u64(3, 0, 1, 1, 1, 1) + sized("relax.VMExecutable") + sized(relax_program(n)) + sized("_lib")


def listing(n):
    calls = """\
  call  vm.builtin.check_tensor_info in: %0, i1, c[0], c[1] dst: %void
  call  vm.builtin.make_tuple in: %0, %0       dst: %1
  call  vm.builtin.tuple_getitem in: %1, i1       dst: %2
  call  vm.builtin.copy  in: %2           dst: %3
  call  native           in: %3           dst: %4
  call  vm.builtin.make_tuple in: %1, %4       dst: %5
  ret   %5
"""
    functions = "".join(f"@f{number}:\n{calls}\n" for number in range(n))
    return f"{functions}@native num_inputs=1 vm_tir_func;\n\n@vm.builtin.copy packed_func;\n".encode()


def rest_body(n, datatype="FP32"):
    """A zero byte parts the JSON from the binary tensors."""
    listed = {"name": "x", "datatype": datatype, "shape": [n, 2], "data": [[1, 0]] * n}
    raw = {"name": "y", "datatype": "BOOL", "shape": [n], "parameters": {"binary_data_size": n}}
    outputs = [{"name": "z", "parameters": {"binary_data": True}}]
    request = {"id": "7", "inputs": [listed, raw], "outputs": outputs, "parameters": {"timeout": 5}}
    return json.dumps(request).encode() + b"\0" + b"\1" * n
