"""The calls that each load makes, with the first number of each right answer."""

import os
import re
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from . import functions

Call = tuple[dict[str, Any], float]
_COUNT = 384


def minilm_file(name: str = "onnx/model.onnx") -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", name))


def rows(name: str) -> list[Call]:
    x = np.random.default_rng(1).standard_normal((_COUNT, functions.WIDTHS[name]), np.float32)
    y = functions.tiny(x) if name == "tiny" else functions.mlp(functions.mlp_weights(), x)
    return [({"x": x[row : row + 1]}, float(y[row, 0])) for row in range(_COUNT)]


def sentences() -> list[Call]:
    """From the reference manual that comes with Python."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    paragraphs = [
        " ".join(each.split()) for text in topics.values() for each in text.split("\n\n") if each[:1].isupper()
    ]
    found = sorted({each for text in paragraphs for each in re.split(r"(?<=[.?]) (?=[A-Z])", text) if each[-1] == "."})
    tokenizer = Tokenizer.from_file(str(minilm_file("tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.enable_truncation(functions.TOKEN_BUCKETS[-1])
    session, calls = onnxruntime.InferenceSession(minilm_file()), []
    for text in np.random.default_rng(0).choice(found, _COUNT, replace=False):
        ids = np.array([tokenizer.encode(str(text)).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        calls.append((inputs, session.run(None, inputs)[0].item(0)))
    return calls
