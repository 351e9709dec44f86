"""Opens a client: on a server's address, or on a private server that it starts."""

import contextlib
import importlib.util
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

from ._api.client import Client
from ._errors import InvalidArgument, Unavailable, Unsupported
from ._links.asynchronous import AsyncDriver
from ._links.blocking import BlockingDriver
from ._links.dialer import Dialer
from ._links.endpoint import Endpoint, Tls
from ._session import Session, checked_timeout
from .v1 import execution_pb2 as pb

Driver = type[BlockingDriver] | type[AsyncDriver]

_SERVER_MODULES = (
    "anyio",
    "grpc_health",
    "grpc_reflection",
    "grpc_status",
    "jaxlib",
    "platformdirs",
    "uvicorn",
    "uvloop",
)


async def open_remote(
    driver: Driver,
    address: str,
    token: str | None,
    tls: Tls,
    timeout: float | None,
    wait: float,
    keep_for: float,
    same_host: bool,
) -> Client[Any]:
    for name, seconds in (("wait", wait), ("keep_for", keep_for)):
        if not (isinstance(seconds, int | float) and seconds >= 0):
            raise InvalidArgument(f"{name} is {seconds!r}, but must be a number of seconds")
    dialer = Dialer(Endpoint(address, token, tls), wait=wait, keep_for=keep_for, same_host=same_host)
    session = Session(dialer, driver, timeout)
    await session.open()
    return Client(session)


async def open_local(driver: Driver, timeout: float | None, server_args: Sequence[str]) -> Client[Any]:
    checked_timeout(timeout)
    server = _PrivateServer(server_args)
    try:
        offer = await driver.offload(server.read_offer)
    except BaseException:
        server.stop()
        raise
    session = Session(Dialer(None, wait=5, keep_for=60, same_host=True, offer=offer), driver, timeout, server.stop)
    await session.open()
    return Client(session)


def require_server_extra() -> None:
    if not all(map(importlib.util.find_spec, _SERVER_MODULES)):
        raise Unsupported("running programs here needs the `server` extra: install 'offrun[server]'")


class _PrivateServer:
    """It opens no port, and exits when its standard input closes, as that does if this process dies."""

    def __init__(self, arguments: Sequence[str]) -> None:
        require_server_extra()
        # Unless it is given a directory, its models last only as long as it does.
        self._models = os.path.join(tempfile.gettempdir(), f"offrun-{secrets.token_hex(16)}")
        # It needs no port, and beside a Service named offrun, Kubernetes sets OFFRUN_PORT to a URL.
        inherited = {name: value for name, value in os.environ.items() if not re.fullmatch(r"OFFRUN_\w*PORT", name)}
        self._process = subprocess.Popen(
            # -P, or a file such as jax.py in the working directory would be imported.
            [sys.executable, "-P", "-m", "offrun", "serve", "--private", *map(os.fspath, arguments)],
            env=inherited | {"OFFRUN_MODELS": self._models},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Ctrl-C is for the caller. Not a session of its own: Linux would then not let a poll yield to it.
            process_group=0,
        )

    def read_offer(self) -> pb.SameHostOffer:
        assert self._process.stdout is not None
        with self._process.stdout as output:
            line = output.readline()
        if not line:
            raise Unavailable(f"the local server exited with status {self._process.wait()}; its error is on stderr")
        return pb.SameHostOffer.FromString(bytes.fromhex(line.decode()))

    def stop(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()
        self._process.terminate()  # A forked child may still hold the pipe open.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._process.kill()
        shutil.rmtree(self._models, ignore_errors=True)
