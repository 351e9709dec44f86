"""The model directory on disk. Everything here blocks, and several servers may share one directory."""

import contextlib
import errno
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from offrun import Error, InvalidArgument, NotFound, PermissionDenied, ResourceExhausted, Unavailable
from offrun._programs.mpsgraph import PACKAGE_SUFFIX

TOML, PBTXT, PACKAGE = "model.toml", "config.pbtxt", "model.offrun"
# What marks a file as a program where it has no folder to itself.
PROGRAM_SUFFIXES = (
    ".offrun",
    ".onnx",
    ".mlir",
    ".mlirbc",
    ".stablehlo",
    ".hlo",
    ".pb",
    ".jax",
    ".so",
    ".tar",
    PACKAGE_SUFFIX,
)

_NUMBER = re.compile(r"[1-9][0-9]{0,17}")
_RETIRED = re.compile(r"\.retired-([0-9]+)")
_FIRST_RETIRED = ".retired-1"
_ABANDONED_SECONDS = 24 * 3600


class Stored(NamedTuple):
    """One version's files. `stamp` changes whenever they do: all of them at first, then those that its load read."""

    folder: Path
    files: tuple[str, ...]
    config: Path | None
    stamp: dict[Path, tuple[int, ...]]

    def watch(self, path: Path) -> Path:
        """Call it before reading the file, so that a change in the middle of the read is seen."""
        self.stamp.setdefault(path, _status(path))
        return path

    def stamped(self, before: Stored | None = None) -> Stored:
        paths = [*(self.folder / file for file in self.files), *filter(None, [self.config])]
        if before and (before.folder, before.files, before.config) == (self.folder, self.files, self.config):
            paths = list(before.stamp)
        return self._replace(stamp={path: _status(path) for path in paths})

    @property
    def published(self) -> bool:
        return PACKAGE in self.files and TOML in self.files

    @property
    def age(self) -> float:
        return time.time() - max((changed for *_, changed in self.stamp.values()), default=0) / 1e9


def is_name(name: str) -> bool:
    plain = name.isprintable() and re.fullmatch(r"[^./\\][^/\\]*", name) is not None and len(name.encode()) <= 200
    return plain and not name.endswith(PACKAGE_SUFFIX)  # Its folder would pass for a program, and a native one.


def check_name(name: str) -> str:
    if not is_name(name):
        raise InvalidArgument(
            f"{name[:220]!r} cannot be a model's name, which is 1 to 200 bytes of printable text "
            f"with no slash, backslash or leading dot, and does not end in {PACKAGE_SUFFIX}"
        )
    return name


