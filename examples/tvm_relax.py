"""Compile a small network with TVM, and run its library through an offrun server.

    python examples/tvm_relax.py               # on a private server
    python examples/tvm_relax.py HOST:PORT     # on one started with --allow-native-code

It needs `pip install 'offrun[tvm]'` and a C compiler.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import tvm
from tvm.relax.frontend import nn

import offrun


class Classifier(nn.Module):
    def __init__(self):
        self.hidden, self.scores = nn.Linear(16, 32), nn.Linear(32, 10)

    def forward(self, x):
        return self.scores(nn.relu(self.hidden(x)))


def main():
    module, parameters = Classifier().export_tvm({"forward": {"x": nn.spec.Tensor(("batch", 16), "float32")}})
    random = np.random.default_rng(0)
    weights = {name: random.standard_normal(tuple(map(int, p.shape)), "f4") for name, p in parameters}
    x = random.standard_normal((5, 16), "f4")

    client = offrun.connect(sys.argv[1]) if sys.argv[1:] else offrun.local()
    with client, tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "classifier.so")
        tvm.compile(module, tvm.target.Target({"kind": "llvm"})).export_library(str(library))
        classify = client.compile(library, params=weights, output_names=["scores"]).load()
        scores = np.asarray(classify(x=x)["scores"])
        try:
            classify(x=x[:, :8])
        except offrun.InvalidArgument as error:
            print("A wrong shape is refused:", error)

    hidden = np.maximum(x @ weights["hidden.weight"].T + weights["hidden.bias"], 0)
    np.testing.assert_allclose(scores, hidden @ weights["scores.weight"].T + weights["scores.bias"], atol=1e-4)
    print("Classes, which match NumPy's:", scores.argmax(axis=1))


if __name__ == "__main__":
    main()
