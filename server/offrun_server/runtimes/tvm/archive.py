"""Links the object files in a `.tar` from TVM's `export_library` into a shared library."""

import gzip
import io
import shutil
import subprocess
import tarfile
import tempfile
import zlib
from pathlib import Path, PurePosixPath

from offrun import CompileError, ResourceExhausted, Unsupported
from offrun._programs.tvm import is_gzip

from .elf import OBJECT_FILE, Elf
from .memory import PHYSICAL_BYTES

_LINK_SECONDS = 600
_END = bytes(tarfile.BLOCKSIZE)
# These hold times, owners and long names, none of which is used.
_EXTENSIONS = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME)


def link(archive: bytes) -> bytes:
    objects = read_objects(archive)
    compiler = next(filter(None, map(shutil.which, ("c++", "cc", "gcc", "clang"))), None)
    if compiler is None:
        raise Unsupported("linking an archive needs a C compiler, and the server has none; install gcc, or send a .so")
    with tempfile.TemporaryDirectory(prefix="offrun-") as folder:
        # The members' own names are never used, so none can be taken for a path or an option.
        names = [f"{number}.o" for number in range(len(objects))]
        for name, data in zip(names, objects, strict=True):
            Path(folder, name).write_bytes(data)
        # A private copy of libgcc's float16 rounding could not be replaced at load.
        command = [compiler, "-shared", "-shared-libgcc", "-o", "linked.so", *names, "-lm"]
        try:
            subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=_LINK_SECONDS)
        except subprocess.CalledProcessError as error:
            raise CompileError(f"it could not be linked: {error.stderr.decode(errors='replace')[:2000]}") from None
        except subprocess.TimeoutExpired:
            raise CompileError(f"it was not linked within {_LINK_SECONDS} s; send a .so") from None
        return Path(folder, "linked.so").read_bytes()


def read_objects(archive: bytes) -> list[bytes]:
    """A fault is a `ValueError`."""
    objects, room = [], PHYSICAL_BYTES
    stream = gzip.GzipFile(fileobj=io.BytesIO(archive)) if is_gzip(archive) else io.BytesIO(archive)
    # Deflate shrinks nothing by more than this.
    longest = len(archive) * (1032 if is_gzip(archive) else 1)
    try:
        with stream:
            extended = False
            # Not TarFile, which takes a damaged header for the end, and can spend hours on an extended one.
            while (header := stream.read(tarfile.BLOCKSIZE)) != _END:
                member = tarfile.TarInfo.frombuf(header, "utf-8", "replace")
                _check(member, longest, extended)
                if (room := room - member.size) < 0:
                    raise ResourceExhausted(f"it unpacks to more than the server's {PHYSICAL_BYTES} bytes of memory")
                contents = stream.read(member.size)
                stream.read(-member.size % tarfile.BLOCKSIZE)
                if member.isfile():
                    objects.append(_checked_object(member.name, contents))
                extended = member.type in _EXTENSIONS
            while stream.read(1 << 20):  # The checksum is at the very end.
                pass
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise ValueError(f"the archive is truncated or damaged: {error}") from None
    if not objects:
        raise ValueError("the archive holds no object file")
    return objects


def _check(member: tarfile.TarInfo, longest: int, extended: bool) -> None:
    """The name of an `extended` member may have been cut short."""
    path = PurePosixPath(member.name)
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(f"member {member.name!r} has a path that leaves the archive")
    if member.type not in (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.DIRTYPE, *_EXTENSIONS):
        raise ValueError(f"member {member.name!r} is a link or a special file")
    if not 0 <= member.size <= longest:
        raise ValueError(f"member {member.name!r} declares {member.size} bytes, which the archive cannot hold")
    if member.isfile() and path.suffix != ".o" and not (extended and len(member.name.encode()) >= tarfile.LENGTH_NAME):
        raise Unsupported(f"member {member.name!r} is not an object file; export the library as a .so")


def _checked_object(name: str, data: bytes) -> bytes:
    """The linker would run anything else as a script."""
    try:
        Elf(data, OBJECT_FILE)
    except ValueError as error:
        raise ValueError(f"member {name!r}: {error}") from None
    return data
