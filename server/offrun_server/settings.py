"""How a server is set up. `offrun serve` fills this in from its options."""

import dataclasses
from pathlib import Path

from offrun._limits import Limits

from .runtimes import RuntimeSettings


@dataclasses.dataclass(frozen=True)
class Settings:
    host: str
    port: int
    http_port: int
    http_stall_seconds: float
    token_file: Path | None
    tokens: str | None = dataclasses.field(repr=False)  # Lines as in the file, from the environment.
    no_auth: bool
    tls_cert: Path | None
    tls_key: Path | None
    tls_client_ca: Path | None
    limits: Limits
    models: Path
    unready_seconds: float
    drain_seconds: float
    # For offrun.local(): open no port, and serve only the process that reads the standard output.
    private: bool
    runtimes: RuntimeSettings
    metrics_port: int | None = None
    otlp_endpoint: str | None = None

    @property
    def url_host(self) -> str:
        return f"[{self.host.strip('[]')}]" if ":" in self.host else self.host
