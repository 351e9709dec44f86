"""How a server is set up. `offrun serve` fills this in from its options."""

import dataclasses
from pathlib import Path

from offrun._limits import Limits

from .runtimes import RuntimeSettings


@dataclasses.dataclass(frozen=True)
class Settings:
    host: str
    port: int
    token_file: Path | None
    no_auth: bool
    tls_cert: Path | None
    tls_key: Path | None
    limits: Limits
    models: Path
    drain_seconds: float
    # For offrun.local(): open no port, and serve only the process that reads the standard output.
    private: bool
    runtimes: RuntimeSettings
