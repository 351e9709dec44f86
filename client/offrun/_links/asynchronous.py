"""The async client's way to wait. Connecting and large transfers reuse the blocking code, on a thread."""

import asyncio
import concurrent.futures
import contextlib
import functools
import threading
import time
from collections.abc import Callable, Container, Coroutine
from typing import Any

from .._errors import Error, InvalidArgument, Unavailable
from .._wire.polling import Forecast
from .blocking import BulkLanes
from .grpc_links import AsyncGrpcLink
from .lane import BATCH, Call, Lane, Shared
from .link import Link
from .socket_link import SocketLink

# A lone call on the same host may hold the loop this long for its reply, which saves it two turns of the loop.
_POLL_SECONDS = 150e-6


async def offload[T](work: Callable[[], T], discard: Callable[[T], object] = lambda result: None) -> T:
    """Run `work` on a thread of its own, as a long call would starve a pool. A cancelled one's result is discarded."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="offrun-offload", daemon=True).start()
    try:
        return await asyncio.wrap_future(outcome)
    except asyncio.CancelledError:
        outcome.add_done_callback(lambda done: done.exception() or discard(done.result()))
        raise


def _resolve(done: asyncio.Future[Error | None], unreached: Error | None = None) -> None:
    if not done.done():
        done.set_result(unreached)


class AsyncDriver:
    """It follows the running loop, so a client outlives one `asyncio.run`."""

    def __init__(self, shared: Shared) -> None:
        self.lane: Lane[SocketLink | AsyncGrpcLink] = Lane(shared)
        self._bulk = BulkLanes(shared)
        self._waiting: set[Call] = set()
        self._forecast = Forecast(_POLL_SECONDS, 2 * _POLL_SECONDS)
        self._thread = threading.get_ident()
        self._bind(asyncio.get_running_loop())

    @property
    def paused(self) -> bool:
        """As between two calls of `asyncio.run`, the first of which took its gRPC link with it."""
        return not self._loop.is_running()

    def _bind(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._reconnecting: asyncio.Task[None] | None = None
        self._flush_due = False

    def _follow_running_loop(self) -> None:
        if self._thread == threading.get_ident() and self._loop.is_running():  # Asking asyncio takes a system call.
            return
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            if self._loop.is_running():
                raise InvalidArgument("this client is in use on another thread's event loop; connect once a loop")
            self.lane.drop(self.lane.link)
            self._bind(loop)
        self._thread = threading.get_ident()

    @staticmethod
    def run[T](work: Coroutine[Any, Any, T]) -> Any:
        return work

    async def connect(self, since: float | None = None) -> None:
        dialer, number = self.lane.shared.dialer, self.lane.number
        link: SocketLink | AsyncGrpcLink | None = None
        while link is None:
            dialled = await offload(functools.partial(dialer.open, number, None, since), lambda late: late.close())
            if isinstance(dialled, SocketLink):
                link = dialled
            else:
                with contextlib.closing(dialled):
                    link = await self._move_into_loop()
        link.listen(self.lane.deliver, functools.partial(self._on_lost, link))
        self.lane.attach(link)

    async def _move_into_loop(self) -> AsyncGrpcLink | None:
        """The dialer has reached the server and joined a lease, so this link needs none of that logic."""
        dialer = self.lane.shared.dialer
        assert dialer.endpoint is not None
        link, hello, joined = AsyncGrpcLink(dialer.endpoint, dialer.metadata), dialer.hello(self.lane.number), False
        try:
            with contextlib.suppress(OSError):
                lease = (await link.greet(hello, max(dialer.wait, 2))).lease
                if not dialer.cookies:  # With nothing to steer by, another try may reach yet another server.
                    dialer.lease = lease
                joined = lease == dialer.lease
        finally:
            if not joined:
                await link.finish()
        return link if joined else None

    async def finish(self) -> None:
        link, self.lane.closed = self.lane.link, True
        if isinstance(link, AsyncGrpcLink) and self._loop is asyncio.get_running_loop():
            await link.finish()
        self._fail_waiting(Unavailable("the client is closed"))

    @staticmethod
    async def offload[T](work: Callable[[], T]) -> T:
        return await offload(work)

    def post(self, call: Call) -> None:
        self._follow_running_loop()
        self.lane.add(call)
        if not (self._waiting or self._flush_due) or self.lane.unsent >= BATCH:
            self._flush()
        elif not self._flush_due:
            # Other tasks are probably about to call too, and one message can carry them all.
            self._flush_due = True
            self._loop.call_soon(self._flush)

    async def wait(self, call: Call, deadline: float | None) -> None:
        self._follow_running_loop()
        await self._wait(call, deadline)

    async def _wait(self, call: Call, deadline: float | None) -> None:
        link, alone, timer = self.lane.link, not self._waiting, None
        started = time.monotonic() if alone else 0.0
        self._waiting.add(call)
        try:
            if link is None:
                self._flush()
            elif alone and isinstance(link, SocketLink):
                link.poll(self._forecast.poll_for)
            if call.response is None:
                done = self._loop.create_future()
                call.wake = functools.partial(_resolve, done)
                if deadline is not None:
                    timer = self._loop.call_later(deadline - time.monotonic(), _resolve, done)
                if (unreached := await done) is not None:
                    raise unreached
            else:
                await asyncio.sleep(0)  # Even with the answer in hand, other tasks must get a turn.
        finally:
            self._waiting.discard(call)
            if timer is not None:
                timer.cancel()
        if alone:
            self._forecast.note_wait(time.monotonic() - started)
        if call.response is None:
            raise call.too_late()

    async def exchange(self, call: Call) -> None:
        try:
            self.post(call)
            await self._wait(call, call.deadline)
        except BaseException:
            self.lane.abandon(call)
            raise

    async def exchange_bulk(self, call: Call) -> None:
        lane = self._bulk.borrow()
        try:
            await offload(functools.partial(self._bulk.exchange, lane, call))
        except asyncio.CancelledError:
            lane.close()
            lane.abandon(call)
            raise
        self._bulk.give_back(lane)

    def from_sweeper(self, make_call: Callable[[], Call]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop closed just now.
            self._loop.call_soon_threadsafe(lambda: self._post_once(make_call()))

    def _post_once(self, call: Call) -> None:
        if call.id in self.lane.pending:
            self._flush()
        else:
            self.post(call)

    def _flush(self) -> None:
        self._flush_due = False
        self.lane.flush()
        if self.lane.link is None and (self._reconnecting is None or self._reconnecting.done()):
            self._reconnecting = self._loop.create_task(self._reconnect())

    def _on_lost(self, link: Link) -> None:
        self.lane.drop(link)
        if self.lane.closed:
            self._fail_waiting(Unavailable("the client is closed"))
        elif self.lane.pending and self._loop.is_running():
            self._flush()

    async def _reconnect(self) -> None:
        lane = self.lane
        while lane.link is None:
            began = time.monotonic()
            since = min(map(lane.unreached_since, self._unanswered()), default=began)
            try:
                await self.connect(since)
                lane.flush()
            except Error as error:
                owed = [call for call in self._unanswered() if lane.is_owed_an_attempt(call, since, began)]
                self._fail_waiting(error, set(owed))
                if not owed:
                    return

    def _unanswered(self) -> list[Call]:
        return [call for call in self._waiting if call.response is None]

    def _fail_waiting(self, error: Error, spared: Container[Call] = ()) -> None:
        # Submitted runs stay, and go out on the next link.
        for call in self._unanswered():
            if call in spared:
                continue
            if call in self.lane.kept and call.wake is not None:
                call.wake(error)
            else:
                self.lane.abandon(call)
                call.fail(error)
