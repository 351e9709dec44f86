"""A lane is an ordered sequence of calls that outlives its links: what one link lost, the next carries again."""

import itertools
import resource
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from .._errors import DeadlineExceeded, Error, ResourceExhausted, Unavailable, error_for, error_to_proto
from .._wire.messages import Attachment, Lent, encode
from .._wire.regions import INLINE_BYTES, Region, RegionPool
from .._wire.tensors import NOTHING, Payload
from ..v1 import execution_pb2 as pb
from .dialer import Dialer
from .link import Link, Replies

# A call that moves this much gets a lane to itself.
BULK_BYTES = 4 << 20
# Requests gather into one message up to this many. A longer wait would leave the server idle meanwhile.
BATCH = 16
_MAX_SENDS = 100


def is_bulk(expected_bytes: int, payload: Payload) -> bool:
    return payload.size >= BULK_BYTES or expected_bytes >= BULK_BYTES


class Call:
    """A serialized request, and in time its response. `notes` are its fields about delivery, if it has any."""

    __slots__ = (
        *("attachment", "body", "deadline", "expected_bytes", "id", "notes", "payload", "region", "response"),
        *("born", "failed", "sends", "wake"),
    )

    def __init__(self, call_id: int, body: bytes, expected_bytes: int, payload: Payload, notes: pb.Request | None):
        self.id, self.expected_bytes, self.payload, self.notes = call_id, expected_bytes, payload, notes
        self.body = body if notes is None else body + notes.SerializeToString()
        self.born = time.monotonic()
        self.deadline = self.born + notes.timeout if notes is not None and notes.timeout else None
        self.response: pb.Response | None = None
        self.failed = False
        self.attachment: Any = None
        self.region: Region | None = None
        self.sends = 0
        self.wake: Callable[..., object] | None = None

    def fail(self, error: Error) -> None:
        self.failed = True
        self.response = pb.Response(error=error_to_proto(error))
        if self.wake is not None:
            self.wake()

    def result(self) -> pb.Response:
        response = self.response
        assert response is not None
        if self.failed:
            raise error_for(response.error.reason, response.error.message)
        return response

    def too_late(self) -> DeadlineExceeded:
        if self.notes is None or not self.notes.timeout:
            return DeadlineExceeded("the timeout passed while waiting for earlier submitted runs to finish")
        return DeadlineExceeded(f"no answer within the timeout of {self.notes.timeout:g} s")


