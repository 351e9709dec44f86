"""Opens links that all join one lease, on the same-host socket where that works and on gRPC otherwise."""

import contextlib
import hmac
import threading
import time
from typing import Any

import grpc

from .._errors import Error, Unavailable
from .._wire.messages import encode
from ..v1 import execution_pb2 as pb
from .cookies import Metadata, cookie_header
from .endpoint import Endpoint
from .grpc_links import GrpcLink
from .link import BlockingLink
from .socket_link import SocketLink

_GREETING_SECONDS = 2.0
_NO_LANE, _MAIN_LANE = 0, 1


class LeaseElsewhere(Exception):
    """A bulk lane reached a server that does not have the lease. Only the main lane can tell whether it has ended."""


class Dialer:
    """Every method blocks, and is safe from any thread."""

    def __init__(
        self,
        endpoint: Endpoint | None,
        *,
        wait: float,
        keep_for: float,
        same_host: bool,
        offer: pb.SameHostOffer | None = None,
    ) -> None:
        self.wait, self.keep_for = wait, keep_for
        self.last_handle = 0
        self.max_request_bytes = 0
        self.closed = False
        self.endpoint, self._same_host, self._offer = endpoint, same_host, offer
        self.lease = ""
        self.cookies: dict[str, str] = {}  # A proxy's, which lead to the lease's server.
        self._greeting: BlockingLink | None = None
        self._joining = threading.Lock()  # Or two lanes could each replace an ended lease with one of their own.

    @property
    def on_same_host(self) -> bool:
        return self._offer is not None

    @property
    def metadata(self) -> Metadata:
        assert self.endpoint is not None
        return (*self.endpoint.metadata, *cookie_header(self.cookies))

    def hello(self, lane: int) -> pb.Hello:
        return pb.Hello(lease=self.lease, keep_for=self.keep_for, lane=lane, last_handle=self.last_handle)

    def may_change_lease(self, lane: int) -> bool:
        return lane == _MAIN_LANE

    def open(self, lane: int, deadline: float | None = None, since: float | None = None) -> BlockingLink:
        """Try until `wait` seconds after `since`, or until `deadline` if that is sooner, and at least once."""
        give_up = min((since or time.monotonic()) + self.wait, deadline or float("inf"))
        pause = 0.005
        while not self.closed:
            # Even with wait=0, the one attempt needs time for its round trips.
            timeout = min(max(give_up - time.monotonic(), _GREETING_SECONDS), 60)
            if deadline is not None:
                timeout = min(timeout, max(deadline - time.monotonic(), 0.001))
            try:
                if not self._joining.acquire(timeout=timeout):
                    raise TimeoutError("it did not answer")
                try:
                    return self._open_once(lane, timeout)
                finally:
                    self._joining.release()
            except OSError as error:
                if self.endpoint is None:
                    raise Unavailable("the local server has stopped; call local() again") from None
                if time.monotonic() >= give_up:
                    raise Unavailable(
                        f"cannot reach an offrun server at {self.endpoint.address} (tried for {self.wait:g} s): "
                        f"{error}. Is `offrun serve` running there{self.endpoint.tls_hint}?"
                    ) from None
            time.sleep(max(min(pause, give_up - time.monotonic()), 0))
            pause = min(pause * 2, 0.25)
        raise Unavailable("the client is closed")

    def close(self) -> None:
        """Whoever is waiting for a silent server's welcome stops."""
        self.closed = True
        if (link := self._greeting) is not None:
            link.close()

    def renew_lease(self) -> None:
        """For a client whose links cannot be used. The lease then lasts another `keep_for`."""
        with contextlib.suppress(Error, LeaseElsewhere):
            self.open(_NO_LANE).close()

    def end_lease(self) -> None:
        """Try once. If it fails, the lease ends by itself after `keep_for`."""
        self.closed = True
        goodbye = pb.ReleaseRequest(end_lease=True)
        # Neither way starts a thread, which Python forbids while it exits.
        with contextlib.suppress(OSError, grpc.RpcError):
            if self._offer is not None:
                with contextlib.closing(self._open_socket(self._offer, _NO_LANE, _GREETING_SECONDS)) as link:
                    link.send(encode([(0, pb.Request(release=goodbye).SerializeToString(), b"")]))
                    link.receive(_GREETING_SECONDS)
            elif self.endpoint is not None and self.lease:
                with self.endpoint.channel() as channel:
                    metadata = (*self.metadata, ("offrun-lease", self.lease))
                    release: Any = channel.unary_unary("/offrun.v1.ExecutionService/Release")
                    release(goodbye.SerializeToString(), _GREETING_SECONDS, metadata)

    def _open_once(self, lane: int, timeout: float) -> BlockingLink:
        if self._offer is not None:
            try:
                return self._open_socket(self._offer, lane, timeout)
            except OSError:
                if self.endpoint is None:
                    raise
                self._offer = None
        assert self.endpoint is not None

        link = GrpcLink(self.endpoint, self.metadata)
        welcome = self._greet(link, self.hello(lane), timeout)
        if welcome.lease != self.lease and not self.may_change_lease(lane):
            link.close()
            raise LeaseElsewhere
        self.lease, self.cookies = welcome.lease, self.cookies | link.cookies
        if self._same_host and welcome.HasField("same_host") and not self.cookies:
            # On another host, or behind a tunnel or a container's port, there is no such socket.
            with contextlib.suppress(OSError):
                # With no lane at first, since naming this one would close the link that may still be needed.
                self._open_socket(welcome.same_host, _NO_LANE, _GREETING_SECONDS).close()
                nearer = self._open_socket(welcome.same_host, lane, _GREETING_SECONDS)
                self._offer = welcome.same_host
                link.close()
                return nearer
        return link

    def _open_socket(self, offer: pb.SameHostOffer, lane: int, timeout: float) -> BlockingLink:
        link = SocketLink(offer.address, timeout)
        self._greet(link, pb.Hello(ticket=offer.ticket, keep_for=self.keep_for, lane=lane), timeout, offer)
        return link

    def _greet(
        self, link: BlockingLink, hello: pb.Hello, timeout: float, offer: pb.SameHostOffer | None = None
    ) -> pb.Welcome:
        try:
            self._greeting = link
            welcome = link.greet(hello, timeout)
            if offer is not None and not hmac.compare_digest(welcome.same_host.proof.encode(), offer.proof.encode()):
                raise ConnectionRefusedError("the socket belongs to another server")
        except BaseException:
            link.close()
            raise
        finally:
            self._greeting = None
        self.max_request_bytes = welcome.max_request_bytes
        return welcome
