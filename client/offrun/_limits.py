"""A server's limits. Each is an option of `offrun serve`, and is listed by `Client.info`."""

import dataclasses
from typing import Any

from ._errors import ResourceExhausted


def _limit(default: int, help: str) -> Any:
    return dataclasses.field(default=default, metadata={"help": help})


def flag_for(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclasses.dataclass(frozen=True)
class Limits:
    max_request_bytes: int = _limit(16 << 30, "The largest request or tensor.")
    max_queued_calls: int = _limit(4096, "Calls that may wait for one published model.")
    max_http_body_bytes: int = _limit(1 << 30, "The largest HTTP body, as sent or once decompressed.")

    def check(self, name: str, amount: int, what: str) -> None:
        """`what` has a place for the amount: "the request is {} bytes"."""
        if amount > getattr(self, name):
            raise self.refusal(name, what.replace("{}", str(amount), 1))

    def refusal(self, name: str, problem: str) -> ResourceExhausted:
        return ResourceExhausted(f"{problem}, but the server's {flag_for(name)} is {getattr(self, name)}")
