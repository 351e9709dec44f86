"""The blocking client's way to wait. Its coroutines never suspend, so `run` finishes one in a single step."""

import contextlib
import functools
import queue
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any

from .._errors import Error, Unavailable
from .dialer import LeaseElsewhere
from .lane import BATCH, Call, Lane, Shared
from .link import BlockingLink

_MAX_BULK_LANES = 16


class BlockingLane(Lane[BlockingLink]):
    """Whichever thread is waiting reads the link itself, and hands any other thread its reply."""

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._reader: dict[None, Call] = {}  # `setdefault` elects it in one step, which Ctrl-C cannot split.
        self._followers: dict[Call, queue.SimpleQueue[None]] = {}
        # Followers that have a reason to wake. Each wakes the next, as all at once would only queue for the GIL.
        self._waking: dict[Call, queue.SimpleQueue[None]] = {}
        self._ringing = threading.Lock()

    def wait(self, call: Call, deadline: float | None) -> None:
        try:
            while call.response is None:
                remaining = None if deadline is None else deadline - time.monotonic()
                if remaining is not None and remaining <= 0:
                    raise call.too_late()
                if self._reader.setdefault(None, call) is call:
                    self._read(call, remaining)
                else:
                    self._follow(call, remaining)
            self._leave(call)
        except BaseException as error:  # Not `finally`, which Ctrl-C could interrupt with no second try.
            self._leave(call)
            if not isinstance(error, Error):  # It may have come just before a follower was to be woken.
                for bell in list(self._followers.values()):
                    bell.put(None)
            raise

    def _leave(self, call: Call) -> None:
        if self._reader.get(None) is call:
            del self._reader[None]
        if call in self._followers:
            self._stop_following(call)
        if self._followers:
            self._wake_next_reader()

    def _read(self, call: Call, timeout: float | None) -> None:
        if call.response is not None:  # The last reader delivered it just before leaving.
            return
        if self.closed:
            raise Unavailable("the client is closed")
        link = self.link
        if link is None:
            self._reconnect(call)
            return
        try:
            self.deliver(link.receive(timeout))
        except OSError:
            self.drop(link)
        except BaseException:  # Ctrl-C may have lost half a message.
            self.drop(link)
            raise

    def _reconnect(self, call: Call) -> None:
        since, began = self.unreached_since(call), time.monotonic()
        try:
            self.attach(self.shared.dialer.open(self.number, call.deadline, since))
        except Unavailable as error:
            if call.deadline is not None and time.monotonic() >= call.deadline:
                raise call.too_late() from error
            for follower in list(self._followers):
                if follower not in self.kept and not self.is_owed_an_attempt(follower, since, began):
                    self.abandon(follower)
                    follower.fail(error)
            raise
        self.flush()

    def _follow(self, call: Call, timeout: float | None) -> None:
        bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        call.wake = functools.partial(self._wake, call)
        self._followers[call] = bell
        if call.response is None and self._reader:
            with contextlib.suppress(queue.Empty):
                bell.get(timeout=timeout and min(timeout, 3600))
        self._stop_following(call)

    def _stop_following(self, call: Call) -> None:
        with self._ringing:
            self._waking.pop(call, None)
            for bell in self._waking.values():
                bell.put(None)
                break
            self._followers.pop(call, None)
        if not self._waking:
            self.flush()

    def _wake(self, call: Call) -> None:
        with self._ringing:
            if call in self._followers:
                first = not self._waking
                self._waking[call] = bell = self._followers[call]
                if first:
                    bell.put(None)

    def _wake_next_reader(self) -> None:
        if not self._reader and not self._waking:  # A waking thread will read, or come here itself.
            for follower in list(self._followers):
                if follower.response is None:
                    self._wake(follower)
                    return

    def exchange(self, call: Call) -> None:
        try:
            self.add(call)
            # Threads that are waking will probably call again. The last of them sends what has gathered.
            if not self._waking or self.unsent >= BATCH:
                self.flush()
            self.wait(call, call.deadline)
        except LeaseElsewhere:  # The main lane takes the call over.
            raise
        except BaseException:
            self.abandon(call)
            raise


class BulkLanes:
    """Lanes that each carry one large call at a time."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._idle: list[BlockingLane] = []
        self._slots = threading.Semaphore(_MAX_BULK_LANES)

    def borrow(self) -> BlockingLane:
        try:
            while (lane := self._idle.pop()).lease != self._shared.dialer.lease:
                lane.close()
        except IndexError:
            return BlockingLane(self._shared)
        return lane

    def exchange(self, lane: BlockingLane, call: Call) -> None:
        """Closing the lane from another thread stops the transfer."""
        try:
            if not self._slots.acquire(timeout=call.deadline and max(call.deadline - time.monotonic(), 0)):
                raise call.too_late()
            try:
                lane.exchange(call)
            finally:
                self._slots.release()
        except BaseException:
            lane.close()
            raise

    def give_back(self, lane: BlockingLane) -> None:
        if len(self._idle) < _MAX_BULK_LANES:
            self._idle.append(lane)
        else:
            lane.close()


class BlockingDriver:
    paused = False

    def __init__(self, shared: Shared) -> None:
        self.lane = BlockingLane(shared)
        self._bulk = BulkLanes(shared)

    @staticmethod
    def run[T](work: Coroutine[Any, Any, T]) -> Any:
        try:
            work.send(None)
        except StopIteration as finished:
            return finished.value
        raise AssertionError("a blocking operation suspended")

    async def finish(self) -> None:
        pass

    async def connect(self) -> None:
        self.lane.attach(self.lane.shared.dialer.open(self.lane.number))

    @staticmethod
    async def offload[T](work: Callable[[], T]) -> T:
        return work()

    def post(self, call: Call) -> None:
        self.lane.add(call)
        self.lane.flush()

    async def wait(self, call: Call, deadline: float | None) -> None:
        self.lane.wait(call, deadline)

    async def exchange(self, call: Call) -> None:
        self.lane.exchange(call)

    async def exchange_bulk(self, call: Call) -> None:
        lane = self._bulk.borrow()
        self._bulk.exchange(lane, call)
        self._bulk.give_back(lane)

    def from_sweeper(self, make_call: Callable[[], Call]) -> None:
        call = make_call()
        if call.id not in self.lane.pending:
            self.post(call)
        with contextlib.suppress(Error):
            self.lane.wait(call, None)