class Directory:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        if self._root.exists() and not self._root.is_dir():
            raise InvalidArgument(f"{root} is a file, but MODELS must be the directory that holds the models")
        refuse_one_model(root)

    def names(self) -> set[str]:
        found = set()
        for entry in _entries(self._root):
            try:
                if _is_program(entry):
                    found.add(Path(entry.name).stem)
                elif entry.is_dir():
                    found.add(entry.name)
            except OSError:  # It must not hide the others. `versions` says what is wrong with it.
                found.add(entry.name)
        return set(filter(is_name, found))

    def versions(self, name: str, before: Mapping[int, Stored] = {}) -> dict[int, Stored]:
        """NAME/3/ is version 3. A program at NAME/FILE, or at NAME.SUFFIX, is version 1."""
        try:
            return {number: stored.stamped(before.get(number)) for number, stored in self._versions(name).items()}
        except OSError as error:
            raise Unavailable(f"the files of {name!r} cannot be read: {error.strerror}") from None

    def why_empty(self, name: str) -> str:
        """For a name that has no versions. It is empty if nothing there was meant to be one."""
        folder = self._root / name
        try:
            entries = _entries(folder)
            retired = any(folder.glob(".retired-*"))
            if stray := [entry.name for entry in entries if _is_program(entry)] or self._loose(name):
                return (
                    f"{stray[0]!r} is not served, since version 1 was unpublished; move it into a new numbered folder"
                )
            if not any(entry.is_dir() for entry in entries) and (retired or not _shared_config(folder)):
                return ""
        except OSError:  # `versions` says what is wrong.
            return ""
        return (
            f"the folder {name!r} holds {sorted(entry.name for entry in entries)[:10]}, but no version, "
            "which is a folder whose name is a number from 1 with no leading zero"
        )

    def without_paths(self, text: str) -> str:
        """For a caller, who has no need to know where the server keeps its files."""
        for root in sorted({str(self._root), os.path.realpath(self._root)}, key=len, reverse=True):
            text = text.replace(f"{root}/", "").replace(root, "the model directory")
        return text.encode(errors="replace").decode()  # A file's name need not be UTF-8.

    def _versions(self, name: str) -> dict[int, Stored]:
        folder = self._folder(name)
        entries = _entries(folder)
        shared = _shared_config(folder)
        found = {int(entry.name): describe(Path(entry), shared) for entry in entries if _is_version(entry)}
        # Only `publish` adds versions to a dropped-in program. Beside any other folder, such a file is a stray.
        if 1 not in found and all(each.published for each in found.values()) and not (folder / _FIRST_RETIRED).exists():
            if any(map(_is_program, entries)):
                found[1] = describe(folder, shared)
            elif loose := self._loose(name):
                found[1] = Stored(self._root, tuple(loose), None, {})
        return found

    def _loose(self, name: str) -> list[str]:
        return [name + end for end in PROGRAM_SUFFIXES if _is_program(self._root / (name + end))]

    @contextlib.contextmanager
    def staging(self, name: str) -> Iterator[Path]:
        """A hidden folder in which to write a version. Unless it is committed, it goes."""
        folder = self._own_folder(name)
        if _shared_config(folder) == folder / PBTXT:
            raise InvalidArgument(
                f"model {name!r} has a {PBTXT}, whose version_policy, shapes and batching a published version would "
                "not follow; copy the program into a numbered folder instead, or publish under another name"
            )
        staged = folder / f".staging-{secrets.token_hex(8)}"
        try:
            with writing():
                for each in (self._root, folder, staged):
                    each.mkdir(0o700, parents=True, exist_ok=True)
                self._clear_abandoned(folder)
            yield staged
        finally:
            shutil.rmtree(staged, ignore_errors=True)
            with contextlib.suppress(OSError):
                folder.rmdir()  # Only if this was to be the first version.

    def commit(self, name: str, staged: Path) -> int:
        """Make it the next version. The rename is the one step that others can see."""
        with writing():
            for path in [*staged.iterdir(), staged]:
                path.chmod(0o700 if path is staged else 0o600)
                _sync(path)
            while True:
                number = self._last_number(name) + 1
                try:
                    staged.rename(staged.parent / str(number))
                    break
                except OSError as error:  # Another server took the number.
                    if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                        raise
            _sync(staged.parent)
            _sync(self._root)
        return number

    def remove(self, name: str, number: int) -> None:
        """0 is every version."""
        folder, stored = self._own_folder(name), self.versions(name)
        numbers = [number] if number else sorted(stored)
        if not numbers or numbers[0] not in stored:
            raise NotFound(f"model {name!r} has no version {number}" if stored else f"there is no model {name!r}")
        if any(stored[each].folder != folder / str(each) for each in numbers):
            raise InvalidArgument(f"version 1 of {name!r} has no numbered folder; remove its files by hand")
        with writing():
            # A number is never used again, or a caller who asks for it would get another program.
            (folder / f".retired-{self._last_number(name)}").touch(0o600)
            if 1 in numbers or 1 not in stored:  # Or a stray program would take its place.
                (folder / _FIRST_RETIRED).touch(0o600)
            for each in numbers:
                hidden = folder / f".staging-{secrets.token_hex(8)}"
                (folder / str(each)).rename(hidden)
                hidden.unlink() if hidden.is_symlink() else shutil.rmtree(hidden)
            _sync(folder)

    def _folder(self, name: str) -> Path:
        folder = self._root / check_name(name)
        # A link within the directory is how Kubernetes mounts files.
        if folder.is_symlink() and not Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(self._root)):
            raise PermissionDenied(f"{name!r} is a symbolic link that leads out of the model directory")
        return folder

    def _own_folder(self, name: str) -> Path:
        """For a change, which through a link would be made to another model."""
        folder = self._folder(name)
        if folder.is_symlink():
            target = os.path.relpath(os.path.realpath(folder), os.path.realpath(self._root))
            raise InvalidArgument(
                f"{name!r} is a symbolic link to {target!r}, whose versions would change; "
                "name that model instead, or remove the link by hand"
            )
        return folder

    def _last_number(self, name: str) -> int:
        names = os.listdir(self._folder(name))
        taken = [int(each) for each in names if _NUMBER.fullmatch(each)]
        retired = [int(found[1]) for found in map(_RETIRED.fullmatch, names) if found]
        return max([0, *taken, *retired, *self.versions(name)])

    @staticmethod
    def _clear_abandoned(folder: Path) -> None:
        for staged in folder.glob(".staging-*"):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - staged.lstat().st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(staged, ignore_errors=True)


