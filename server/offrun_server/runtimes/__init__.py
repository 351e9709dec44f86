"""The interface that a runtime implements, and the runtimes that come with offrun."""

from offrun._programs.source import Source

from ..programs.formats import Format
from ..programs.program import Callee, CompileJob, Program
from .interface import Compiled, Export, Provider, RunOptions, Runtime, RuntimeSettings

__all__ = [
    "Callee",
    "CompileJob",
    "Compiled",
    "Export",
    "Format",
    "Program",
    "Provider",
    "RunOptions",
    "Runtime",
    "RuntimeSettings",
    "Source",
]
