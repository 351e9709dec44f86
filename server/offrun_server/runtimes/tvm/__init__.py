"""The `tvm` runtime: graph-executor artifacts on offrun's own executor, and Relax libraries on TVM's VM."""

import sys

from offrun._programs.tvm import is_archive, is_elf

from ...programs.formats import Format
from ..interface import Provider, Runtime, RuntimeSettings

_FORMATS = (Format("tvm-library", is_elf, native=True), Format("tvm-archive", is_archive, native=True))


def providers(settings: RuntimeSettings) -> list[Provider]:
    return [Provider("tvm", _FORMATS, _create, ("tvm", "tvm_ffi"), "offrun[tvm]")]


def _create() -> Runtime:
    # TVM imports torch if it can, which would cost each worker and compiler seconds and hundreds of megabytes.
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    from .runtime import TvmRuntime

    return TvmRuntime()
