"""The client sends the files that a model names, and the server reads no others."""

import os
import subprocess
import sys

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper

import offrun
from tests.runtimes.onnxruntime.onnx_models import model, node, program, value

SIZE = 2048
W = np.arange(SIZE, dtype=np.float32)
ZEROS = np.zeros(SIZE, np.float32)


def external(location="w.bin", name="w", size=SIZE, dtype=TensorProto.FLOAT, **entries):
    tensor = TensorProto(name=name, data_type=dtype, dims=[size], data_location=TensorProto.EXTERNAL)
    for key, text in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(text))
    return tensor


def adding(nodes=(), **fields):
    """x + w, where the nodes or the fields supply w."""
    return model([*nodes, node("Add", ["x", "w"], ["y"])], [value("x", [SIZE])], [value("y", [SIZE])], **fields)


def sparse(tensor):
    return helper.make_sparse_tensor(tensor, numpy_helper.from_array(np.arange(SIZE)), [SIZE])


def in_subgraph(tensor):
    tensor.name = "inner"
    branch = helper.make_graph([node("Identity", ["inner"], ["out"])], "branch", [], [value("out", [SIZE])], [tensor])
    return adding([node("If", ["yes"], ["w"], then_branch=branch, else_branch=branch)], weights={"yes": np.array(True)})


def in_function(constant, **fields):
    result = adding([node("Weights", [], ["w"], domain="local")])
    result.functions.append(
        helper.make_function("local", "Weights", [], ["w"], [constant], result.opset_import, **fields)
    )
    result.opset_import.add(domain="local", version=1)
    return result


def in_default_attribute(tensor):
    constant = node("Constant", [], ["w"])
    constant.attribute.add(name="value", ref_attr_name="given", type=AttributeProto.TENSOR)
    return in_function(constant, attribute_protos=[helper.make_attribute("given", tensor)])


PLACES = {
    "initializer": lambda tensor: adding(weights=[tensor]),
    "attribute": lambda tensor: adding([node("Constant", [], ["w"], value=tensor)]),
    "sparse initializer": lambda tensor: adding(sparse_initializer=[sparse(tensor)]),
    "sparse attribute": lambda tensor: adding([node("Constant", [], ["w"], sparse_value=sparse(tensor))]),
    "subgraph": in_subgraph,
    "function": lambda tensor: in_function(node("Constant", [], ["w"], value=tensor)),
    "default attribute": in_default_attribute,
}


def save(folder, tensor, place="initializer"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(PLACES[place](tensor).SerializeToString())
    return folder / "model.onnx"


def weights_of(client, source):
    return np.asarray(client.compile(source).load()(ZEROS)[0])


@pytest.mark.parametrize("place", PLACES)
def test_external_data_is_sent_wherever_it_is_named(blocking, tmp_path, place):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(b"odd" + W.tobytes() + b"more")
    path = save(tmp_path, external("data/w.bin", offset=3, length=W.nbytes), place)
    np.testing.assert_array_equal(weights_of(blocking, path), W)


@pytest.mark.parametrize("place", PLACES)
def test_the_server_reads_no_file_that_was_not_sent(blocking, tmp_path, place):
    (tmp_path / "secret").write_bytes(W.tobytes())
    # The server shares this process's working folder, so this file is one that onnxruntime would find.
    beside_the_server = "LICENSE" if os.path.exists("LICENSE") else "w.bin"
    for location, error, words in [
        (beside_the_server, offrun.CompileError, "was not sent"),
        ("*/_ORT_MEM_ADDR_/*", offrun.CompileError, "was not sent"),
        (tmp_path / "secret", offrun.InvalidArgument, "must be a relative path"),
        (os.path.relpath(tmp_path / "secret"), offrun.InvalidArgument, "must be a relative path"),
    ]:
        with pytest.raises(error, match=words):
            blocking.compile(PLACES[place](external(location, length=W.nbytes)).SerializeToString())


def test_a_second_initializer_of_one_name_is_refused(blocking):
    with pytest.raises(offrun.CompileError, match="same name"):
        blocking.compile(adding(weights=[external(), numpy_helper.from_array(W, "w")]).SerializeToString())


@pytest.mark.parametrize("operator", ["EPContext", "StringNormalizer"])
def test_operators_that_open_files_are_refused_even_in_a_function(blocking, operator):
    opening = node(operator, [], ["w"], domain="com.microsoft", embed_mode=0, ep_cache_context="context.bin")
    for source in (adding([opening]), in_function(opening)):
        with pytest.raises(offrun.Unsupported, match=f"{operator} is refused"):
            blocking.compile(source.SerializeToString())


@pytest.mark.parametrize("location", ["../secret", "data/../../secret", "..\\secret", "{secret}", "C:\\secret", ""])
def test_the_client_refuses_a_location_outside_the_folder(blocking, tmp_path, location):
    (tmp_path / "secret").write_bytes(W.tobytes())
    path = save(tmp_path / "model", external(location.format(secret=tmp_path / "secret")))
    with pytest.raises(offrun.InvalidArgument, match="must be a relative path"):
        blocking.compile(path)


def test_a_link_may_lead_only_within_the_folder(blocking, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for file in (tmp_path / "secret", folder / "real"):
        file.write_bytes(W.tobytes())
    for name, target in {"inside": "real", "outside": "../secret", "parent": ".."}.items():
        (folder / name).symlink_to(target)
    np.testing.assert_array_equal(weights_of(blocking, save(folder, external("inside"))), W)
    for location in ("outside", "parent/secret"):
        with pytest.raises(offrun.InvalidArgument, match="outside the model's folder"):
            blocking.compile(save(folder, external(location)))


@pytest.mark.parametrize("store", ["blobs", "home"])
def test_links_to_another_folder_are_followed_only_in_a_hugging_face_cache(blocking, tmp_path, store):
    save(tmp_path / store, external()).rename(tmp_path / store / "1f")
    (tmp_path / store / "2e").write_bytes(W.tobytes())
    snapshot = tmp_path / "snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to(f"../../../{store}/1f")
    (snapshot / "w.bin").symlink_to(f"../../../{store}/2e")
    if store == "blobs":
        np.testing.assert_array_equal(weights_of(blocking, snapshot / "model.onnx"), W)
    else:
        with pytest.raises(offrun.InvalidArgument, match="outside the model's folder"):
            blocking.compile(snapshot / "model.onnx")


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"offset": 4}, "takes 8192 bytes from offset 4 of 'w.bin', but that file has 8192"),
        ({"offset": -4, "length": 4}, "offset -4"),
        ({"length": -1}, "takes -1 bytes"),
        ({"length": "all"}, "no number"),
        ({"length": 16}, "onnxruntime: "),
        ({"length": 8000}, "onnxruntime: "),
    ],
)
def test_offsets_and_lengths_are_checked(blocking, tmp_path, entries, words):
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    with pytest.raises(offrun.CompileError, match=words):
        blocking.compile(save(tmp_path, external(**entries)))


