from pathlib import Path

import numpy as np
import onnxruntime
import pytest

pytestmark = pytest.mark.slow


def test_minilm_from_a_hugging_face_cache_matches_bare_onnxruntime(blocking):
    from huggingface_hub import hf_hub_download

    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    loaded, bare = blocking.compile(path).load(), onnxruntime.InferenceSession(path)
    assert str(loaded.inputs[0]) == "input_ids: int64[batch_size, sequence_length]"
    for shape in [(1, 7), (3, 128)]:
        ids = np.random.default_rng(0).integers(1000, 20000, shape)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        np.testing.assert_allclose(loaded(inputs)["last_hidden_state"], bare.run(None, inputs)[0], atol=1e-5)
