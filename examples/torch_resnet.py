"""Run ResNet-18 through offrun on random images, and compare its outputs with torch's.

Needs `pip install 'offrun[onnx,torch]' transformers`. Give a server's address, or nothing to start a private one.
"""

import sys

import torch
from transformers import ResNetForImageClassification

import offrun


def main() -> None:
    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-18").eval()
    exported = torch.export.export(
        model, (torch.zeros(2, 3, 224, 224),), dynamic_shapes=[{0: torch.export.Dim("batch")}]
    )

    with offrun.connect(sys.argv[1]) if sys.argv[1:] else offrun.local() as client:
        classify = client.compile(exported).load()
        print(classify)
        for batch in (1, 4):
            images = torch.randn(batch, 3, 224, 224, generator=torch.Generator().manual_seed(batch))
            logits = torch.from_dlpack(classify(pixel_values=images)["logits"])
            expected = model(images).logits
            torch.testing.assert_close(logits, expected, rtol=0, atol=1e-4)
            print(f"A batch of {batch} differs from torch by at most {(logits - expected).abs().max():.1e}")


if __name__ == "__main__":
    main()
