"""Run a Hugging Face text classifier through offrun, and compare its outputs with torch's.

Needs `pip install 'offrun[onnx,torch]' transformers`. Give a server's address, or nothing to start a private one.
"""

import sys

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import offrun

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCES = ["A joy from start to finish.", "I want those two hours of my life back.", "Slow, but it earns its ending."]


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL).eval()

    def encode(sentences: list[str]) -> dict[str, torch.Tensor]:
        return dict(tokenizer(sentences, padding=True, return_token_type_ids=False, return_tensors="pt"))

    example = encode(["Any text will do.", "Two of them."])
    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("tokens", max=model.config.max_position_embeddings)}
    exported = torch.export.export(model, (), example, dynamic_shapes=dict.fromkeys(example, axes))

    with offrun.connect(sys.argv[1]) if sys.argv[1:] else offrun.local() as client:
        classify = client.compile(exported).load()
        print(classify)
        for sentences in (SENTENCES, SENTENCES[:1]):
            inputs = encode(sentences)
            logits = torch.from_dlpack(classify(**inputs)["logits"])
            expected = model(**inputs).logits
            torch.testing.assert_close(logits, expected, rtol=0, atol=1e-4)
            print(f"A batch of {len(sentences)} differs from torch by at most {(logits - expected).abs().max():.1e}")
            for sentence, label in zip(sentences, logits.argmax(1).tolist(), strict=True):
                print(f"  {model.config.id2label[label]}  {sentence}")


if __name__ == "__main__":
    main()
