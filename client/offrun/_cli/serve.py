"""`offrun serve`."""

import json
import logging
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from .._errors import InvalidArgument
from .._limits import Limits
from .._opening import require_server_extra
from .options import option, with_limits


@with_limits
def serve(
    models: Annotated[
        Path | None,
        typer.Argument(envvar="OFFRUN_MODELS", help="The model directory. [default: in the user's data folder]"),
    ] = None,
    host: Annotated[str, option("--host", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, option("--port", "The gRPC port; 0 picks a free one.", min=0, max=65535)] = 8001,
    http_port: Annotated[int, option("--http-port", "The HTTP port; 0 picks a free one.", min=0, max=65535)] = 8000,
    http_stall_seconds: Annotated[
        float, option("--http-stall-seconds", "How long an HTTP client may be idle or stalled.", min=0.1)
    ] = 120,
    token_file: Annotated[
        Path | None, option("--token-file", "Require one of its tokens. A line is TOKEN, or TOKEN call|run|publish.")
    ] = None,
    no_auth: Annotated[bool, option("--no-auth", "Serve a non-loopback address with no token.")] = False,
    tls_cert: Annotated[Path | None, option("--tls-cert", "A PEM certificate chain; turns TLS on.")] = None,
    tls_key: Annotated[Path | None, option("--tls-key", "The certificate's PEM private key.")] = None,
    tls_client_ca: Annotated[
        Path | None, option("--tls-client-ca", "Require a client certificate that one in this PEM file has signed.")
    ] = None,
    cache_dir: Annotated[
        Path | None, option("--cache-dir", "Where compiled code is kept. [default: the user's cache folder]")
    ] = None,
    cache_bytes: Annotated[int, option("--cache-bytes", "The most that it holds; 0 is off.", min=0)] = 4 << 30,
    cpu_devices: Annotated[int, option("--cpu-devices", "How many CPU devices to offer.", min=1, max=256)] = 1,
    pjrt_plugin: Annotated[
        list[str] | None, option("--pjrt-plugin", "Offer a PJRT plugin library as pjrt:NAME.", metavar="NAME=PATH")
    ] = None,
    pjrt_option: Annotated[
        list[str] | None, option("--pjrt-option", "An option for a plugin's client.", metavar="NAME.KEY=VALUE")
    ] = None,
    allow_native_code: Annotated[
        bool, option("--allow-native-code", "Let clients send programs that can run any code on this machine.")
    ] = False,
    unready_seconds: Annotated[
        float, option("--unready-seconds", "How long a stop goes on serving once it has dropped readiness.", min=0)
    ] = 0,
    drain_seconds: Annotated[float, option("--drain-seconds", "How long a stop waits for work.", min=0)] = 30,
    metrics_port: Annotated[
        int | None, option("--metrics-port", "Also serve /metrics alone, with no token.", min=0, max=65535)
    ] = None,
    otlp_endpoint: Annotated[
        str | None, option("--otlp-endpoint", "Send OpenTelemetry spans to this OTLP/gRPC collector.", metavar="URL")
    ] = None,
    log_format: Annotated[Literal["text", "json"], option("--log-format", "How to write the log.")] = "text",
    private: Annotated[bool, typer.Option("--private", hidden=True)] = False,
    **limits: int,
) -> None:
    """Start a server. It stops on SIGTERM or Ctrl-C, once accepted work is done."""
    require_server_extra()
    import platformdirs

    from offrun_server.logs import set_up_logging
    from offrun_server.runtimes import RuntimeSettings
    from offrun_server.server import serve
    from offrun_server.settings import Settings

    set_up_logging(log_format == "json")
    logging.getLogger("offrun").setLevel(logging.CRITICAL if private else logging.INFO)
    cache = cache_dir or platformdirs.user_cache_path("offrun")
    runtimes = RuntimeSettings(
        cpu_devices=cpu_devices,
        allow_native_code=allow_native_code or private,  # A private server runs as its only caller.
        pjrt_plugins=_plugins(pjrt_plugin or []),
        pjrt_options=_plugin_options(pjrt_option or []),
        cache_dir=str(cache.absolute()) if cache_bytes else None,
        cache_bytes=cache_bytes,
        json_logs=log_format == "json",
    )
    serve(
        Settings(
            host=host,
            port=port,
            http_port=http_port,
            http_stall_seconds=http_stall_seconds,
            token_file=token_file,
            tokens=os.environ.get("OFFRUN_TOKENS"),  # Never an option, which other users could read with `ps`.
            no_auth=no_auth,
            tls_cert=tls_cert,
            tls_key=tls_key,
            tls_client_ca=tls_client_ca,
            limits=Limits(**limits),
            models=models or platformdirs.user_data_path("offrun") / "models",
            unready_seconds=unready_seconds,
            drain_seconds=drain_seconds,
            private=private,
            metrics_port=metrics_port,
            otlp_endpoint=otlp_endpoint,
            runtimes=runtimes,
        )
    )


def _plugins(given: list[str]) -> dict[str, str]:
    plugins = {}
    for text in given:
        match = re.fullmatch(r"([\w-]+)=(.+)", text)
        if match is None:
            raise InvalidArgument(f"--pjrt-plugin is {text!r}, but must be NAME=PATH")
        path = Path(os.path.expanduser(match[2])).absolute()
        if not path.is_file():
            raise InvalidArgument(f"--pjrt-plugin {match[1]}: there is no file {path}")
        plugins[match[1]] = str(path)
    return plugins


def _plugin_options(given: list[str]) -> dict[str, dict[str, Any]]:
    options: dict[str, dict[str, Any]] = {}
    for text in given:
        match = re.fullmatch(r"([\w-]+)\.(\w+)=(.*)", text)
        if match is None:
            raise InvalidArgument(f"--pjrt-option is {text!r}, but must be NAME.KEY=VALUE")
        try:
            value = json.loads(match[3])
        except ValueError:
            value = match[3]
        options.setdefault(match[1], {})[match[2]] = value
    return options
