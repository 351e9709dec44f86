"""Turns a client's executable into a stored version. It is loaded first, so that only one that works is stored."""

import asyncio
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import anyio.to_thread
import tomli_w

from offrun._programs.package import pack_into
from offrun._programs.source import Source
from offrun._wire.messages import memory_of
from offrun.v1 import execution_pb2 as pb

from ..engine.engine import Engine
from ..engine.exchange import Exchange
from ..engine.executables import Executable
from .config import Config, Options, checked_options
from .directory import PACKAGE, TOML, Directory, check_name, describe, writing
from .model import Model
from .version import Version

_CHECK_WANTED_SECONDS = 0.25


def publish(
    exchange: Exchange, directory: Directory, engine: Engine, find_model: Callable[[str], Model]
) -> Coroutine[Any, Any, None]:
    request = exchange.request.publish
    name = check_name(request.name)
    executable = exchange.lease.get(request.executable, Executable, "executable")
    options = _options(request, executable.runtime)

    async def rest() -> None:
        with directory.staging(name) as staged:
            await anyio.to_thread.run_sync(_write, staged, executable, options)
            version = await _while_wanted(exchange, Version.load(engine, name, describe(staged), Config(options)))
            model = find_model(name)
            async with model.lock:
                try:
                    exchange.check_wanted()
                    number = await anyio.to_thread.run_sync(directory.commit, name, staged)
                except BaseException:
                    version.retire()
                    raise
                model.adopt(version, number, describe(staged.with_name(str(number))).stamped())
                model.enabled = True
        await model.sync()
        exchange.answer(pb.Response(model=version.describe()))

    return rest()


async def _while_wanted(exchange: Exchange, load: Coroutine[Any, Any, Version]) -> Version:
    """The load runs under a lease of its own, so nothing else would end an endless compile or warm-up."""
    loading = asyncio.create_task(load)
    try:
        while not (await asyncio.wait([loading], timeout=_CHECK_WANTED_SECONDS))[0]:
            exchange.check_wanted()
        return loading.result()
    finally:
        loading.cancel()


def _options(request: pb.PublishRequest, runtime: str) -> Options:
    given: dict[str, Any] = {field.name: value for field, value in request.ListFields()}
    del given["name"]
    given.pop("executable", None)
    if request.buckets:
        given["buckets"] = {axis: list(shape.sizes) for axis, shape in sorted(request.buckets.items())}
    if request.pad:
        given["pad"] = {key: int(value) if value.is_integer() and abs(value) <= 2**53 else value
                        for key, value in sorted(request.pad.items())}  # fmt: skip
    return checked_options({**given, "runtime": runtime}, "publish")


def _write(folder: Path, executable: Executable, options: Options) -> None:
    source = Source.from_request(executable.request, memory_of(executable.source))
    with writing(), (folder / PACKAGE).open("xb") as file:
        pack_into(file, source, executable.inputs.required, executable.outputs.specs)
        (folder / TOML).write_text(tomli_w.dumps(options.model_dump(exclude_unset=True)), encoding="utf-8")
