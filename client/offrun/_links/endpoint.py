"""Where a server is, and how to prove who is calling."""

import codecs
import os
import re
from pathlib import Path
from typing import NamedTuple

import grpc

from .._errors import InvalidArgument
from .._files import read_file
from .._wire.messages import GRPC_OPTIONS

type _File = str | os.PathLike[str]
type Tls = bool | _File | tuple[bool | _File, _File, _File] | grpc.ChannelCredentials | None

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
            token = next((line.token for line in read_tokens(Path(token_file))), None)
        if not isinstance(token, str | None):
            raise InvalidArgument(f"the token is a {type(token).__name__}, but must be a string")
        token = (token or "").removeprefix("\ufeff").strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidArgument("the token must be one line of ASCII")
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._credentials = _credentials(tls)
        # A server that wants TLS, or a client certificate, only hangs up.
        self.tls_hint = ", with TLS and certificates that match this client's" if tls else ", without TLS"

    def channel(self) -> grpc.Channel:
        if self._credentials:
            return grpc.secure_channel(self.address, self._credentials, _CHANNEL_OPTIONS)
        return grpc.insecure_channel(self.address, _CHANNEL_OPTIONS)

    def async_channel(self) -> grpc.aio.Channel:
        if self._credentials:
            return grpc.aio.secure_channel(self.address, self._credentials, _CHANNEL_OPTIONS)
        return grpc.aio.insecure_channel(self.address, _CHANNEL_OPTIONS)


def _credentials(tls: Tls) -> grpc.ChannelCredentials | None:
    if not tls:
        return None
    if isinstance(tls, grpc.ChannelCredentials):
        return tls
    files: tuple[bool | _File | None, ...]
    if not isinstance(tls, tuple):
        certificate, key = (os.environ.get(f"OFFRUN_TLS_CLIENT_{part}") for part in ("CERT", "KEY"))
        if bool(certificate) != bool(key):
            raise InvalidArgument("OFFRUN_TLS_CLIENT_CERT and OFFRUN_TLS_CLIENT_KEY go together")
        files = (tls, certificate, key)
    elif len(tls) == 3 and all(tls):
        files = tls
    else:
        raise InvalidArgument("as a tuple, tls must be (CA file or True, certificate file, key file)")
    roots, chain, secret = (
        None if not file or file is True else read_pem(file, label)
        for file, label in zip(files, ("CERTIFICATE", "CERTIFICATE", "PRIVATE KEY"), strict=True)
    )
    return grpc.ssl_channel_credentials(roots, secret, chain)


def read_pem(file: _File, label: str) -> bytes:
    """grpcio cannot read past a byte order mark. Given an empty file it aborts, or trusts the usual roots."""
    if not isinstance(file, str | os.PathLike) or "-----BEGIN" in str(file):
        raise InvalidArgument(
            f"tls takes the paths of files, not their contents; this {type(file).__name__} is no path"
        )
    content = read_file(Path(file)).replace(codecs.BOM_UTF8, b"")  # Joined files have one each.
    if f"{label}-----".encode() not in content or (label == "PRIVATE KEY" and b"ENCRYPTED" in content):
        raise InvalidArgument(f"{file} must hold a {label.lower()} as PEM text, in UTF-8 and with no passphrase")
    return content


class TokenLine(NamedTuple):
    number: int
    token: str
    role: str | None


def read_tokens(path: Path) -> list[TokenLine]:
    try:
        return parse_tokens(read_file(path).decode("utf-8-sig"), str(path))
    except UnicodeDecodeError:
        raise InvalidArgument(f"the token file {path} is not UTF-8 text") from None


def parse_tokens(text: str, origin: str) -> list[TokenLine]:
    """A line is `TOKEN` or `TOKEN ROLE`, or is blank, or starts with #. Errors quote none of it."""
    found = []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        match = re.fullmatch(r"([!-~]+)(?:\s+(call|run|publish))?", line)
        if match is None:
            raise InvalidArgument(
                f"{origin}, line {number}: a line must be a token of ASCII with no spaces, "
                "and then at most a role: call, run or publish"
            )
        found.append(TokenLine(number, match[1], match[2]))
    return found
