"""PJRT, through jaxlib as `pjrt`, and through any plugin's C API as `pjrt:NAME`."""

import functools
import importlib.metadata
import re

from offrun import InvalidArgument

from ...programs import formats
from ..interface import Provider, Runtime, RuntimeSettings


def providers(settings: RuntimeSettings) -> list[Provider]:
    plugins = installed_plugins() | dict(settings.pjrt_plugins)
    if unknown := settings.pjrt_options.keys() - plugins.keys():
        raise InvalidArgument(f"--pjrt-option names the plugin {unknown.pop()!r}, but the plugins are {list(plugins)}")
    creators = {"pjrt": functools.partial(_create_jaxlib, settings)} | {
        f"pjrt:{name}": functools.partial(_create_plugin, settings, name, path) for name, path in plugins.items()
    }
    return [
        Provider(name, formats.STABLEHLO, create, ("jaxlib",), "offrun[server]") for name, create in creators.items()
    ]


def installed_plugins() -> dict[str, str]:
    """Each plugin package's library, without importing it. `xla_cpu_pjrt` is named `cpu`, and `xla_cuda13` `cuda`."""
    plugins = {}
    for group in ("xla_plugins", "jax_plugins"):
        for point in importlib.metadata.entry_points(group=group):
            files = (point.dist.files if point.dist else None) or []
            folder = tuple(point.module.split("."))
            libraries = [file for file in files if file.parts[:-1] == folder and file.suffix in (".so", ".dylib")]
            if len(libraries) == 1:
                plugins[re.sub(r"^xla_|(_pjrt|_plugin|\d+)$", "", point.name)] = str(libraries[0].locate())
    return plugins


def _create_jaxlib(settings: RuntimeSettings) -> Runtime:
    from .jaxlib_driver import JaxlibRuntime

    return JaxlibRuntime(settings)


def _create_plugin(settings: RuntimeSettings, name: str, path: str) -> Runtime:
    from .plugin_driver import PluginRuntime

    return PluginRuntime(settings, path, settings.pjrt_options.get(name, {}))
