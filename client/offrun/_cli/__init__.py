"""The `offrun` command."""

import sys
from typing import Annotated

import typer

from .._errors import Error
from .._version import __version__
from .run import run
from .serve import serve

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(serve)
app.command()(run)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"offrun {__version__}")
        raise typer.Exit


@app.callback()
def _offrun(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Run compiled tensor programs on another machine as if they were local."""


def main() -> None:
    try:
        app(prog_name="offrun")
    except Error as error:
        sys.exit(f"offrun: {type(error).__name__}: {error}")
