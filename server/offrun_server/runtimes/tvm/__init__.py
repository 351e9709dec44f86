"""The `tvm` runtime: graph-executor artifacts on offrun's own executor, and Relax libraries on TVM's VM."""

from offrun._programs.tvm import is_archive, is_elf

from ...programs.formats import Format
from ..interface import Provider, Runtime, RuntimeSettings

_FORMATS = (Format("tvm-library", is_elf, native=True), Format("tvm-archive", is_archive, native=True))


def providers(settings: RuntimeSettings) -> list[Provider]:
    return [Provider("tvm", _FORMATS, _create, ("tvm", "tvm_ffi"), "offrun[tvm]")]


def _create() -> Runtime:
    from .runtime import TvmRuntime

    return TvmRuntime()
