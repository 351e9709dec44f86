"""A proxy before several servers names its choice in a cookie, and sends there whoever echoes it."""

from collections.abc import Iterable, Mapping
from typing import Any

type Metadata = tuple[tuple[str, str], ...]


def cookies_in(headers: Iterable[tuple[str, Any]] | None) -> dict[str, str]:
    """Their attributes are dropped, since they go back only to the address that set them."""
    pairs = [value.partition(";")[0].partition("=") for key, value in headers or () if key == "set-cookie"]
    # grpcio would refuse to send any other.
    return {name.strip(): value.strip() for name, _, value in pairs if value and _is_plain(name + value)}


def cookie_header(cookies: Mapping[str, str]) -> Metadata:
    return (("cookie", "; ".join(f"{name}={value}" for name, value in cookies.items())),) if cookies else ()


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable()
