"""`offrun doctor`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from .._api.client import Client
from .._api.model import ModelInfo
from .._blocking import local
from .._errors import Error, InvalidArgument
from .._opening import require_server_extra
from . import common
from .models import as_plain, print_models
from .options import option


def doctor(
    models: Annotated[Path | None, typer.Argument(help="A model directory to try as well.")] = None,
    pjrt_plugin: Annotated[
        list[str] | None, option("--pjrt-plugin", "A PJRT plugin library to try.", metavar="NAME=PATH")
    ] = None,
    as_json: common.Json = False,
) -> None:
    """Check which runtimes and devices work here, and whether each model in a directory would be served."""
    require_server_extra()
    from offrun_server.self_check import check_model_directory, check_runtimes

    if models is not None:
        check_model_directory(models)
    arguments = [f"--pjrt-plugin={each}" for each in pjrt_plugin or ()] + ([str(models.absolute())] if models else [])
    with local(server_args=arguments) as client, common.progress("Checking"):
        findings = list(check_runtimes(client))
        verdicts = _verdicts(client)

    if as_json:
        common.print_json({"runtimes": [each._asdict() for each in findings], "models": list(map(as_plain, verdicts))})
    else:
        common.print_table(["RUNTIME", "DEVICE", "STATE", "DETAIL"], findings)
        if models is not None:
            print()
            print_models(verdicts)
    states = [each.state for each in findings] + [info.state for info in verdicts]
    if failures := states.count("failed"):
        raise Error(f"{failures} of {len(states)} checks failed")
    if models is not None and not verdicts:
        raise InvalidArgument(f"{models} holds no model; a model is NAME/1/FILE, NAME/FILE or NAME.onnx and the like")


def _verdicts(client: Client) -> list[ModelInfo]:
    """Older versions are tried too. The listing has any failure's reason."""
    for info in reversed(client.models()):
        with contextlib.suppress(Error):
            client.model(info.name, info.version or None)
    return client.models()