def describe(folder: Path, shared_config: Path | None = None) -> Stored:
    """A version's own model.toml takes the place of the model's settings."""
    files = tuple(sorted(entry.name for entry in _entries(folder) if not _is_version(entry)))
    config = folder / TOML if TOML in files else shared_config
    return Stored(folder, files, config, {})


def refuse_one_model(folder: Path) -> None:
    """Its versions would be served as models named 1 and 2, without its settings."""
    with contextlib.suppress(OSError):  # The scan says which folder it cannot read.
        if _is_one_model(folder):
            raise InvalidArgument(
                f"{folder} is one model's folder; give the directory that holds it, {folder.resolve().parent}"
            )


def _is_one_model(folder: Path) -> bool:
    """As opposed to a directory of models, any of which may have a number for its name."""
    numbered = [Path(entry) for entry in _entries(folder) if _is_version(entry)]
    others = [entry for entry in _entries(folder) if entry.is_dir() and not _is_version(entry)]
    if any(_is_version(entry) for each in [*numbered, *map(Path, others)] for entry in _entries(each)):
        return False
    return bool(_shared_config(folder) or (any(map(_entries, numbered)) and not others))


@contextlib.contextmanager
def writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind: type[Error] = PermissionDenied
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            kind = ResourceExhausted
        raise kind(f"cannot write to the server's model directory: {error.strerror}") from None


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """Any other error passes, so that a volume which fails for a moment is not taken for an empty one."""
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.name.startswith(".")]
    except FileNotFoundError, NotADirectoryError:
        return []


def _shared_config(folder: Path) -> Path | None:
    """A link that leads nowhere counts, so that the load fails and does not go on without its settings."""
    return next((folder / file for file in (TOML, PBTXT) if os.path.lexists(folder / file)), None)


def _is_version(entry: os.DirEntry[str]) -> bool:
    return _NUMBER.fullmatch(entry.name) is not None and entry.is_dir()


def _is_program(path: os.DirEntry[str] | Path) -> bool:
    """Apple's packages are folders. Any other folder is a model's, whatever its name ends in."""
    if path.name.endswith(PACKAGE_SUFFIX):
        return path.is_dir()
    return path.name.endswith(PROGRAM_SUFFIXES) and path.is_file()


def _status(path: Path) -> tuple[int, ...]:
    """A copy can keep a file's size and set its mtime back, but not its ctime."""
    try:
        status = path.stat()
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            return (0,)
        raise
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
