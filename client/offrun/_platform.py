"""Every call that only Linux has, with the portable way beside it."""

import contextlib
import ctypes
import fcntl
import itertools
import math
import os
import platform
import resource
import secrets
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

LINUX = sys.platform == "linux"

# Conda's Python is built against so old a libc that it has neither these nor `os.memfd_create`.
_libc = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_GET_SEALS = 1033, 1034
_F_SEAL_SEAL, _F_SEAL_SHRINK, _F_SEAL_GROW = 1, 2, 4


def create_memfd(label: str) -> int:
    if (descriptor := int(_libc.memfd_create(label.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING))) < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return descriptor


def create_shared_memory(size: int) -> int:
    """Return the descriptor of `size` zero bytes that have no name, so that a crash leaves nothing behind."""
    if LINUX:
        descriptor = create_memfd("offrun")
        os.ftruncate(descriptor, size)
        fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW | _F_SEAL_SEAL)
        return descriptor
    with tempfile.TemporaryFile() as file:
        file.truncate(size)
        return os.dup(file.fileno())


def cannot_shrink(descriptor: int) -> bool:
    """Without seals a peer could shrink a region under us, and the next read of it would kill the process."""
    try:
        return LINUX and bool(fcntl.fcntl(descriptor, _F_GET_SEALS) & _F_SEAL_SHRINK)
    except OSError:
        return False


@contextlib.contextmanager
def unix_socket_address() -> Iterator[bytes]:
    """An unused address. On Linux it is abstract, so that even a killed server leaves no file."""
    if LINUX:
        yield b"\0offrun-" + secrets.token_hex(16).encode()
    else:
        with tempfile.TemporaryDirectory(prefix="offrun-") as folder:
            yield os.fsencode(folder) + b"/socket"


_libraries = itertools.count(1)


@contextlib.contextmanager
def library_file(label: str) -> Iterator[tuple[IO[bytes], str]]:
    """A file to write a shared library to, and its path. The loader reuses what it loaded from a path, so each is new.

    On Linux the file has no name, so even a crash in the loader leaves nothing behind.
    """
    if not LINUX:
        with tempfile.NamedTemporaryFile(prefix=label) as named:
            yield named, named.name
        return
    with open(create_memfd(label), "wb") as file:
        count_in_binary = f"{next(_libraries):b}".replace("1", "./").replace("0", "/")
        yield file, f"/proc/self/fd/{count_in_binary}{file.fileno()}"


def die_with_parent() -> None:
    """Elsewhere a worker exits when its control socket closes, which needs the GIL."""
    if LINUX:
        set_parent_death_signal = 1
        _libc.prctl(set_parent_death_signal, signal.SIGKILL)


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may use, within its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if LINUX else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # No such cgroup version, or a quota of "max".
            quota, period = map(int, " ".join((cgroups / name).read_text() for name in files).split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores


def usable_memory(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The machine's memory in bytes, or the lowest limit on a container or service that this process is in."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, path = line.split(":", 2)
        name, group = "memory.limit_in_bytes" if controller else "memory.max", Path(path.lstrip("/"))
        for folder in (group, *group.parents) if controller in ("", "memory") else ():
            with contextlib.suppress(OSError, ValueError):  # No such cgroup version, or a limit of "max".
                sizes.append(int((cgroups / controller / folder / name).read_text()))
    return min(sizes)


def private_memory(pid: int) -> tuple[int, int]:
    """The bytes of its own that a process has resident, and mapped. Elsewhere they count as none."""
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:
            _, resident, shared, _, _, mapped, _ = map(int, file.read(256).split())
    except OSError:
        return 0, 0
    return (resident - shared) * resource.getpagesize(), mapped * resource.getpagesize()


def limit_private_memory(pid: int, mapped: int) -> None:
    """Past this many mapped bytes, the process's allocations fail."""
    if LINUX:
        with contextlib.suppress(OSError, ValueError):  # It has just died, or has a lower limit from the operator.
            resource.prlimit(pid, resource.RLIMIT_DATA, (mapped, resource.getrlimit(resource.RLIMIT_DATA)[1]))


def die_first_when_memory_runs_out() -> None:
    """If other programs fill the machine, the kernel kills this process before the front process or those."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def cpu_features() -> str:
    """What compiled code may depend on."""
    if not LINUX:
        return platform.platform()
    first_core = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    return "\n".join(line for line in first_core.splitlines() if line.startswith(("flags", "Features", "model")))


# Fresh memory comes in huge pages, so it takes far fewer faults to fill. An aligned block leaves scraps at its ends,
# and while glibc caches those, the next block of that size does not fit where the last one was.
WORKER_ENVIRONMENT = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=1:glibc.malloc.mxfast=0"}


def _glibc() -> ctypes.CDLL | None:
    return _libc if LINUX and "CS_GNU_LIBC_VERSION" in os.confstr_names else None


def keep_freed_memory() -> None:
    """For the server's own processes, never the user's. Writing to fresh pages is nine times slower than to used."""
    if libc := _glibc():
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        # Larger blocks are not kept: glibc often cannot reuse an aligned one, and would come to hold four.
        for setting, value in ((trim_threshold, 1 << 30), (mmap_threshold, 31 << 20), (arena_max, 1)):
            libc.mallopt(setting, value)


def return_freed_memory() -> None:
    if libc := _glibc():
        libc.malloc_trim(0)
