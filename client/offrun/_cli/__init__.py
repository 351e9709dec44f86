"""The `offrun` command."""

import sys
from typing import Annotated

import typer

from .._errors import Error
from .._version import __version__
from .bench import bench
from .doctor import doctor
from .models import ls, publish, unpublish
from .run import run
from .serve import serve

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command in (serve, run, publish, unpublish, ls, bench, doctor):
    app.command()(_command)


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
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="offrun", standalone_mode=False))
    except typer.TyperException as error:
        print(f"offrun: {error.format_message()} (see --help)", file=sys.stderr)
        sys.exit(2)
    except Error as error:
        sys.exit(f"offrun: {type(error).__name__}: {error}")
