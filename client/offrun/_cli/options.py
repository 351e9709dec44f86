"""Options that can also be set by the environment."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from .._limits import Limits, flag_for


def option(flag: str, help: str, *aliases: str, **settings: Any) -> Any:
    """`--cache-dir` is also `OFFRUN_CACHE_DIR`."""
    variable = "OFFRUN_" + flag.removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, *aliases, envvar=variable, help=help, **settings)


def with_limits(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command an option for each of `Limits`, in place of its `**limits`."""
    *parameters, _ = inspect.signature(command).parameters.values()
    for limit in dataclasses.fields(Limits):
        annotation = Annotated[int, option(flag_for(limit.name), limit.metadata["help"], min=1)]
        command.__annotations__[limit.name] = annotation
        parameters.append(
            inspect.Parameter(limit.name, inspect.Parameter.KEYWORD_ONLY, default=limit.default, annotation=annotation)
        )
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command
