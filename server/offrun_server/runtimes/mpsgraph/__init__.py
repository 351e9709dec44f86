"""The `mpsgraph` runtime: StableHLO and `.mpsgraphpackage`s on a Mac's GPU, through PyObjC."""

from offrun._programs.mpsgraph import PACKAGE_FORMAT, PACKAGE_MARK

from ...programs import formats
from ..interface import Provider, Runtime, RuntimeSettings
from .options import OLDEST_MACOS

_FORMATS = (*formats.STABLEHLO, formats.Format(PACKAGE_FORMAT, lambda head: head == PACKAGE_MARK, native=True))
_NEEDS = ("jaxlib", "Metal", "MetalPerformanceShadersGraph")


def providers(settings: RuntimeSettings) -> list[Provider]:
    host = f"macOS {OLDEST_MACOS} or later"
    return [Provider("mpsgraph", _FORMATS, lambda: _create(settings), _NEEDS, "offrun[mps]", host)]


def _create(settings: RuntimeSettings) -> Runtime:
    from .runtime import MpsGraphRuntime

    return MpsGraphRuntime(settings.max_program_nesting)
