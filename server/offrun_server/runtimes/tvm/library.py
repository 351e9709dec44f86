"""Loads a library from its bytes, once it is known to need nothing that this server lacks."""

import _ctypes
import ctypes
import os
import re
import weakref
from typing import Any

import tvm_ffi

from offrun import Unsupported, _platform

from . import callbacks, halves, native
from .elf import Elf

FFI_PREFIX = "__tvm_ffi_"

_CONTRIB_NAME = re.compile(rb"tvm\.contrib\.[\w.]{1,200}(?=\0)")


class Library:
    """A private copy, with globals of its own, that is unloaded when dropped.

    It is `legacy` if its kernels use the calling convention of TVM 0.8 to 0.19. Otherwise `module` is TVM's view of it.
    """

    def __init__(self, data: bytes, elf: Elf) -> None:
        self.functions = frozenset(filter(elf.defines_function, elf.symbols))
        self.legacy = not any(name.startswith(FFI_PREFIX) for name in elf.symbols)
        self.module: Any = None
        self._refuse_missing_functions(elf)
        with _platform.library_file("offrun-tvm") as (file, path):
            file.write(data)
            # TVM's C target imports the callbacks by name.
            for offset, edit in elf.bindings(callbacks.ADDRESSES | halves.addresses_for(elf)):
                file.seek(offset)
                file.write(edit)
            file.flush()
            self._open(path)
        for name, address in callbacks.ADDRESSES.items():  # Its LLVM target calls them through pointers.
            if self.legacy and elf.defines(f"__{name}"):
                ctypes.c_void_p.from_address(native.address_of(self.symbol(f"__{name}"))).value = address

    def symbol(self, name: str) -> Any:
        """It must not outlive this library."""
        try:
            return self._opened[name]
        except AttributeError:
            raise ValueError(f"it lists {name!r}, but the loader cannot find that") from None

    def _open(self, path: str) -> None:
        try:
            self._opened = ctypes.CDLL(path, os.RTLD_NOW | os.RTLD_LOCAL)
        except OSError as error:
            reason = str(error).removeprefix(f"{path}: ")
            if re.search(r"undefined symbol|cannot open shared object|version .* not found", reason):
                raise Unsupported(f"it needs what this server lacks: {reason.replace(path, 'it')}") from None
            raise ValueError(reason) from None
        weakref.finalize(self, _ctypes.dlclose, self._opened._handle).atexit = False
        if not self.legacy:
            try:
                self.module = tvm_ffi.get_global_func("ffi.Module.load_from_file.so")(path, "so")
            except (RuntimeError, MemoryError) as error:
                raise ValueError(f"TVM cannot load it: {error}") from None

    def _refuse_missing_functions(self, elf: Elf) -> None:
        """Kernels look a function up only when they first call it, so the names must be found in the file."""
        if not any(name.endswith(("GetFuncFromEnv", "LookupFromImports")) for name in elf.symbols):
            return
        private = elf.private_symbols()
        called = {name.removeprefix(".tvm_func.") for name in private if name.startswith(".tvm_func.")}
        if not called:  # It is stripped, or from the C target, which keeps each handle in NAME_packed.
            called = {name.decode() for data in elf.constants() for name in _CONTRIB_NAME.findall(data)}
            known = {f"{name.replace('.', '_')}_packed" for name in called}
            called.update(name.removesuffix("_packed") for name in set(private) - known if name.endswith("_packed"))
        if missing := sorted(name for name in called if not self._can_call(name)):
            raise Unsupported(
                f"it calls {', '.join(map(repr, missing))}, which this server lacks; "
                "build it without external libraries (-libs in the target)"
            )

    def _can_call(self, name: str) -> bool:
        if self.legacy:
            return name in callbacks.SERVED
        return FFI_PREFIX + name in self.functions or native.find_function(name) is not None
