"""The interface that a runtime implements, and the runtimes that come with offrun."""

from .interface import Compiled, CompileJob, Program, Provider, RunOptions, Runtime, RuntimeSettings

__all__ = ["CompileJob", "Compiled", "Program", "Provider", "RunOptions", "Runtime", "RuntimeSettings"]
