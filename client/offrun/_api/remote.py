"""How one definition of a method blocks on the blocking client, and is awaited on the async one."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, Protocol, TypeVar, cast, overload

from .._session import Handle, Session


class Blocking:
    """Marks the types of `offrun.connect` and `offrun.local`."""


class Async:
    """Marks the types of `offrun.aio`, whose methods are awaited."""


Mode = TypeVar("Mode", default=Blocking)


class Remote(Generic[Mode]):
    _session: Session


class Operation[**P, T](Protocol):
    @overload
    def __get__(self, instance: Remote[Blocking], owner: Any) -> Callable[P, T]: ...
    @overload
    def __get__(self, instance: Remote[Async], owner: Any) -> Callable[P, Coroutine[Any, Any, T]]: ...


def operation[**P, T](method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Operation[P, T]:
    @functools.wraps(method)
    def driven(self: Remote[Any], /, *args: Any, **kwargs: Any) -> Any:
        return self._session.driver.run(method(self, *args, **kwargs))

    return cast(Operation[P, T], driven)


class Owned(Remote[Mode]):
    """Something on the server. It is freed when the last reference to it goes."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._session = handle.session

    @property
    def _number(self) -> int:
        return self._handle.within(self._session)

    @operation
    async def delete(self) -> None:
        """Free it now. Runs that were already given it are not affected."""
        await self._handle.delete()
