"""PJRT, through jaxlib as `pjrt`, and through any plugin's C API as `pjrt:NAME`."""

import functools

from ...programs import formats
from ..interface import Provider, Runtime, RuntimeSettings

_FORMATS = (formats.STABLEHLO_ARTIFACT, formats.STABLEHLO_TEXT, formats.JAX_EXPORT, formats.HLO_PROTO)


def providers(settings: RuntimeSettings) -> list[Provider]:
    return [Provider("pjrt", _FORMATS, functools.partial(_create_jaxlib, settings), ("jaxlib",), "server")]


def _create_jaxlib(settings: RuntimeSettings) -> Runtime:
    from .jaxlib_driver import JaxlibRuntime

    return JaxlibRuntime(settings)
