"""What is fuzzed. To add a parser, give `TARGETS` a function that takes bytes, and samples to start from."""

import contextlib
import functools
import socket
import tarfile
import tempfile
import tracemalloc
import zipfile
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

import offrun
from offrun._programs import callables, onnx_files, package, tvm_params, weights
from offrun._programs.source import Source
from offrun._wire import messages, pipes, tensors
from offrun.v1 import execution_pb2 as pb
from offrun.v1.tensor_pb2 import Tensor
from offrun_server.frontends import parsing
from offrun_server.frontends.open_inference import bodies
from offrun_server.runtimes.mpsgraph import note
from offrun_server.runtimes.tvm import archive, bytecode, elf, embedded, graph, relax_format

from . import samples

# Deflate expands by up to 1032 times, and a result may be copied once.
_BYTES_PER_BYTE, _BYTES_FOR_ANY_INPUT = 2100, 4 << 20
# TVM's parsers report a fault as a ValueError, and their caller puts the file's name to it.
_TVM = (offrun.Error, ValueError)


class Target(NamedTuple):
    parse: Callable[[bytes], object]
    samples: list[Callable[[int], bytes]]
    refusals: tuple[type[Exception], ...] = (offrun.Error,)

    def seeds(self):
        return [sample(n) for sample in self.samples for n in (1, 2)]

    def accepts(self, data):
        """Whether it was parsed or refused. Anything else raises, and so does memory out of proportion to it."""
        tracemalloc.start()
        try:
            self.parse(data)
            return True
        except self.refusals:
            return False
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak <= _BYTES_FOR_ANY_INPUT + _BYTES_PER_BYTE * len(data), f"{len(data)} bytes took {peak}"


@functools.cache
def _folder():
    folder = tempfile.TemporaryDirectory(prefix="offrun-fuzz-")
    Path(folder.name, "data").write_bytes(bytes(1 << 20))
    return folder


def _description(data):
    with contextlib.suppress(DecodeError):
        layout = tensors.read_layout(Tensor.FromString(data), 256)
        assert layout.view(bytes(layout.end)).nbytes == layout.nbytes  # NumPy checks the bounds again.


def _frames(data):
    def reserve(item):  # As on a server, whose limit is larger.
        return tensors.allocate(item.chunked) if item.chunked <= 1 << 20 else None

    ours, theirs = socket.socketpair()
    with ours, theirs:
        reader = pipes.Reader(ours)
        decoder = messages.Decoder(lambda message: pb.ClientMessage.FromString(message).requests, deque(), reserve)
        step = 1 + len(data) % 251  # So that reads end at every kind of place.
        for start in range(0, len(data), step):
            theirs.sendall(data[start : start + step])
            for message in reader.read():
                decoder.feed(message)


def _structure(data):
    """The count that comes before a large message is parsed, on small ones. It must take all that protobuf takes."""
    try:
        pb.ClientMessage.FromString(data)
    except DecodeError:
        parsing._room_after(pb.ClientMessage.DESCRIPTOR, memoryview(data))
        raise
    try:
        assert parsing._room_after(pb.ClientMessage.DESCRIPTOR, memoryview(data)) <= parsing.MAX_STRUCTURE_BYTES
    except DecodeError:
        raise AssertionError("a valid message was refused") from None


def _callable(data):
    files = callables.callable_files("inner", pb.CompileRequest(), np.ones(256, np.uint8))
    files[next(iter(files))] = np.frombuffer(data, np.uint8)
    callables.take_callables(Source({"outer": np.ones(1, np.uint8), **files}))["inner"].to_request()


def _package(data):
    package.read_package(data, "the package").amended(None, None, None, None, None).to_request()


def _weights(suffix, data):
    (path := Path(_folder().name, f"weights{suffix}")).write_bytes(data)
    found = weights.read_tensors(path)
    for array in found.values() if isinstance(found, dict) else [found]:
        assert isinstance(array, np.ndarray)


def _onnx(data):
    onnx_files.source_of_onnx(data, Path(_folder().name, "model.onnx")).to_request()


def _elf(data):
    library = elf.Elf(data)
    assert sum(map(len, library.constants())) <= len(data)
    library.private_symbols()
    library.bindings(dict.fromkeys(library.symbols, 1))
    for name in library.symbols:
        library.contents(name)


def _archive(data):
    """With right checksums in a plain archive, or no change to a header would get past them."""
    mended = bytearray(data)
    for start in range(0, len(data) - tarfile.BLOCKSIZE + 1, tarfile.BLOCKSIZE):
        if data.startswith(b"ustar", start + 257):
            mended[start + 148 : start + 156] = b"%06o\0 " % tarfile.calc_chksums(data[start : start + 512])[0]
    archive.read_objects(bytes(mended))


def _embedded(read, symbol, data):
    read(elf.Elf(samples.elf([symbol], samples.sized(data))))


def _bytecode(data):
    code = bytecode.Bytecode(data.decode(errors="replace"))
    for function in code.functions:
        code.checked_kinds(function)
        code.result(function)


def _rest(data):
    text, parted, binary = data.partition(b"\0")
    plan, _, given = bodies.parse_infer(text + binary, b"%d" % len(text) if parted else None, "m")
    assert list(map(len, given)) == [each.nbytes for each in plan.call.inputs]


_ARCHIVES = [samples.archive, partial(samples.archive, mode="w:gz"), partial(samples.archive, name="é" * 60)]
TARGETS = {
    "description": Target(_description, [samples.description, partial(samples.description, size=0)]),
    "frames": Target(_frames, [samples.frames], (messages.ProtocolError,)),
    "structure": Target(_structure, [samples.client_message], (DecodeError,)),
    "callable": Target(_callable, [samples.callee]),
    "mpsgraph-note": Target(note.read_note, [samples.mpsgraph_note]),
    "rest": Target(_rest, [partial(samples.rest_body, datatype=each) for each in ("FP32", "FP16", "INT8", "UINT64")]),
    "package": Target(_package, [samples.package]),
    # On its own too, since inside a package its checksum stops any change.
    "manifest": Target(lambda data: _package(samples.package(2, data)), [lambda n: samples.manifest(min(n, 2))]),
    "npy": Target(partial(_weights, ".npy"), [samples.npy]),
    "npz": Target(partial(_weights, ".npz"), [samples.npz, partial(samples.npz, compression=zipfile.ZIP_DEFLATED)]),
    "safetensors": Target(partial(_weights, ".safetensors"), [samples.safetensors_file]),
    "onnx": Target(_onnx, [samples.onnx_model]),
    "tvm-params": Target(tvm_params.parse_params, [samples.tvm_params], _TVM),
    "tvm-graph": Target(graph.parse_graph, [samples.graph], _TVM),
    "tvm-elf": Target(_elf, [samples.library], _TVM),
    "tvm-archive": Target(_archive, _ARCHIVES, _TVM),
    "tvm-factory": Target(partial(_embedded, embedded.read_factory, b"__tvm_dev_mblob"), [samples.factory], _TVM),
    "tvm-modules": Target(
        partial(_embedded, embedded.holds_relax, b"__tvm_ffi__library_bin"), [samples.relax_modules], _TVM
    ),
    "tvm-relax": Target(relax_format.check_program, [samples.relax_program], _TVM),
    "tvm-bytecode": Target(_bytecode, [samples.listing], _TVM),
}
