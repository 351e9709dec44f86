"""Who may reach the server, and in which role. gRPC and HTTP ask the same questions here."""

import dataclasses
import hashlib
import hmac
import ipaddress
import re
import socket

from offrun import InvalidArgument, PermissionDenied
from offrun._links.endpoint import parse_tokens, read_tokens

from ..engine.roles import Role
from ..settings import Settings

_ROLES = {role.name.lower(): role for role in Role}
# No DNS answer can point an address, or a name under `localhost`, at another machine and then back at this one.
_LOCAL_HOST = re.compile(rb"(?:[\d.]+|\[[\da-f:.]+\]|(?:[\w-]+\.)*localhost\.?)(?::\d*)?", re.IGNORECASE)


class Unauthenticated(PermissionDenied):
    """The token is missing or wrong."""


@dataclasses.dataclass(frozen=True)
class Access:
    """With no arguments it lets in every caller but a web page."""

    # Digests, so that a comparison takes the same time whatever a token's length.
    tokens: tuple[tuple[bytes, Role], ...] = dataclasses.field(default=(), repr=False)
    # The server's `--host`, where being on loopback is all that protects it.
    loopback_name: bytes | None = None

    def role(self, authorization: bytes) -> Role:
        if not self.tokens:
            return Role.PUBLISH
        scheme, _, token = authorization.partition(b" ")
        given, found = hashlib.sha256(token.strip()).digest(), None
        for digest, role in self.tokens:
            if hmac.compare_digest(given, digest):
                found = role
        if found is None or scheme.lower() != b"bearer":
            problem = "the token is not one of this server's" if authorization else "this server needs a token"
            raise Unauthenticated(
                f"{problem}; send `Authorization: Bearer TOKEN`, or with the SDK pass token= or set OFFRUN_TOKEN"
            )
        return found

    def refuse_web_pages(self, origin: bytes | None, host: bytes | None) -> None:
        """A browser reaches whatever its user can, but it cannot hide these two headers or guess a token."""
        if self.tokens:
            return
        if origin is not None:
            raise PermissionDenied("the request has an Origin header, and a server without tokens serves no web page")
        if self.loopback_name is None or not host or _LOCAL_HOST.fullmatch(host):
            return
        if host.lower().partition(b":")[0] != self.loopback_name:
            raise PermissionDenied(
                f"the Host header is {host[:100].decode('latin-1')!r}, but this server answers only to localhost or "
                "an address; to put it behind a proxy, start it with --token-file or --no-auth"
            )


def load_access(settings: Settings) -> Access:
    """A server that anyone on a network could use must be asked for by name."""
    tokens = _load_tokens(settings)
    if tokens and settings.no_auth:
        raise InvalidArgument("--no-auth contradicts --token-file and OFFRUN_TOKENS; give one or the other")
    if tokens or settings.no_auth or settings.tls_client_ca:
        return Access(tuple(tokens.items()))
    if not _is_loopback(settings.host):
        raise InvalidArgument(
            f"{settings.host} is reachable from other machines; "
            "pass --token-file FILE, or --no-auth to let anyone who can reach it run programs"
        )
    return Access(loopback_name=settings.host.lower().encode())


def _load_tokens(settings: Settings) -> dict[bytes, Role]:
    sources = {}
    if settings.token_file is not None:
        sources[str(settings.token_file)] = read_tokens(settings.token_file)
    if settings.tokens is not None:
        sources["OFFRUN_TOKENS"] = parse_tokens(settings.tokens, "OFFRUN_TOKENS")
    roles: dict[bytes, Role] = {}
    for origin, lines in sources.items():
        if not lines:
            raise InvalidArgument(f"{origin} must hold at least one token")
        for line in lines:
            role = _ROLES[line.role or "publish"]
            if roles.setdefault(hashlib.sha256(line.token.encode()).digest(), role) != role:
                raise InvalidArgument(f"{origin}, line {line.number}: this token has already been given another role")
    return roles


def _is_loopback(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host.strip("[]"), None)
    except (OSError, UnicodeError) as error:
        raise InvalidArgument(f"cannot resolve --host {host!r}: {error}") from None
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)
