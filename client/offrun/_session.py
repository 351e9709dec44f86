"""A client's conversation with a server, written once as coroutines for both drivers."""

import functools
import itertools
import os
import sys
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from ._errors import InvalidArgument, NotFound, ResourceExhausted, Unavailable
from ._links.asynchronous import AsyncDriver
from ._links.blocking import BlockingDriver
from ._links.dialer import Dialer, LeaseElsewhere
from ._links.lane import BULK_BYTES, Call, Shared, is_bulk
from ._sweeper import Sweeper
from ._wire.tensors import NOTHING, Payload
from .v1 import execution_pb2 as pb

# Bounds the submitted runs in flight. Each takes a slot, and one more for every 256 KiB that it carries.
_WINDOW = 256
_HEARTBEAT_SECONDS = 20.0
_RETRY_SECONDS = 0.25


def checked_timeout(timeout: float | None) -> float | None:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise InvalidArgument(f"timeout is {timeout!r}, but must be a positive number of seconds, or None")
    return None if timeout == float("inf") else timeout


class Prepared(NamedTuple):
    """A request in a form that can be sent many times."""

    body: bytes
    expected_bytes: int

    @classmethod
    def of(cls, request: pb.Request) -> Prepared:
        return cls(request.SerializeToString(), request.expected_bytes)


_NO_OP = Prepared.of(pb.Request(release=pb.ReleaseRequest()))


class Session:
    def __init__(
        self,
        dialer: Dialer,
        driver: type[BlockingDriver] | type[AsyncDriver],
        timeout: float | None,
        stop_server: Callable[[], None] | None = None,
    ) -> None:
        self.timeout = checked_timeout(timeout)
        self.dialer = dialer
        self._numbers = itertools.count(1)
        self._window: deque[Call | None] = deque()
        self._forked = False
        self._caught_up_with = 0
        self._unreachable_lease: str | None = None  # By a new connection, as when the address has several servers.
        # The heartbeat finds a dropped connection while the caller is idle, in time to save the lease.
        heartbeat = min(max(dialer.keep_for / 3, 0.1), _HEARTBEAT_SECONDS)
        self._next_heartbeat = time.monotonic() + heartbeat
        self._heartbeat = heartbeat
        self._last_news: Call | None = None
        self._sweeper = Sweeper(self._send_news, 0.02, at_least_every=heartbeat)
        self._shared = Shared(dialer, self._sweeper.wake)
        self.driver = driver(self._shared)
        self._end = weakref.finalize(self, _end, self._shared, self._sweeper, stop_server)
        _sessions.add(self)

    async def open(self) -> None:
        try:
            await self.driver.connect()
        except BaseException:
            self._end()
            raise
        self._sweeper.start()

    async def close(self) -> None:
        if not self.dialer.closed:
            self.dialer.closed = True
            try:
                await self.driver.finish()
            finally:
                await self.driver.offload(self._end)

    async def ask(
        self,
        request: pb.Request | Prepared,
        payload: Payload = NOTHING,
        *,
        timeout: float | None,
        repeatable: bool = False,
    ) -> Call:
        """Send a request and wait for its answer. A `repeatable` one may run twice if a connection breaks."""
        prepared = request if isinstance(request, Prepared) else Prepared.of(request)
        call = self._call(prepared, payload, timeout, repeatable)
        if not is_bulk(prepared.expected_bytes, payload):
            await self.driver.exchange(call)
        else:
            await self._catch_up(timeout)
            await self._exchange_bulk(call)
            self._sweeper.wake()  # The server may be keeping a large answer until it hears that this has it.
        if call.failed:
            call.result()
        return call

    async def _exchange_bulk(self, call: Call) -> None:
        if (lease := self.dialer.lease) != self._unreachable_lease:
            try:
                return await self.driver.exchange_bulk(call)
            except LeaseElsewhere:
                self._unreachable_lease = lease
        # The main lane does not close when a call is abandoned, so it must not read the caller's arrays later.
        call.payload = await self.driver.offload(functools.partial(_copied, call.payload))
        await self.driver.exchange(call)

    async def _catch_up(self, timeout: float | None) -> None:
        """A bulk lane could overtake submitted runs, calls that were given up, or the news that frees memory."""
        earlier, given_up = (*self._window.copy(), self._last_news), self._shared.given_up
        unanswered = any(call and call.response is None for call in earlier)
        if unanswered or self._shared.dropped or given_up != self._caught_up_with:
            await self.ask(_NO_OP, timeout=timeout, repeatable=True)
            self._caught_up_with = given_up

    async def submit(self, request: pb.Request, payload: Payload) -> Call:
        """Send a request and do not wait, unless it is large or too many are in flight."""
        if payload.size >= BULK_BYTES:
            return await self.ask(request, payload, timeout=self.timeout)
        while len(self._window) >= _WINDOW:
            await self._wait_for_oldest()
        # A resend must not read the caller's arrays again.
        payload = _copied(payload)
        call = self._call(Prepared.of(request), payload, None, repeatable=False)
        self.driver.post(call)
        self._window.extend([None] * (payload.size >> 18))
        self._window.append(call)
        return call

    async def _wait_for_oldest(self) -> None:
        oldest = self._window.popleft()
        if oldest is not None and oldest.response is None:
            try:
                self.driver.lane.kept.add(oldest)
                oldest.born = time.monotonic()  # So that this caller gets the whole of `wait`.
                await self.driver.wait(oldest, self.timeout and oldest.born + self.timeout)
            except BaseException:
                self._window.appendleft(oldest)
                raise
            finally:
                self.driver.lane.kept.discard(oldest)

    def _call(self, request: Prepared, payload: Payload, timeout: float | None, repeatable: bool) -> Call:
        if self.dialer.closed:
            raise Unavailable(
                "this client was made before a fork; connect again in the child process"
                if self._forked
                else "the client is closed"
            )
        if payload.size > self.dialer.max_request_bytes:
            raise ResourceExhausted(
                f"the request carries {payload.size} bytes, "
                f"but the server's --max-request-bytes is {self.dialer.max_request_bytes}"
            )
        notes = None
        traceparent = "opentelemetry.trace" in sys.modules and _current_trace()
        # News on a bulk lane could overtake the runs that still need a dropped handle.
        with_news = (self._shared.settled or self._shared.dropped) and not is_bulk(request.expected_bytes, payload)
        if with_news or timeout or not repeatable or traceparent:
            notes = pb.Request(once=not repeatable, timeout=timeout, traceparent=traceparent or None)
            notes = self._add_news(notes) if with_news else notes
        return Call(next(self._numbers), *request, payload, notes)

    def _add_news(self, request: pb.Request) -> pb.Request:
        settled, dropped = self._shared.settled, self._shared.dropped
        try:
            while settled:
                request.settled.append(settled.popleft())
            while dropped:
                request.dropped.append(dropped.popleft())
        except IndexError:  # Another thread took the last one.
            pass
        return request

    def _send_news(self) -> None:
        """Runs on the sweeper's thread, for news that no request of the caller's has carried."""
        due = time.monotonic() >= self._next_heartbeat
        if self.driver.paused:
            if due and self.dialer.keep_for:
                self._next_heartbeat = time.monotonic() + self._heartbeat / 2
                self.dialer.renew_lease()
            return
        last = self._last_news
        unheard = last is not None and (last.response is None or last.failed)
        if not self.dialer.closed and (due or unheard or self._shared.dropped or self._shared.settled):
            self._next_heartbeat = time.monotonic() + self._heartbeat / 2
            self.driver.from_sweeper(self._news_call)
            self._sweeper.come_back_within(min(self._heartbeat, _RETRY_SECONDS))

    def _news_call(self) -> Call:
        """One stays in the lane until it is answered, however many attempts to reconnect that takes."""
        if self._last_news is None or self._last_news.response is not None:
            self._last_news = Call(next(self._numbers), *_NO_OP, NOTHING, self._add_news(pb.Request()))
        return self._last_news

    def new_handle(self, kind: str) -> Handle:
        number = self.dialer.last_handle = next(self._numbers)
        return Handle(self, number, kind)

    def drop(self, number: int) -> None:
        """Safe in a finalizer."""
        self._shared.dropped.append(number)
        self._sweeper.wake()


