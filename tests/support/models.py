"""Small programs to publish."""

import jax
import numpy as np
import onnx


def onnx_model(signature, body):
    """From ONNX's text form: `onnx_model("(float[n] x) => (float[n] y)", "y = Neg(x)")`."""
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    return onnx.parser.parse_model(f"{header} main {signature} {{ {body} }}").SerializeToString()


def times(factor, signature="(float[batch, 4] x) => (float[batch, 4] y)"):
    return onnx_model(signature, f"k = Constant<value_float = {float(factor)}>() y = Mul(x, k)")


# An index past the table's 10 rows fails the run.
LOOKUP = onnx_model(
    "(int64[batch] index) => (float[batch] found)",
    "table = Constant<value_floats = [0., 10., 20., 30., 40., 50., 60., 70., 80., 90.]>() found = Gather(table, index)",
)


def exported(function, **inputs):
    """Each input is a shape in JAX's text form, or that and a dtype."""
    scope = jax.export.SymbolicScope()
    types = [(each, np.float32) if isinstance(each, str) else each for each in inputs.values()]
    specs = [jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), dtype) for shape, dtype in types]
    return jax.export.export(jax.jit(function))(*specs)


def store(folder, **files):
    """Write files into a folder. `model_onnx` is `model.onnx`."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = folder / ".".join(name.rsplit("_", 1))
        path.write_bytes(content.encode() if isinstance(content, str) else content)
