"""A server's limits. Each is an option of `offrun serve`, and is listed by `Client.info`."""

import dataclasses
from typing import Any

from . import _platform
from ._errors import ResourceExhausted

_MEMORY = _platform.usable_memory()


def _limit(default: int, help: str) -> Any:
    return dataclasses.field(default=default, metadata={"help": help})


def flag_for(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclasses.dataclass(frozen=True)
class Limits:
    max_request_bytes: int = _limit(16 << 30, "The largest request or tensor.")
    max_rank: int = _limit(64, "The most axes that a tensor may have; 64 at most.")
    max_program_bytes: int = _limit(4 << 30, "The largest program, without its separate weights.")
    max_program_nesting: int = _limit(500, "How deep a StableHLO program's regions and brackets may nest.")
    max_memory_bytes: int = _limit(_MEMORY * 4 // 5, "Host memory for all of the server's processes.")
    max_lease_bytes: int = _limit(1 << 40, "One client's buffers, inputs, outputs and weights, on all devices.")
    max_handles: int = _limit(1 << 20, "One client's executables, buffers and other handles.")
    max_leases: int = _limit(16384, "Clients at one time.")
    max_lease_calls: int = _limit(65536, "Calls that one client may have waiting or running.")
    max_lease_call_bytes: int = _limit(_MEMORY * 2 // 5, "What those calls may carry before the next is refused.")
    max_compile_seconds: int = _limit(3600, "The longest compile.")
    max_compile_bytes: int = _limit(_MEMORY * 3 // 5, "Memory for one compile.")
    max_run_seconds: int = _limit(86400, "The longest run.")
    max_abandoned_seconds: int = _limit(60, "How long a client's own data keeps a run that it abandoned alive.")
    max_crashes: int = _limit(3, "Crashes in five minutes after which a program is refused.")
    max_queued_calls: int = _limit(4096, "Calls that may wait for one published model.")
    max_http_body_bytes: int = _limit(1 << 30, "The largest HTTP body, as sent or once decompressed.")

    def check(self, name: str, amount: int, what: str) -> None:
        """`what` has a place for the amount: "the request is {} bytes"."""
        if amount > getattr(self, name):
            raise self.refusal(name, what.replace("{}", str(amount), 1))

    def refusal(self, name: str, problem: str) -> ResourceExhausted:
        return ResourceExhausted(f"{problem}, but the server's {flag_for(name)} is {getattr(self, name)}")
