"""MiniLM in onnxruntime, as a model for Triton's Python backend. It pads a ragged batch to its longest sentence."""

import json
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton

INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class TritonPythonModel:
    def initialize(self, arguments: dict) -> None:
        parameters = {
            key: each["string_value"] for key, each in json.loads(arguments["model_config"])["parameters"].items()
        }
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(parameters["threads"])
        options.add_session_config_entry("session.force_spinning_stop", "1")  # As in offrun's workers.
        self.session = onnxruntime.InferenceSession(parameters["file"], options)

    def execute(self, requests: list) -> list:
        given = {name: [triton.get_input_tensor_by_name(each, name).as_numpy() for each in requests] for name in INPUTS}
        lengths = [ids.shape[1] for ids in given["input_ids"]]
        feed = {name: np.zeros((len(requests), max(lengths)), np.int64) for name in INPUTS}
        for name, arrays in given.items():
            for row, array in enumerate(arrays):
                feed[name][row, : lengths[row]] = array[0]
        (states,) = self.session.run(None, feed)
        outputs = [np.ascontiguousarray(states[row : row + 1, :length]) for row, length in enumerate(lengths)]
        return [triton.InferenceResponse([triton.Tensor("last_hidden_state", output)]) for output in outputs]
