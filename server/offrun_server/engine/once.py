"""Work that several requests share."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable

from offrun import DeadlineExceeded, Error
from offrun._errors import error_for
from offrun.v1 import execution_pb2 as pb

from ..workers.tenants import Requester, Tenant


class _Work[T]:
    """It stands for all who wait for it, and is abandoned once they all are."""

    def __init__(self, first: Requester) -> None:
        self.tenant: Tenant | None = first.tenant
        self.waiting = [first]
        self.outcome: asyncio.Future[T | pb.Error] = asyncio.get_running_loop().create_future()

    @property
    def abandoned(self) -> bool:
        return all(requester.abandoned for requester in reversed(self.waiting))


class Once[T]:
    """Remembers the `limit` results used last. Callers that ask for one key at one time share the work."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._works: dict[Hashable, _Work[T]] = {}

    async def get(self, key: Hashable, make: Callable[[Requester], Awaitable[T]], requester: Requester) -> T:
        while (work := self._works.pop(key, None)) is not None:
            self._works[key] = work
            if not work.outcome.done():
                work.waiting.append(requester)
            outcome = await work.outcome
            if not isinstance(outcome, pb.Error):
                return outcome
            # Otherwise the work was given up just before this caller came.
            if outcome.reason != DeadlineExceeded.reason or requester.abandoned:
                raise error_for(outcome.reason, outcome.message)

        work = self._works[key] = _Work(requester)
        if len(self._works) > self._limit:
            del self._works[next(iter(self._works))]
        try:
            result = await make(work)
        except BaseException as error:
            if self._works.get(key) is work:
                del self._works[key]
            reason = error.reason if isinstance(error, Error) else Error.reason
            work.outcome.set_result(pb.Error(reason=reason, message=str(error)))
            raise
        finally:
            work.waiting, work.tenant = [], None
        work.outcome.set_result(result)
        return result
