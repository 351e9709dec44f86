"""The `tvm` runtime."""

from ..interface import Provider, RuntimeSettings


def providers(settings: RuntimeSettings) -> list[Provider]:
    return []
