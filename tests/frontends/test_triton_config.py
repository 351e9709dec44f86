import logging

import numpy as np
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2, service_pb2

import offrun
from offrun_server.models import inference_pb2
from offrun_server.models.config import Declared, Options
from offrun_server.models.triton import read_config

FULL = """
name: "m"  # Größe
platform: "onnxruntime_onnx"
max_batch_size : 16
input [ { name: "ids" data_type: TYPE_INT64 dims: [ -1 ] },
        { name: "image", data_type: TYPE_BF16, format: FORMAT_NCHW, dims: [ 12 ], reshape { shape: [ 3, 2, 2 ] } } ]
output { name: "y" data_type: TYPE_FP32 dims: 1 reshape: { shape: [ ] } label_filename: "labels.txt" }
dynamic_batching { preferred_batch_size: [ 4, 8 ] max_queue_delay_microseconds: 100 }
instance_group [ { count: 2 kind: KIND_CPU } ]
version_policy: { latest: { num_versions: 2 } }
default_model_filename: "best.onnx"
parameters { key: "intra_op_thread_count" value: { string_value: "3" } }
parameters [ { key: "execution_mode" value: { string_value: "1" } } ]
optimization { graph { level: 1 } execution_accelerators { cpu_execution_accelerator: [ { name: "openvino" } ] } }
model_warmup [ { name: "w" inputs { key: "ids" value { data_type: TYPE_INT64 dims: 4 zero_data: true } } } ]
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", newline=None):
        (tmp_path / "config.pbtxt").write_text(text, encoding, newline=newline)
        return read_config(tmp_path / "config.pbtxt", "m")

    return read


@pytest.mark.parametrize("separator", "\f\x85\u2028")
def test_a_comment_runs_to_the_end_of_its_line(read, separator):
    assert read(f"# Once:{separator}max_batch_size: 4\n").triton.max_batch_size == 0


@pytest.mark.parametrize("saved", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("latin-1", "\n"), ("utf-8", "\r")])
def test_settings_are_honoured_and_tuning_is_logged(read, caplog, saved):
    caplog.set_level(logging.INFO, "offrun")
    options, triton = read(FULL, *saved)
    assert options == Options(
        batching=True,
        max_batch_size=16,
        device="cpu",
        instances=2,
        runtime="onnxruntime",
        threads=3,
        program="best.onnx",
    )
    assert (triton.max_batch_size, triton.serve_newest, triton.specific) == (16, 2, None)
    assert triton.inputs == (
        Declared("ids", np.dtype("int64"), (-1, -1)),
        Declared("image", np.dtype("bfloat16"), (-1, 12), (-1, 3, 2, 2)),
    )
    assert triton.outputs == (Declared("y", np.dtype("float32"), (-1, 1), (-1,)),)
    assert model_config_pb2.ModelConfig.FromString(triton.source) == text_format.Parse(
        FULL, model_config_pb2.ModelConfig()
    )
    [line] = caplog.messages
    for ignored in ("preferred_batch_size", "max_queue_delay", "execution_mode", "optimization", "model_warmup"):
        assert ignored in line


def test_batching_needs_both_a_batch_axis_and_dynamic_batching(read):
    assert read("").options == Options()
    assert not read("max_batch_size: 8").options.batching
    options, triton = read('dynamic_batching {} input { name: "x" data_type: TYPE_BOOL dims: [2, -1] }')
    assert not options.batching
    assert triton.inputs[0].shape == (2, -1)


@pytest.mark.parametrize(
    ("groups", "device", "instances"),
    [
        ("{ count: 3 }", None, 3),
        ("{ kind: KIND_GPU }", "cuda:0", 1),
        ("{ gpus: [1] }", "cuda:1", 1),
        ("{ kind: KIND_CPU count: 4 }, { kind: KIND_GPU count: 2 gpus: [2, 3] }", "cuda:2", 2),
        ("{ kind: KIND_CPU }, { kind: KIND_CPU count: 100 }", "cpu", 64),
    ],
)
def test_a_gpu_that_is_asked_for_is_never_the_cpu(read, groups, device, instances):
    options = read(f"instance_group [{groups}]").options
    assert (options.device, options.instances) == (device, instances)


def test_empty_lists_and_spinning_ask_for_nothing(read):
    spinning = "parameters { key: 'session.intra_op.allow_spinning' value { string_value: '0' } }"
    assert read(f"batch_input: [],\nbatch_output [\n]\n{spinning}").options == Options()


def test_version_policies(read):
    assert read("version_policy { specific { versions: [1, 3] } }").triton.specific == {1, 3}
    assert read("version_policy { all {} }").triton.serve_newest > 1000
    assert read("").triton.serve_newest is None


TENSORRT = "optimization { execution_accelerators { gpu_execution_accelerator { name: 'tensorrt' %s } } }"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sequence_batching { oldest { max_candidate_sequences: 4 } }", "sequence_batching is not supported"),
        ("ensemble_scheduling { step [] }", "ensemble_scheduling is not supported"),
        ("batch_input [ { target_name: 'n' } ]", "batch_input is not supported"),
        ("backend: 'python'", "backend is 'python'"),
        ("platform: 'tensorrt_plan'", "platform is 'tensorrt_plan'"),
        ("model_transaction_policy { decoupled: true }", "decoupled is not supported"),
        ("input { name: 'x' data_type: TYPE_FP32 allow_ragged_batch: true }", "allow_ragged_batch on input 'x'"),
        ("input { name: 'x' data_type: TYPE_STRING }", "input 'x' is TYPE_STRING"),
        ("output { name: 'y' dims: 1 }", "output 'y' needs a data_type"),
        ("input { name: 'x' data_type: TYPE_FP32 dims: [4, -1] reshape { shape: [-1, 4] } }", "unlike numbers"),
        (TENSORRT % "parameters { key: 'precision_mode' value: 'FP16' }", "precision_mode of 'FP16'"),
        ("parameters { key: 'session.set_denormal_as_zero' value { string_value: '1' } }", "set_denormal_as_zero"),
        ("\nmax_batchsize: 8", "line 2: there is no setting 'max_batchsize'; did you mean 'max_batch_size'"),
        ("input { dim: 8 }", "did you mean 'dims'"),
        ("name: 'other'", "the model's folder is 'm'"),
        ("max_batch_size: -1", "max_batch_size is -1"),
        ("default_model_filename: '../2/model.onnx'", "must be a name in the version's folder"),
        ("version_policy { latest {} }", "num_versions"),
        ("input [ {", "not a valid configuration"),
        ("optimization { cuda { graph_spec {" + "graph_lower_bound {" * 2000, "deep"),
    ],
    ids=lambda value: value[:30],
)
def test_what_would_change_results_and_mistakes_fail_by_name(read, text, message):
    with pytest.raises(offrun.Error, match=f"^m/config.pbtxt: .*{message}"):
        read(text)


def test_an_error_does_not_say_where_the_server_keeps_its_files(tmp_path):
    with pytest.raises(offrun.InvalidArgument, match=r"^m/config.pbtxt: cannot read it: No such file"):
        read_config(tmp_path / "config.pbtxt", "m")


def test_every_field_has_the_number_and_type_that_tritons_has():
    seen = set()

    def compare(ours, theirs):
        if (ours.full_name, theirs.full_name) in seen:
            return
        seen.add((ours.full_name, theirs.full_name))
        for field in ours.fields:
            if ours.name == "RepositoryModelResponse" or (theirs.name, field.number) == ("LowerBound", 3):
                continue  # KServe's fields, and one that comes of using one message for two.
            other = theirs.fields_by_name[field.name]
            assert (field.number, field.type, field.is_repeated) == (other.number, other.type, other.is_repeated)
            if field.enum_type:
                values = [{value.name: value.number for value in each.enum_type.values} for each in (field, other)]
                assert values[0] == values[1]
            if field.message_type:
                compare(field.message_type, other.message_type)

    methods = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods_by_name
    for method in inference_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods:
        compare(method.input_type, methods[method.name].input_type)
        compare(method.output_type, methods[method.name].output_type)
    assert len(seen) > 60


def test_utf_16_is_refused_and_not_misread(read):
    with pytest.raises(offrun.InvalidArgument, match="UTF-8"):
        read(FULL, "utf-16")
