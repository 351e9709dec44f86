"""The blocking client's two ways in. `offrun.aio` has their twins."""

from collections.abc import Sequence
from typing import cast

from ._api.client import Client
from ._links.blocking import BlockingDriver
from ._links.endpoint import Tls
from ._opening import open_local, open_remote


def connect(
    address: str,
    token: str | None = None,
    tls: Tls = None,
    timeout: float | None = None,
    wait: float = 5,
    keep_for: float = 60,
    same_host: bool = True,
) -> Client:
    """Connect to the server at `"HOST:PORT"`.

    `token` may instead come from `OFFRUN_TOKEN` or `OFFRUN_TOKEN_FILE`. `tls` is True for the usual roots, a CA
    file, or `grpc.ChannelCredentials`. `timeout` is each call's deadline. `wait` is how long to try to reach the
    server, at first or after a drop. `keep_for` is how long the server keeps this client's things without a
    connection. `same_host=False` keeps all traffic on gRPC, even to a server on this machine.
    """
    opening = open_remote(BlockingDriver, address, token, tls, timeout, wait, keep_for, same_host)
    return cast(Client, BlockingDriver.run(opening))


def local(timeout: float | None = None, server_args: Sequence[str] = ()) -> Client:
    """Start a private server that opens no port and stops with the client. `server_args` are `offrun serve`'s."""
    return cast(Client, BlockingDriver.run(open_local(BlockingDriver, timeout, server_args)))
