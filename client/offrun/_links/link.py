"""What a lane needs of one open connection."""

import contextlib
from collections import deque
from collections.abc import Iterable
from typing import Any, Protocol

from google.protobuf.message import DecodeError

from .._wire.messages import Decoder, Message, ProtocolError
from .._wire.regions import Segment
from .._wire.tensors import allocate
from ..v1 import execution_pb2 as pb

type Replies = list[tuple[pb.Response, Any]]


class Link(Protocol):
    """A link that breaks raises `OSError`. It is never repaired: the lane opens another."""

    shares_memory: bool
    inline_bytes: int

    def send(self, messages: Iterable[Message]) -> None: ...

    def close(self) -> None:
        """Safe from any thread. Whoever is reading learns that the link is lost."""


class BlockingLink(Link, Protocol):
    def greet(self, hello: pb.Hello, timeout: float) -> pb.Welcome: ...

    def receive(self, timeout: float | None) -> Replies:
        """Whatever arrives next, which may be nothing."""


def reply_decoder(segments: deque[Segment]) -> Decoder:
    return Decoder(
        lambda data: pb.ServerMessage.FromString(data).responses, segments, lambda item: allocate(item.chunked)
    )


def hello_message(hello: pb.Hello) -> list[Message]:
    return [(pb.ClientMessage(hello=hello).SerializeToString(), ())]


def welcome_in(message: object) -> pb.Welcome:
    with contextlib.suppress(DecodeError):
        parsed = pb.ServerMessage.FromString(message if isinstance(message, bytes) else b"")
        if parsed.HasField("welcome"):
            return parsed.welcome
    raise ProtocolError("the peer is not an offrun server")
