"""How a server is set up. `offrun serve` fills all of it in. The defaults are for a server with no ports of its own."""

import dataclasses
from pathlib import Path

from offrun._limits import Limits

from .runtimes import RuntimeSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    host: str
    port: int = 0
    http_port: int = 0
    http_stall_seconds: float = 120
    token_file: Path | None
    tokens: str | None = dataclasses.field(default=None, repr=False)  # Lines as in the file, from the environment.
    no_auth: bool
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    limits: Limits
    models: Path
    unready_seconds: float = 0
    drain_seconds: float = 0
    # For offrun.local(): open no port, and serve only the process that reads the standard output.
    private: bool = False
    runtimes: RuntimeSettings
    metrics_port: int | None = None
    otlp_endpoint: str | None = None

    @property
    def url_host(self) -> str:
        return f"[{self.host.strip('[]')}]" if ":" in self.host else self.host
