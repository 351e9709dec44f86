"""One request, from its arrival to its answer."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from offrun import DeadlineExceeded, Error
from offrun._errors import error_to_proto
from offrun._wire.messages import Attachment
from offrun.v1 import execution_pb2 as pb

from ..workers.process import NEVER_STARTED

if TYPE_CHECKING:
    from .leases import Lease

# Gets the request's id, the serialized response, its attachment, and the attachment that came with the request.
type Sink = Callable[[int, bytes, Attachment, Attachment], None]


class Exchange:
    """Work on an abandoned exchange is skipped if it has not started. Whatever has started runs to its end."""

    __slots__ = ("_answer", "_lent", "_size", "_timer", "abandoned", "attachment", "id", "lease", "request", "sink")

    def __init__(self, lease: Lease, request: pb.Request, attachment: Attachment, sink: Sink) -> None:
        self.lease, self.request, self.attachment = lease, request, attachment
        self.sink: Sink | None = sink
        self.abandoned = False
        self._lent = attachment
        self._answer: tuple[bytes, Attachment] | None = None
        self._timer = None
        if request.timeout > 0:
            self._timer = asyncio.get_running_loop().call_later(min(request.timeout, 1e8), self._time_out)
        self.id = request.id
        lease.exchanges[self.id] = self
        self._size = len(attachment)
        lease.call_bytes += self._size

    @property
    def answered(self) -> bool:
        return self._answer is not None

    @property
    def tenant(self) -> Lease:
        return self.lease

    def answer(self, response: pb.Response | bytes, attachment: Attachment = b"") -> None:
        if self._answer is not None or self.abandoned:
            return
        if not isinstance(response, bytes):
            response = response.SerializeToString()
        if self._timer is not None:
            self._timer.cancel()
        self.lease.call_bytes -= self._size
        if self.request.once:
            self._answer = response, attachment
        else:
            self._answer = response, b""
            del self.lease.exchanges[self.id]
        if self.sink is not None:
            self.sink(self.id, response, attachment, self._lent)
        self._lent = b""

    def fail(self, error: Error) -> None:
        self.answer(pb.Response(error=error_to_proto(error)))

    def repeat(self, lent: Attachment, sink: Sink) -> None:
        """The request came again, on a new stream. It gets the one answer."""
        self.sink = sink
        if self._answer is None:
            self._lent = lent
        else:
            sink(self.id, *self._answer, lent)

    def abandon(self) -> None:
        if self._answer is None and not self.abandoned:
            self.lease.call_bytes -= self._size
        self.abandoned = True
        if self._timer is not None:
            self._timer.cancel()
        self.lease.exchanges.pop(self.id, None)

    def check_wanted(self) -> None:
        if self.abandoned:
            raise DeadlineExceeded(NEVER_STARTED)

    def _time_out(self) -> None:
        self.fail(DeadlineExceeded(f"no answer within the timeout of {self.request.timeout:g} s"))
        self.abandoned = True
