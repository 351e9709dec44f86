"""Where a server is, and how to prove who is calling."""

import os
from pathlib import Path
from typing import TypeAlias

import grpc

from .._errors import InvalidArgument
from .._files import read_file
from .._wire.messages import GRPC_OPTIONS

Tls: TypeAlias = bool | str | os.PathLike[str] | grpc.ChannelCredentials | None

_CHANNEL_OPTIONS = [
    *GRPC_OPTIONS,
    ("grpc.use_local_subchannel_pool", 1),  # Or every channel to one address would share a connection.
    ("grpc.enable_retries", 0),  # They would keep a copy of each message, and the lane resends by itself.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class Endpoint:
    """A server's gRPC address, and the credentials for it."""

    def __init__(self, address: str, token: str | None, tls: Tls) -> None:
        if not isinstance(address, str) or not address or address.startswith(("http://", "https://", "grpc://")):
            raise InvalidArgument(f"the address is {address!r}, but must be HOST:PORT, such as '127.0.0.1:8001'")
        self.address = address
        if token is None:
            token = os.environ.get("OFFRUN_TOKEN")
        if not token and (token_file := os.environ.get("OFFRUN_TOKEN_FILE")):
            token = next(iter(read_tokens(Path(token_file))), None)
        if isinstance(tls, str | os.PathLike):
            tls = grpc.ssl_channel_credentials(read_file(Path(tls)))
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidArgument("the token must be one line of ASCII")
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._credentials = grpc.ssl_channel_credentials() if tls is True else tls

    def channel(self) -> grpc.Channel:
        if self._credentials:
            return grpc.secure_channel(self.address, self._credentials, _CHANNEL_OPTIONS)
        return grpc.insecure_channel(self.address, _CHANNEL_OPTIONS)

    def async_channel(self) -> grpc.aio.Channel:
        if self._credentials:
            return grpc.aio.secure_channel(self.address, self._credentials, _CHANNEL_OPTIONS)
        return grpc.aio.insecure_channel(self.address, _CHANNEL_OPTIONS)


def read_tokens(path: Path) -> list[str]:
    """One token a line. Blank lines and lines that start with # are skipped."""
    try:
        lines = [line.strip() for line in read_file(path).decode("utf-8-sig").splitlines()]
    except UnicodeDecodeError:
        raise InvalidArgument(f"the token file {path} is not UTF-8 text") from None
    return [line for line in lines if line and not line.startswith("#")]
