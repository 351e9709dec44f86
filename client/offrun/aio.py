"""The async client. It has the blocking client's API, and every method that reaches the server is awaited."""

from collections.abc import Coroutine, Generator, Sequence
from typing import Any

from ._api.client import Client
from ._api.remote import Async
from ._links.asynchronous import AsyncDriver
from ._links.endpoint import Tls
from ._opening import open_local, open_remote

__all__ = ["Async", "connect", "local"]


class _Opening(Coroutine[Any, Any, Client[Async]]):
    """A coroutine that `async with` also takes."""

    def __init__(self, opening: Coroutine[Any, Any, Client[Async]]) -> None:
        self._opening = opening

    def send(self, value: Any) -> Any:
        return self._opening.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._opening.throw(*exception)

    def close(self) -> None:
        self._opening.close()

    def __await__(self) -> Generator[Any, Any, Client[Async]]:
        return self._opening.__await__()

    async def __aenter__(self) -> Client[Async]:
        self._client = await self._opening
        return self._client

    async def __aexit__(self, *exception: object) -> None:
        await self._client.close()


def connect(
    address: str,
    token: str | None = None,
    tls: Tls = None,
    timeout: float | None = None,
    wait: float = 5,
    keep_for: float = 60,
    same_host: bool = True,
) -> _Opening:
    """As `offrun.connect`. Await it, or use it in `async with`."""
    return _Opening(open_remote(AsyncDriver, address, token, tls, timeout, wait, keep_for, same_host))


def local(timeout: float | None = None, server_args: Sequence[str] = ()) -> _Opening:
    """As `offrun.local`. Await it, or use it in `async with`."""
    return _Opening(open_local(AsyncDriver, timeout, server_args))