def test_a_missing_file_or_a_pipe_is_named(blocking, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for location in ("w.bin", "pipe"):
        with pytest.raises(offrun.InvalidArgument, match=f"external data in '{location}', but there is no such file"):
            blocking.compile(save(tmp_path, external(location)))


def test_a_shape_may_be_external(blocking, tmp_path):
    (tmp_path / "w.bin").write_bytes(np.array([2, 2]).tobytes())
    shape = external(size=2, dtype=TensorProto.INT64)
    path = tmp_path / "model.onnx"
    path.write_bytes(program([node("Reshape", ["x", "w"], ["y"])], [value("x")], [value("y", [None, None])], [shape]))
    assert blocking.compile(path).load()(W[:4])[0].tolist() == [[0, 1], [2, 3]]


def test_a_loaded_model_keeps_its_weights_while_others_load(blocking, tmp_path):
    size, loaded = 1 << 18, []
    for fill in range(4):
        weights = {"w": np.full(size, fill, np.float32)}
        source = program([node("Add", ["x", "w"], ["y"])], [value("x", [1])], [value("y", [size])], weights)
        loaded.append(blocking.compile(source).load())
    assert [np.unique(each([0])[0]).tolist() for each in loaded] == [[0], [1], [2], [3]]


def test_a_package_holds_the_external_data(blocking, tmp_path):
    (tmp_path / "program").write_bytes(W.tobytes())
    blocking.compile(save(tmp_path, external("program"))).save(tmp_path / "saved.offrun")
    (tmp_path / "program").unlink()
    np.testing.assert_array_equal(weights_of(blocking, tmp_path / "saved.offrun"), W)


def test_the_client_needs_no_onnx_package(server, tmp_path):
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    script = f"""
import pathlib, sys
sys.modules["onnx"] = sys.modules["onnxruntime"] = None
import offrun
with offrun.connect({server.address!r}, same_host=False) as client:
    print(client.compile(pathlib.Path(sys.argv[1])).load()([1] * {SIZE})[0].tolist()[-1])
"""
    output = subprocess.check_output([sys.executable, "-c", script, save(tmp_path, external())], timeout=60)
    assert float(output) == SIZE


def test_packed_four_bit_weights_may_be_external(blocking, tmp_path):
    (tmp_path / "w.bin").write_bytes(b"\x21" * 8192)
    weights = [external(size=16384, dtype=TensorProto.INT4)]
    nodes = [node("DequantizeLinear", ["w", "x"], ["y"])]
    (tmp_path / "model.onnx").write_bytes(program(nodes, [value("x", ())], [value("y", [16384])], weights))
    assert blocking.compile(tmp_path / "model.onnx").load()(0.5)[0].tolist() == [0.5, 1] * 8192


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2])
def test_weights_may_pass_two_gibibytes_in_one_tensor_or_together(blocking, tmp_path, count):
    size = ((1 << 29) + 1024) // count
    with (tmp_path / "w.bin").open("wb") as file:
        file.seek(4 * size - 4)
        file.write(np.float32(7).tobytes())
    nodes = [node("Gather", [f"w{n}", "x"], [f"y{n}"]) for n in range(count)]
    outputs = [value(f"y{n}", [2]) for n in range(count)]
    weights = [external(name=f"w{n}", size=size) for n in range(count)]
    (tmp_path / "model.onnx").write_bytes(program(nodes, [value("x", [2], "int64")], outputs, weights))
    loaded = blocking.compile(tmp_path / "model.onnx").load()
    assert [y.tolist() for y in loaded([0, size - 1])] == [[0, 7]] * count
