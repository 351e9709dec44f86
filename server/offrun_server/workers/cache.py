"""Compiled code on disk. An entry is native code, so only the server writes one, and checks it before use."""

import contextlib
import hashlib
import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from offrun import Error, __version__
from offrun._dtypes import Array
from offrun._files import replacing

_SUFFIX = ".compiled"
_ABANDONED_SECONDS = 3600


class Entry(NamedTuple):
    description: bytes
    artifact: Array


class CompileCache:
    """A file is a SHA-256 of the rest, the description's length in 8 bytes, the description and the artifact.

    Several processes may share the folder. Past `max_bytes`, the entries used longest ago go.
    """

    def __init__(self, folder: str, max_bytes: int, scope: str) -> None:
        self._folder, self._max_bytes = Path(folder), max_bytes
        self._scope = f"{__version__} {os.environ.get('XLA_FLAGS')} {scope}"

    def get(self, key: str) -> Entry | None:
        path = self._path(key)
        try:
            with path.open("rb") as file:
                # Whoever else could write the file could run code as the server.
                if os.fstat(file.fileno()).st_uid != os.geteuid():
                    return None
                data = memoryview(file.read())
        except OSError:
            return None
        if _digest(path, [data[32:]]) != data[:32]:
            logging.warning("the cache entry %s is damaged, and will be compiled again", path.name)
            return None
        with contextlib.suppress(OSError):
            path.touch()
        end = 40 + int.from_bytes(data[32:40], "little")
        return Entry(bytes(data[40:end]), np.frombuffer(data[end:], np.uint8))

    def put(self, key: str, description: bytes, artifact: Sequence[memoryview]) -> None:
        """A full or read-only disk costs only the next compile."""
        path = self._path(key)
        parts: list[bytes | memoryview] = [len(description).to_bytes(8, "little"), description, *artifact]
        size = 32 + sum(map(len, parts))
        if size > self._max_bytes:
            return
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._shrink_to(self._max_bytes - size)
            with replacing(path) as file:
                os.fchmod(file.fileno(), 0o600)
                file.writelines([_digest(path, parts), *parts])
        except (OSError, Error) as error:
            logging.warning("cannot write to the compile cache: %s", error)

    def _path(self, key: str) -> Path:
        return self._folder / (hashlib.sha256(f"{self._scope} {key}".encode()).hexdigest() + _SUFFIX)

    def _shrink_to(self, room: int) -> None:
        entries = []
        for file in os.scandir(self._folder):
            with contextlib.suppress(FileNotFoundError):  # Another process got there first.
                status = file.stat()
                if file.name.endswith(_SUFFIX):
                    entries.append((status.st_mtime_ns, status.st_size, Path(file.path)))
                elif file.name.endswith(".partial") and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                    os.unlink(file.path)
        for _, size, path in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                path.unlink(missing_ok=True)


def _digest(path: Path, parts: Sequence[bytes | memoryview]) -> bytes:
    """The name is included, so that an entry under another's name is not taken for it."""
    digest = hashlib.sha256(path.name.encode())
    for part in parts:
        digest.update(part)
    return digest.digest()
