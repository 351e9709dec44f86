"""Converts a `torch.export.ExportedProgram` to ONNX. This happens on the client, since its saved form holds pickles."""

import contextlib
import importlib.util
import io
import logging
import re
import tempfile
import threading
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .._errors import CompileError, Unsupported
from .onnx_files import source_of_onnx
from .source import Source
from .torch_guards import enforce_guards
from .torch_signature import dim_names, input_names, output_names

# torch's tracer keeps its state in globals.
_one_conversion = threading.Lock()


def is_torch_archive(data: bytes) -> bool:
    """Whether this came from `torch.export.save`, `torch.save` or `torch.jit.save`. It reads only members' names."""
    if not data.startswith(b"PK\x03\x04"):
        return False
    try:
        names = zipfile.ZipFile(io.BytesIO(data)).namelist()
    except zipfile.BadZipFile, ValueError, NotImplementedError:
        return False
    return any(name.endswith(("/archive_format", "/data.pkl")) for name in names)


def source_of_torch_export(exported: Any) -> Source:
    if not importlib.util.find_spec("onnxscript"):
        raise Unsupported("converting a torch.export.ExportedProgram needs onnxscript; install 'offrun[torch]'")
    import onnx

    inputs, outputs = input_names(exported), output_names(exported)
    with tempfile.TemporaryDirectory(prefix="offrun-") as folder:
        path = Path(folder, "model.onnx")
        _convert(exported).save(path, external_data=True)  # A protobuf ends at 2 GiB.
        model = onnx.load(path, load_external_data=False)
        if (len(model.graph.input), len(model.graph.output)) != (len(inputs), len(outputs)):
            raise Unsupported(
                f"torch's ONNX exporter turned {len(inputs)} inputs and {len(outputs)} outputs into "
                f"{len(model.graph.input)} and {len(model.graph.output)}; take and return only tensors"
            )
        _rename_dimensions(model.graph, dim_names(exported))
        enforce_guards(model.graph, exported)
        for node in model.graph.node:
            node.ClearField("metadata_props")  # Stack traces, with the user's paths and source code.
        source = source_of_onnx(model.SerializeToString(), path)
    # In ONNX an output could not share a name with an input, or with any value inside the graph.
    source.settings.input_names[:] = inputs
    source.settings.output_names[:] = outputs
    return source


def _convert(exported: Any) -> Any:
    import torch
    from onnxscript import optimizer

    from .torch_operators import decompositions, translations

    try:
        with _one_conversion, _quietly():
            reduced = exported.run_decompositions(decompositions())
            # Its optimizer takes 1e-8 for 0, and 0.999995 for 1. onnxruntime has one of its own.
            converted = torch.onnx.export(
                reduced, custom_translation_table=translations(), optimize=False, verbose=False
            )
            # Without this, onnxruntime does not see a convolution's bias as constant, and fuses nothing into it.
            optimizer.fold_constants(converted.model)
            optimizer.remove_unused_nodes(converted.model)
    except Unsupported as error:  # The tracer has added a stack trace to its message.
        raise Unsupported(str(error).partition("\n")[0]) from None
    except Exception as error:  # The tracer's errors have no base of their own.
        cause = re.sub(r"\x1b\[\d+m", "", str(error.__cause__ or error))
        raise CompileError(f"torch could not convert the program to ONNX: {cause[:2000]}") from error
    # The exporter drops these writes without a word. They show only once it has decomposed the program.
    signature = converted.exported_program.graph_signature
    if written := [spec.target for spec in signature.output_specs if spec.kind.name.endswith("_MUTATION")]:
        raise Unsupported(
            f"the program writes to {written[:12]} in place, but a run keeps no state; "
            "call eval() before exporting, or return the new values"
        )
    return converted


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own deprecations and of packages that the model does not use."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logger.setLevel(level)


def _rename_dimensions(graph: Any, names: Mapping[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        for size in value.type.tensor_type.shape.dim:
            if size.dim_param:  # It may be an expression, such as "2*s17".
                size.dim_param = re.sub(r"\w+", lambda symbol: names.get(symbol[0], symbol[0]), size.dim_param)
