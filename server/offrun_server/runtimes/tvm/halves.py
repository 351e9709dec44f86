"""Rounds float64 to float16 for kernels, which import that from the runtime."""

import functools
import mmap
import platform
import struct

import numpy as np

from offrun import _platform

from . import native
from .elf import Elf

_NAME = "__truncdfhf2"


def addresses_for(elf: Elf) -> dict[str, int]:
    if _NAME not in elf.symbols or platform.machine() != "x86_64":
        return {}
    return {_NAME: np.frombuffer(_adapter(), np.uint8).ctypes.data}


@functools.cache
def _adapter() -> mmap.mmap:
    """Code from before LLVM 15 reads the result from eax, and later code from xmm0. A library does not say which it is.

    TVM's function fills only the first and libgcc's only the second, so this calls TVM's and fills both.
    """
    code = (
        b"\x50"  # push rax, which aligns the stack
        + struct.pack("<2sQ", b"\x48\xb8", native.address_of(native.runtime[_NAME]))  # mov rax, function
        + b"\xff\xd0"  # call rax
        + b"\x59"  # pop rcx
        + b"\x66\x0f\x6e\xc0"  # movd xmm0, eax
        + b"\xc3"  # ret
    )
    with _platform.library_file("offrun-halves") as (file, _):
        file.write(code)
        file.flush()
        return mmap.mmap(file.fileno(), len(code), mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC, trackfd=False)