class Shared:
    """What all of a client's lanes have in common."""

    def __init__(self, dialer: Dialer, on_news: Callable[[], None]) -> None:
        self.dialer, self.on_news = dialer, on_news
        self.lanes: weakref.WeakSet[Lane[Any]] = weakref.WeakSet()
        self.lane_numbers = itertools.count(1)
        # News for the server, which rides on the next request.
        self.settled: deque[int] = deque()
        self.dropped: deque[int] = deque()
        self.given_up = 0  # The id of the last call that was abandoned after it was sent.
        self.regions = RegionPool()
        # A region takes two descriptors, and grpcio aborts the process if it finds none left.
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self.max_calls_in_regions = min(descriptors // 8, 4096) if descriptors > 0 else 4096

    def close(self) -> None:
        self.dialer.close()
        for lane in list(self.lanes):
            lane.close()


class Lane[L: Link]:
    """Keeps the books. Subclasses add the waiting."""

    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.number = next(shared.lane_numbers)
        self.link: L | None = None
        self.lease = ""  # The one that its last link joined.
        self.closed = False
        self._lost_at = 0.0
        self.pending: dict[int, Call] = {}
        self.kept: set[Call] = set()  # Submitted runs that are waited for. They stay when their waiter gives up.
        self._unsent: deque[Call] = deque()
        self._sending = threading.RLock()
        shared.lanes.add(self)

    @property
    def unsent(self) -> int:
        return len(self._unsent)

    def add(self, call: Call) -> None:
        with self._sending:
            self.pending[call.id] = call
            self._unsent.append(call)

    def abandon(self, call: Call) -> None:
        """Nobody wants the answer any more. The request may never have arrived, so its news goes out again."""
        self.pending.pop(call.id, None)
        if call.sends:
            self.shared.settled.append(call.id)
            self.shared.given_up = call.id
        self._tell_again(call)

    def _tell_again(self, call: Call) -> None:
        if call.notes is not None:
            self.shared.settled.extend(call.notes.settled)
            self.shared.dropped.extend(call.notes.dropped)
        self.shared.on_news()

    def attach(self, link: L) -> None:
        with self._sending:
            self._unsent = deque(self.pending.copy().values())
            self.link, self.lease = link, self.shared.dialer.lease
        if self.closed:
            self.drop(link)

    def drop(self, link: Link | None) -> None:
        if link is not None:
            if self.link is link:
                self.link, self._lost_at = None, time.monotonic()
            link.close()

    def unreached_since(self, call: Call) -> float:
        return max(call.born, self._lost_at)

    def is_owed_an_attempt(self, call: Call, since: float, began: float) -> bool:
        """An attempt to reconnect, for a call unreached `since` then, has failed. A later call has time left."""
        cutoff = time.monotonic() - self.shared.dialer.wait
        ran_out_of_time = since <= cutoff  # Or the failure is final.
        return ran_out_of_time and (call.born > began or self.unreached_since(call) > cutoff)

    def close(self) -> None:
        self.closed = True
        self.drop(self.link)

    def flush(self) -> None:
        with self._sending:
            link, unsent = self.link, self._unsent
            if link is None or not unsent:
                unsent.clear()  # The next link starts from `pending`, and abandoned calls must not pile up here.
                return
            try:
                parcels, bulk = [], False
                while unsent:
                    call = unsent.popleft()
                    call.sends += 1
                    if call.sends > _MAX_SENDS and self.pending.pop(call.id, None) is not None:
                        call.fail(Unavailable(f"the connection broke each of {_MAX_SENDS} times that this was sent"))
                    elif call.id in self.pending:
                        parcels.append((call.id, call.body, self._attachment(call, link)))
                        bulk = call.payload.size >= BULK_BYTES
                # Only a bulk lane may read the caller's arrays later, as it closes when its call is abandoned.
                messages = encode(parcels)
                link.send(messages if bulk else list(messages))
            except OSError:
                self.drop(link)
            except BaseException:  # Ctrl-C may have cut a message in two.
                self.drop(link)
                raise

    def _attachment(self, call: Call, link: Link) -> Attachment | Payload:
        payload = call.payload
        needed = max(payload.size, call.expected_bytes)
        call.region = None
        if (
            needed > INLINE_BYTES
            and link.shares_memory
            and payload.shareable
            and len(self.pending) <= self.shared.max_calls_in_regions
        ):
            # It gets a pool only once the server has answered, since until then a worker may write to it.
            call.region = Region(self.shared.regions.take(needed), payload.size)
            payload.write(call.region.memory)
            return call.region
        return payload.tobytes() if payload.size <= link.inline_bytes else payload

    def deliver(self, replies: Replies) -> None:
        for response, attachment in replies:
            call = self.pending.get(response.id)
            if call is None:
                continue
            call.failed = response.HasField("error")
            if call.failed:
                if response.error.reason == ResourceExhausted.reason:  # A refused upload is not read at all.
                    self._tell_again(call)
            elif call.region is not None:
                call.region.pool = self.shared.regions
                if isinstance(attachment, Lent):
                    call.region.size, attachment = attachment.size, call.region
            if isinstance(attachment, Region):
                attachment.pool = self.shared.regions
            call.attachment, call.response, call.region = attachment, response, None
            call.payload = NOTHING
            self.pending.pop(call.id, None)
            if call.notes is not None and call.notes.once:
                self.shared.settled.append(call.id)
            if call.wake is not None:
                call.wake()
