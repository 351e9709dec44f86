"""A `.mpsgraphpackage` is a folder. As a program it is `PACKAGE_MARK`, and then each file under its relative path."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from .._dtypes import Array
from .._errors import InvalidArgument
from .._files import read_file
from .source import Source

PACKAGE_FORMAT = "mpsgraphpackage"
PACKAGE_SUFFIX = f".{PACKAGE_FORMAT}"
PACKAGE_MARK = b"\0mpsgraphpackage"
_MANIFEST = "manifest.plist"


def is_mpsgraph_package(path: Path) -> bool:
    """By its name, so this also serves for a path that is about to be written."""
    return path.suffix.lower() == PACKAGE_SUFFIX


def source_of_mpsgraph_package(path: Path) -> Source:
    source = Source.of_bytes(PACKAGE_MARK, PACKAGE_SUFFIX)
    source.files.update(read_folder(path))
    return source


def read_folder(path: Path) -> dict[str, Array]:
    _require_package(path)
    files = {}
    for file in sorted(path.rglob("*")):
        if file.is_symlink() or not (file.is_dir() or file.is_file()):
            raise InvalidArgument(f"{file} is a link or a special file, but a package may hold only plain files")
        if file.is_file():
            files[file.relative_to(path).as_posix()] = np.frombuffer(read_file(file), np.uint8)
    return files


def write_folder(path: Path, files: Mapping[str, Array]) -> None:
    """It takes the place of a package at `path` only once it is whole."""
    for name in files:
        if "\0" in name or {"", ".", ".."}.intersection(name.split("/")):
            raise InvalidArgument(f"a package's file is named {name!r}, but must have a plain relative path")
    path = Path(os.path.realpath(path))
    scratch = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            _require_package(path)  # Or saving would delete a folder of other things.
        scratch.mkdir()
        (scratch / "new").mkdir()
        for name, data in files.items():
            (scratch / "new" / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / "new" / name).write_bytes(np.ascontiguousarray(data).data)
        with contextlib.suppress(FileNotFoundError):
            path.rename(scratch / "old")
        try:
            (scratch / "new").rename(path)
        except BaseException:
            with contextlib.suppress(FileNotFoundError):
                (scratch / "old").rename(path)
            raise
    except OSError as error:
        raise InvalidArgument(f"cannot write {path}: {error.strerror}") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _require_package(path: Path) -> None:
    if not os.path.isfile(path / _MANIFEST):
        raise InvalidArgument(f"{path} is not a {PACKAGE_SUFFIX}, which is a folder with a {_MANIFEST} in it")
