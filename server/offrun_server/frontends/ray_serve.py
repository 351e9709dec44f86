"""A model directory as one Ray Serve application. Each replica is a whole engine behind the REST frontend."""

import asyncio
import dataclasses
from pathlib import Path
from typing import Any

import platformdirs
import pydantic
from starlette.types import ASGIApp

from offrun import InvalidArgument, Unsupported
from offrun._limits import Limits

from ..engine.engine import Engine
from ..models.models import Models
from ..runtimes import RuntimeSettings
from ..settings import Settings
from ..workers.pacing import Pacer
from .access import load_access
from .open_inference.rest import create_app

try:
    from ray import serve
except ImportError as error:
    raise Unsupported("the Ray Serve adapter needs the `ray` extra: install 'offrun[ray]'") from error

# Ray's own limit of 5 would cap every batch at that.
_MAX_ONGOING_REQUESTS = 256


class Arguments(pydantic.BaseModel, extra="forbid"):
    """The application's `args`, which mean what `offrun serve`'s options do. Every node needs the same paths."""

    models: Path
    token_file: Path | None = None
    no_auth: bool = False
    cache_dir: Path | None = None
    cache_bytes: pydantic.NonNegativeInt = 4 << 30
    limits: dict[str, pydantic.PositiveInt] = {}  # Only those given, as some defaults depend on the replica's node.

    def settings(self) -> Settings:
        cache = self.cache_dir or platformdirs.user_cache_path("offrun")
        runtimes = RuntimeSettings(cache_dir=str(cache) if self.cache_bytes else None, cache_bytes=self.cache_bytes)
        return Settings(
            host="0.0.0.0",  # Ray owns the port, so a replica must assume that others can reach it.
            token_file=self.token_file,
            no_auth=self.no_auth,
            limits=Limits(**self.limits),
            models=self.models,
            runtimes=runtimes,
        )


class Replica:
    async def __init__(self, arguments: Arguments) -> None:  # type: ignore[misc]  # Ray awaits it, on the app's loop.
        settings = arguments.settings()
        if not settings.models.is_dir():  # It would be taken for an empty one, and answer every call with NotFound.
            raise InvalidArgument(f"there is no directory {settings.models} on this node")
        access = load_access(settings)
        self._engine = Engine(settings.runtimes, settings.limits, Pacer(asyncio.get_running_loop()))
        self._models = Models(self._engine, settings)
        self._app = create_app(self._engine, self._models, access)
        # Ray sends a replica no call until this returns.
        changed = asyncio.Event()
        self._models.ready_listeners.append(changed.set)
        while not self._models.ready:
            await changed.wait()
            changed.clear()

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return self._app

    def __del__(self) -> None:
        """Ray calls it once the replica's calls have finished."""
        if hasattr(self, "_models"):
            self._models.close()
            self._engine.close()


def application(arguments: Arguments) -> Any:
    """The builder for `serve run`, or for a config's `import_path`. Its one deployment is named "offrun"."""
    if arguments.token_file is None and not arguments.no_auth:
        raise InvalidArgument("give token_file=FILE, or no_auth=true to let anyone who can reach Ray's proxy call")
    if unknown := arguments.limits.keys() - {field.name for field in dataclasses.fields(Limits)}:
        raise InvalidArgument(f"there is no limit {min(unknown)!r}; they are `offrun serve`'s, as in max_queued_calls")
    # A replica has another working directory.
    paths = {name: value.absolute() for name, value in arguments if isinstance(value, Path)}
    deployment = serve.deployment(serve.ingress()(Replica), name="offrun", max_ongoing_requests=_MAX_ONGOING_REQUESTS)
    return deployment.bind(arguments.model_copy(update=paths))
