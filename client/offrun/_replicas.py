"""Behind a proxy, calls to published models spread over its replicas, and go to another when one is lost."""

import contextlib
import functools
import itertools
import math
import threading
import time

from ._errors import DeadlineExceeded, Error, InvalidArgument, Unavailable
from ._links.dialer import Dialer
from ._links.lane import Call
from ._links.link import BlockingLink
from ._session import Prepared, Session
from ._wire.tensors import NOTHING, Payload
from .v1 import execution_pb2 as pb

_MAX_REPLICAS = 8
# The pause between looks for a replica that has no stream yet. It doubles while they find none.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 5.0
_RETRY_SECONDS = 0.1
_CHECK_SECONDS = 1.0


class _ReplicaDialer(Dialer):
    """It opens each lane once. To dial again would be to wait for one replica, when any will do."""

    def __init__(self, home: Dialer) -> None:
        super().__init__(home.endpoint, wait=0, keep_for=60, same_host=False)
        self.max_request_bytes = home.max_request_bytes
        self.lost = False
        self._opened: set[int] = set()

    def hello(self, lane: int) -> pb.Hello:
        hello = super().hello(lane)
        hello.keep_for = 0  # The lease holds nothing, so it ends with its streams and needs no release.
        return hello

    def may_change_lease(self, lane: int) -> bool:
        return True

    def renew_lease(self) -> None:
        pass

    def open(self, lane: int, deadline: float | None = None, since: float | None = None) -> BlockingLink:
        try:
            if self.lost or lane in self._opened:
                raise Unavailable("the connection broke")
            self._opened.add(lane)
            return super().open(lane, deadline, since)
        except Unavailable:
            self.lost = True
            raise


class _Replica(Session):
    """It connects at its first call, and closes when it is dropped, which is after the calls that it carries."""

    dialer: _ReplicaDialer

    def __init__(self, dialer: _ReplicaDialer, home: Session) -> None:
        super().__init__(dialer, type(home.driver), None, stop_server=lambda: None)
        self._sweeper.start()

    def load(self) -> int:
        return len(self.driver.lane.pending)

    async def is_serving(self) -> bool:
        """A server that is draining refuses even an empty request."""
        try:
            await self.ask(pb.Request(release=pb.ReleaseRequest()), timeout=_CHECK_SECONDS, repeatable=True)
        except Error:
            return False
        return not self.dialer.lost


