"""Leases own everything that clients make."""

import asyncio
import itertools
import secrets
from collections import deque
from collections.abc import Callable, Iterable

from offrun import InvalidArgument, NotFound, ResourceExhausted, Unavailable
from offrun._limits import Limits

from ..workers.tenants import Tenant
from .exchange import Exchange
from .roles import Role

UNARY_SECONDS = 600.0
_MAX_REFUSED = 65536
_MAX_UNWANTED = 1024
_LONGEST_SECONDS = 7 * 24 * 3600.0
# Clients name their handles below this. The server's are unique across leases, so another lease's is never found.
_FIRST_SERVER_HANDLE = 1 << 40
_server_handles = itertools.count(_FIRST_SERVER_HANDLE)


class Lease(Tenant):
    def __init__(self, lease_id: str, role: Role, limits: Limits, on_end: Callable[[Lease], None]) -> None:
        super().__init__()
        self.id = lease_id
        self.role = role  # That of the token which opened it, and so of its same-host ticket.
        self.ticket, self.proof = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        self.ended = False
        self.exchanges: dict[int, Exchange] = {}
        # Settled ids that had no exchange. Such a request may yet arrive, on a slower stream.
        self.unwanted: deque[int] = deque(maxlen=_MAX_UNWANTED)
        self.lanes: dict[int, Callable[[], None]] = {}  # How to close each open stream.
        # The last handle that the client named under an earlier lease, and what became of that lease.
        self.predecessor = (0, "")
        self.call_bytes = 0  # What its unanswered requests carry.
        self.reserved_bytes = 0  # For buffers that are being made.
        self._limits = limits
        self._handles: dict[int, object] = {}
        self._refused: dict[int, str] = {}
        self._on_end = on_end
        self._holders = 0
        self._expiry: asyncio.TimerHandle | None = None

    def add(self, number: int, thing: object) -> int:
        number = self.check_new(number) or next(_server_handles)
        if not self.ended:
            self._handles[number] = thing
        return number

    def check_new(self, number: int) -> int:
        if number >= _FIRST_SERVER_HANDLE or number in self._handles:
            raise InvalidArgument(f"a new handle cannot be {number}: it must be unused and below 2^40")
        if len(self._handles) >= self._limits.max_handles:
            raise self._limits.refusal("max_handles", f"this client needs more than {len(self._handles)} handles")
        return number

    def refuse(self, numbers: Iterable[int], error: ResourceExhausted) -> None:
        """A client that did not wait for these handles learns why there are none when it uses one."""
        self._refused.update(dict.fromkeys(numbers, str(error)))
        for number in list(itertools.islice(self._refused, max(len(self._refused) - _MAX_REFUSED, 0))):
            del self._refused[number]

    def get[T](self, number: int, kind: type[T], noun: str) -> T:
        thing = self._handles.get(number)
        if isinstance(thing, kind):
            return thing
        if thing is not None:
            raise InvalidArgument(f"handle {number} names no {noun}; its kind is {type(thing).__name__}")
        if number in self._refused:
            raise ResourceExhausted(self._refused[number])
        last, fate = self.predecessor
        if 0 < number <= last:
            raise NotFound(f"this {noun} is gone, because {fate}; make it again")
        raise NotFound(f"there is no {noun} with handle {number}: it was freed, or belongs to another lease")

    def release(self, number: int) -> None:
        self._handles.pop(number, None)
        self._refused.pop(number, None)

    def hold(self) -> None:
        """A lease never ends by itself while a stream or a unary call holds it."""
        self._holders += 1
        if self._expiry is not None:
            self._expiry.cancel()

    def let_go(self, keep_for: float) -> None:
        self._holders -= 1
        if not self._holders and not self.ended:
            seconds = min(keep_for, _LONGEST_SECONDS) if keep_for > 0 else 0
            self._expiry = asyncio.get_running_loop().call_later(seconds, self.end)

    def end(self) -> None:
        if self.ended:
            return
        self.ended = True
        if self._expiry is not None:
            self._expiry.cancel()
        self._handles.clear()
        for exchange in list(self.exchanges.values()):
            exchange.fail(Unavailable("the client closed before this call finished"))
            exchange.abandon()
        self._on_end(self)


class Leases:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._server = secrets.token_hex(4)
        self._by_id: dict[str, Lease] = {}
        self._by_ticket: dict[str, Lease] = {}

    def __len__(self) -> int:
        return len(self._by_id)

    def open(self, role: Role) -> Lease:
        self._limits.check("max_leases", len(self) + 1, "this client would make {} leases")
        lease = Lease(f"{self._server}-{secrets.token_hex(20)}", role, self._limits, self._forget)
        self._by_id[lease.id] = self._by_ticket[lease.ticket] = lease
        return lease

    def find(self, lease_id: str, role: Role) -> Lease:
        if lease_id not in self._by_id:
            raise NotFound(f"there is no such lease: {self._fate(lease_id)}. A Compile with no lease opens one")
        role.require(self._by_id[lease_id].role, "this lease")
        return self._by_id[lease_id]

    def find_by_ticket(self, ticket: str) -> Lease | None:
        return self._by_ticket.get(ticket)

    def join(self, lease_id: str, last_handle: int, role: Role) -> Lease:
        if lease_id in self._by_id:
            return self.find(lease_id, role)
        lease = self.open(role)
        if lease_id:
            lease.predecessor = last_handle, self._fate(lease_id)
        return lease

    def owe_answers(self) -> bool:
        return any(not exchange.answered for lease in self._by_id.values() for exchange in lease.exchanges.values())

    def end_all(self) -> None:
        for lease in list(self._by_id.values()):
            lease.end()

    def _fate(self, lease_id: str) -> str:
        if lease_id.startswith(self._server):
            return "the lease ended, as it does when its client releases it or is away for too long"
        return "the server has restarted, or this is another server"

    def _forget(self, lease: Lease) -> None:
        del self._by_id[lease.id], self._by_ticket[lease.ticket]
