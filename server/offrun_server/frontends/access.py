"""Who may reach the server."""

import hmac
import ipaddress
import socket
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from offrun import InvalidArgument, PermissionDenied
from offrun._links.endpoint import read_tokens

from ..settings import Settings
from .grpc_service import abort


def load_tokens(settings: Settings) -> list[str]:
    """The tokens to ask for, if any. A server that anyone on a network could use must be asked for by name."""
    if settings.token_file is None:
        if not settings.no_auth and not _is_loopback(settings.host):
            raise InvalidArgument(
                f"{settings.host} is reachable from other machines; "
                "pass --token-file FILE, or --no-auth to let anyone who can reach it run programs"
            )
        return []
    if settings.no_auth:
        raise InvalidArgument("--token-file and --no-auth contradict each other; pass one")
    tokens = read_tokens(settings.token_file)
    if not tokens or not all(token.isascii() and token.isprintable() for token in tokens):
        raise InvalidArgument(f"{settings.token_file} must hold at least one token, each a line of ASCII")
    return tokens


def _is_loopback(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host.strip("[]"), None)
    except (OSError, UnicodeError) as error:
        raise InvalidArgument(f"cannot resolve --host {host!r}: {error}") from None
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)


class TokenCheck(grpc.aio.ServerInterceptor):
    """Guards everything but the health check, which probes call without credentials."""

    def __init__(self, tokens: list[str]) -> None:
        self._accepted = [f"Bearer {token}".encode() for token in tokens]

    async def intercept_service(self, continuation: Callable[[Any], Awaitable[Any]], details: Any) -> Any:
        given = dict(details.invocation_metadata or ()).get("authorization", "").encode(errors="replace")
        matches = [hmac.compare_digest(given, accepted) for accepted in self._accepted]
        if any(matches) or details.method.startswith("/grpc.health.v1.Health/"):
            return await continuation(details)
        problem = "the token is not one of this server's" if given else "this server needs a token"

        async def refuse(requests: Any, context: Any) -> None:
            await abort(context, PermissionDenied(f"{problem}; pass token=, or set OFFRUN_TOKEN or OFFRUN_TOKEN_FILE"))

        return grpc.stream_stream_rpc_method_handler(refuse)