class Replicas:
    """A stream to each replica that has been found. `home` is the client's own session, which has its lease."""

    def __init__(self, home: Session) -> None:
        self._home = home
        self._replicas: list[_Replica] = []  # Replaced, never changed, so that a call needs no lock to read it.
        self._changing = threading.Lock()
        self._turns = itertools.count()
        self._found: _ReplicaDialer | None = None
        self._pause, self._next_look, self._looking = _SHORTEST_PAUSE, 0.0, False
        # For each model that this client has changed, the version that last answered at home.
        self._versions_at_home: dict[str, int] = {}

    def note_change(self, model: str) -> None:
        """Other replicas take a moment to follow, and this client must not get their older answers meanwhile."""
        self._versions_at_home[model] = -1 - next(self._turns)  # No version, and unlike the last change's.

    async def ask(
        self,
        model: pb.ModelRequest,
        request: pb.Request | Prepared,
        payload: Payload = NOTHING,
        *,
        timeout: float | None,
        repeatable: bool,
    ) -> Call:
        """As `Session.ask`, for a request about `model`. One that names a buffer is never repeatable."""
        if not repeatable:
            return await self._home.ask(request, payload, timeout=timeout)
        if model.version or model.name not in self._versions_at_home:
            return await self._ask_any(request, payload, timeout)

        started = time.monotonic()
        with contextlib.suppress(InvalidArgument):  # The arguments may be right for the version at home.
            call = await self._ask_any(request, payload, timeout)
            if _version(call) == self._versions_at_home[model.name]:
                return call
        before = self._versions_at_home[model.name]
        try:
            call = await self._home.ask(request, payload, timeout=_left(timeout, started), repeatable=True)
        except Unavailable:
            call = await self._ask_any(request, payload, _left(timeout, started))
        if self._versions_at_home[model.name] == before:  # Or the answer may be from before a newer change.
            self._versions_at_home[model.name] = _version(call)
        return call

    async def close(self) -> None:
        with self._changing:
            replicas, self._replicas = self._replicas, []
        for replica in replicas:
            await replica.close()

    async def _ask_any(self, request: pb.Request | Prepared, payload: Payload, timeout: float | None) -> Call:
        home, started, left = self._home, time.monotonic(), timeout
        # Every known replica gets a try, and then whichever the proxy picks does, for the client's `wait`.
        tries, give_up = len(self._replicas), math.inf
        while not home.dialer.closed:
            replica = self._choose()
            try:
                return await replica.ask(request, payload, timeout=left, repeatable=True)
            except Unavailable as error:
                if await replica.is_serving():  # So it is the model that is unavailable.
                    raise
                self._retire(replica)
                tries, give_up = tries - 1, min(give_up, time.monotonic() + home.dialer.wait)
                if tries < 0 and time.monotonic() >= give_up and not home.dialer.closed:
                    raise Unavailable(f"no replica took the call within {home.dialer.wait:g} s: {error}") from None
            if tries < 0:
                await home.driver.offload(functools.partial(time.sleep, _RETRY_SECONDS))
            left = _left(timeout, started)
        return await home.ask(request, payload, timeout=timeout)  # It says why it is closed.

    def _choose(self) -> _Replica:
        """The one with the fewest calls in flight, and of those each in turn."""
        replicas = self._replicas
        if not replicas or self._found is not None or time.monotonic() >= self._next_look:
            replicas = self._update()
        turn = next(self._turns) % len(replicas)
        return min(replicas[turn:] + replicas[:turn], key=_Replica.load)

    def _update(self) -> list[_Replica]:
        with self._changing:
            replicas: list[_Replica] = []
            for each in self._replicas:
                if not each.dialer.lost and all(each.dialer.cookies != other.dialer.cookies for other in replicas):
                    replicas.append(each)
            found, self._found = self._found, None
            if found is not None and all(found.cookies != each.dialer.cookies for each in replicas):
                if len(replicas) < _MAX_REPLICAS:
                    self._look_soon()
                # Past the limit the oldest goes, or a replica that is added would never get a busy client's calls.
                replicas = [*replicas, _Replica(found, self._home)][-_MAX_REPLICAS:]
            self._replicas = replicas or [_Replica(_ReplicaDialer(self._home.dialer), self._home)]
            if time.monotonic() >= self._next_look:
                self._next_look = time.monotonic() + self._pause
                if not self._looking:
                    self._looking = True
                    threading.Thread(target=self._look, name="offrun-replicas", daemon=True).start()
            return self._replicas

    def _look(self) -> None:
        """Learn where the proxy would send a new client. It has a thread of its own, so that no call waits for it."""
        dialer = _ReplicaDialer(self._home.dialer)
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        try:
            with contextlib.suppress(Error):
                dialer.open(0).close()
                self._found = dialer
        finally:
            self._looking = False

    def _look_soon(self) -> None:
        self._pause, self._next_look = _SHORTEST_PAUSE, 0.0

    def _retire(self, replica: _Replica) -> None:
        with self._changing:
            self._replicas = [each for each in self._replicas if each is not replica]
            self._look_soon()


def _version(call: Call) -> int:
    response = call.result()
    return response.execute.model_version or response.model.version


def _left(timeout: float | None, started: float) -> float | None:
    if timeout is None:
        return None
    if (left := started + timeout - time.monotonic()) <= 0:
        raise DeadlineExceeded(f"no answer within the timeout of {timeout:g} s")
    return left
