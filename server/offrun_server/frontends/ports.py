"""Takes a port, or says why it cannot."""

import socket

from offrun import Unavailable

from ..settings import Settings


def bind(settings: Settings, port: int, protocol: str) -> socket.socket:
    try:
        # IPv4 first, where a name has both.
        family, *_, address = min(socket.getaddrinfo(settings.host.strip("[]"), port, type=socket.SOCK_STREAM))
        return socket.create_server(address, family=family, dualstack_ipv6=address[0] == "::")
    except OSError, UnicodeError:
        raise cannot_listen(settings, port, protocol) from None


def cannot_listen(settings: Settings, port: int, protocol: str) -> Unavailable:
    return Unavailable(
        f"cannot listen on {settings.url_host}:{port} for {protocol}; is the port free and the address this machine's?"
    )