def _copied(payload: Payload) -> Payload:
    return Payload([array.copy() for array in payload.arrays], payload.packing)


def _current_trace() -> str:
    """The caller's span, as a `traceparent`. Only a caller that has imported OpenTelemetry can have one."""
    from opentelemetry.trace import get_current_span

    span = get_current_span().get_span_context()
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}" if span.is_valid else ""


def _end(shared: Shared, sweeper: Sweeper, stop_server: Callable[[], None] | None) -> None:
    sweeper.stop()
    shared.close()
    (stop_server or shared.dialer.end_lease)()


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _disown_sessions() -> None:
    """A forked child must neither write to its parent's connections nor end its leases."""
    for session in list(_sessions):
        session._forked = session.dialer.closed = True
        session._end.detach()


os.register_at_fork(after_in_child=_disown_sessions)


class Handle:
    """Owns one thing on the server, and frees it when it is dropped."""

    __slots__ = ("deleted", "kind", "number", "session")

    def __init__(self, session: Session, number: int, kind: str) -> None:
        self.session, self.number, self.kind = session, number, kind
        self.deleted = False

    def within(self, session: Session) -> int:
        """The number to send. Clients number their handles alike, so another's would name the wrong thing."""
        if session is not self.session:
            raise NotFound(f"this {self.kind} belongs to another client")
        if self.deleted:
            raise NotFound(f"this {self.kind} was deleted")
        return self.number

    async def delete(self) -> None:
        if not self.deleted and not self.session.dialer.closed:
            request = pb.Request(release=pb.ReleaseRequest(handles=[self.number]))
            await self.session.ask(request, timeout=self.session.timeout, repeatable=True)
        self.deleted = True

    def __del__(self) -> None:
        if not self.deleted:
            self.session.drop(self.number)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {self.kind} on a server cannot be pickled or deep-copied")
