"""Options that can also be set by the environment."""

from typing import Any

import typer


def option(flag: str, help: str, *aliases: str, **settings: Any) -> Any:
    """`--cache-dir` is also `OFFRUN_CACHE_DIR`."""
    variable = "OFFRUN_" + flag.removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, *aliases, envvar=variable, help=help, **settings)
