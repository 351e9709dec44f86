"""The examples check their own answers, and exit with an error if one is wrong."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def run_example(name, *arguments):
    finished = subprocess.run([sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_the_demo_runs():
    assert run_example("demo.py").count("matches JAX's own answer") == 2


def test_training_on_a_server_matches_training_here(server):
    assert "step 299" in run_example("train.py", server.address)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_minilm_matches_its_onnx_export(server):
    assert "Largest difference" in run_example("embed_sentences.py", server.address)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_distilgpt2_gives_the_same_tokens_as_transformers(blocking):
    import torch
    import transformers

    from examples import generate_text

    prompt = transformers.AutoTokenizer.from_pretrained(generate_text.MODEL).encode("In 1969, the crew of")
    reference = transformers.AutoModelForCausalLM.from_pretrained(generate_text.MODEL)
    expected = reference.generate(torch.tensor([prompt]), max_new_tokens=64, do_sample=False)[0, len(prompt) :]
    model = generate_text.load(blocking, generate_text.download_weights())
    assert sum(spec.donated for spec in model.inputs) == len(generate_text.CACHE)
    assert generate_text.generate(blocking, model, prompt, 64) == expected.tolist()
