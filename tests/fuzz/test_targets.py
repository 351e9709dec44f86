"""The fuzzer's targets on seeded damage, and on each kind of input that once cost too much or raised wrongly."""

import io
import tarfile
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from . import samples
from .damage import damaged
from .targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_is_parsed_or_refused_in_little_memory(name):
    target, verdicts = TARGETS[name], set()
    seeds = target.seeds()
    for seed in seeds:
        target.parse(seed)

    @settings(max_examples=100, derandomize=True, database=None, deadline=None)
    @given(st.sampled_from(seeds), st.integers(1, 3), st.randoms(use_true_random=True))
    def check(data, changes, chance):
        for _ in range(changes):
            data = damaged(data, chance)
        verdicts.add(target.accepts(data))

    check()
    assert False in verdicts or name == "tvm-bytecode"  # Which skips the lines that it does not know.


def npy_header(shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(output := io.BytesIO(), header)
    return output.getvalue() + bytes(16)


def zip_declaring(**sizes):
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for name in ("a.npy", "b.npy"):
            archive.writestr(name, npy_header((1 << 28,)))
            for field, size in sizes.items():
                setattr(archive.getinfo(name), field, size)
    return output.getvalue()


def tar_header(kind, contents=b""):
    member = tarfile.TarInfo("header")
    member.type, member.size = kind, len(contents)
    return member.tobuf(tarfile.GNU_FORMAT) + contents + bytes(-len(contents) % tarfile.BLOCKSIZE)


def function(*calls):
    return "".join(["@main:\n", *(f"  call  vm.builtin.{call} dst: %1\n" for call in calls), "  ret   %1\n"]).encode()


def weight(**changes):
    return {"input": "w", "dtype": "float32", "shape": [2]} | changes


LIBRARY = samples.elf([b"kernel"], bytes(4096))
CHAIN = "".join(f"@f{n}:\n  call  f{n + 1} in: %0 dst: %1\n" for n in range(2000)).encode()
FAULTS = [
    ("mpsgraph-note", samples.mpsgraph_note(1).replace(b"float32", b"O"), r"'x0' is O\[2, -1\]"),
    ("mpsgraph-note", samples.mpsgraph_note(1).replace(b"[2,", b'["2",'), "valid integer at"),
    ("manifest", samples.manifest(0, files=[1]), r"its files are \[1\]"),
    ("manifest", samples.manifest(0, files=["\ud800"]), "damaged package"),
    ("manifest", samples.manifest(0, weights=[weight(), weight()]), "a name that no other has"),
    ("manifest", samples.manifest(0, weights=[weight(input=-1)]), "damaged package"),
    ("manifest", samples.manifest(0, weights=[weight(dtype=None, shape=[1])]), "'None' is not a dtype"),
    ("npy", samples.npy(1).replace(b"}", b"{"), "not a valid .npy file"),
    ("npy", npy_header((1 << 30,)), r"declares float32\[1073741824\], but has only 16 bytes"),
    ("npy", npy_header((-1,)), "negative size"),
    ("npz", samples.zipped({"notes.txt": b"text"}), "'notes.txt' is not a .npy file"),
    ("npz", samples.npz(1, zipfile.ZIP_BZIP2), "not by deflate"),
    ("npz", zip_declaring(file_size=1 << 31), "a.npy declares 2147483648 bytes"),
    ("npz", zip_declaring(compress_size=400), "its members declare 800 bytes"),
    ("onnx", samples.onnx_model(1, b"a" * 300), "no such file"),
    ("onnx", samples.onnx_model(1, b"a/" * 100_000), "at most 4096 characters"),
    ("tvm-elf", samples.elf([b"a" * 100_000], starts=range(1, 5000)), "names add up to"),
    ("tvm-elf", LIBRARY[:-128] + LIBRARY[-192:-128] * 2, "sections overlap"),
    ("tvm-archive", tar_header(tarfile.GNUTYPE_SPARSE), "special file"),
    ("tvm-archive", samples.archive(1)[:1024] + b"?" * 1024, "damaged"),
    ("tvm-bytecode", function("make_tuple in: %0", "tuple_getitem in: %1, i1"), "item 1 of a tuple of 1"),
    ("tvm-bytecode", function(*["make_tuple in: %1, %1"] * 64), "more than 100000 values"),
    ("tvm-bytecode", CHAIN, "nest too deeply"),
]


@pytest.mark.parametrize(("name", "data", "words"), FAULTS, ids=[f"{name}: {words}" for name, _, words in FAULTS])
def test_a_fault_is_described(name, data, words):
    with pytest.raises(TARGETS[name].refusals, match=words):
        TARGETS[name].parse(data)
    assert not TARGETS[name].accepts(data)


# At these sizes, a cost that grew as the square would pass the suite's timeout or the bound on memory.
AWKWARD = {
    "many spellings of one file": ("onnx", b"".join(samples.onnx_model(1, b"./" * n + b"data") for n in range(50))),
    "a header of digits": ("tvm-archive", tar_header(tarfile.XHDTYPE, b"1" * (1 << 20)) + samples.archive(1)),
    "a chain of headers": ("tvm-archive", tar_header(tarfile.GNUTYPE_LONGNAME, b"a") * 1000 + samples.archive(1)),
    "a long name": ("tvm-archive", samples.archive(1, name="a" * 200)),
    "a line of spaces": ("tvm-bytecode", b"@main:\n  call  f in: " + b" " * (1 << 20) + b"\n"),
    "calls with no arguments": ("tvm-bytecode", function("copy in: ", "tuple_getitem in: ")),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_input_is_parsed_at_an_ordinary_cost(case):
    name, data = AWKWARD[case]
    assert TARGETS[name].accepts(data)
