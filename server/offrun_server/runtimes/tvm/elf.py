"""Reads a library's symbols without loading it. The system's loader trusts a file, and dies on a truncated one."""

import functools
import platform
import struct
from collections.abc import Mapping
from typing import NamedTuple

from offrun import Unsupported

OBJECT_FILE, SHARED_LIBRARY = 1, 3

_HEADER = struct.Struct("<4sBB10xHH12xQQ6xHHHH2x")
_SEGMENT = struct.Struct("<8xQ16xQ16x")
_SECTION = struct.Struct("<4xIQQQQI20x")
_SYMBOL = struct.Struct("<IBBHQQ")
_PROGBITS, _SYMTAB, _NOBITS, _DYNSYM = 1, 2, 8, 11
_ALLOCATED, _WRITABLE_OR_CODE = 2, 5
_FUNCTION, _HIDDEN, _ABSOLUTE = 2, 2, 0xFFF1
_NAME_SHARING = 16  # A name may be the tail of another, so a small table can spell out a huge amount.
_MACHINES = {3: "i386", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv64"}


class _Section(NamedTuple):
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class Symbol(NamedTuple):
    """`entry` is where in the file it is described. `section` is 0 if another library must define it."""

    entry: int
    info: int
    section: int
    address: int
    size: int


class Elf:
    """A 64-bit little-endian ELF file for this machine. A fault is a `ValueError`."""

    def __init__(self, data: bytes, kind: int = SHARED_LIBRARY) -> None:
        self._data = data
        header = _HEADER.unpack(self._slice(0, _HEADER.size, "the header"))
        magic, width, order, found_kind, machine, segments_at, sections_at, *tables = header
        segment_size, segments, section_size, sections = tables
        if magic != b"\x7fELF":
            raise ValueError(f"it starts with {magic!r}, so it is not an ELF file")
        target = _MACHINES.get(machine, f"ELF machine {machine}")
        if (target, width, order) != (platform.machine(), 2, 1):
            raise Unsupported(f"it was built for {target}, but this server is {platform.machine()}; build it for that")
        if found_kind != kind:
            raise ValueError(f"it is not {'a shared library' if kind == SHARED_LIBRARY else 'an object file'}")
        if section_size != _SECTION.size or (segments and segment_size != _SEGMENT.size):
            raise ValueError("its header gives the wrong size for a section or a segment")
        for offset, size in _SEGMENT.iter_unpack(self._slice(segments_at, segments * segment_size, "the segments")):
            self._slice(offset, size, "a segment")
        table = self._slice(sections_at, sections * section_size, "the table of sections")
        self._sections = [_Section(*fields) for fields in _SECTION.iter_unpack(table)]
        if sum(len(self._contents(section)) for section in self._sections) > len(data):
            raise ValueError("its sections overlap")

    @functools.cached_property
    def symbols(self) -> dict[str, Symbol]:
        """Those that it exports or imports."""
        return self._read_symbols(_DYNSYM)

    def private_symbols(self) -> list[str]:
        """A stripped library has none."""
        return [name for name in self._read_symbols(_SYMTAB) if name not in self.symbols]

    def defines(self, name: str) -> bool:
        return name in self.symbols and self.symbols[name].section != 0

    def defines_function(self, name: str) -> bool:
        return self.defines(name) and self.symbols[name].info & 0xF == _FUNCTION

    def contents(self, name: str) -> memoryview:
        symbol = self.symbols[name]
        section = self._section(symbol.section)
        start, contents = symbol.address - section.address, self._contents(section)
        if not 0 <= start <= len(contents) - symbol.size:
            raise ValueError(f"the {symbol.size} bytes of {name} lie outside their section")
        return contents[start : start + symbol.size]

    def constants(self) -> list[memoryview]:
        """The sections of read-only data."""
        return [
            self._contents(section)
            for section in self._sections
            if section.type == _PROGBITS and section.flags & (_ALLOCATED | _WRITABLE_OR_CODE) == _ALLOCATED
        ]

    def bindings(self, addresses: Mapping[str, int]) -> list[tuple[int, bytes]]:
        """Edits to the file, as offsets and bytes, after which the functions that it imports have these addresses.

        A callback made at run time is in no library where the loader could find it. But the loader does not search
        for a hidden symbol, and takes an absolute one's address as written.
        """
        edits = []
        for name, address in addresses.items():
            if (symbol := self.symbols.get(name)) and not symbol.section:
                edits.append((symbol.entry + 4, _SYMBOL.pack(0, symbol.info, _HIDDEN, _ABSOLUTE, address, 0)[4:]))
        return edits

    def _read_symbols(self, table_type: int) -> dict[str, Symbol]:
        table = next((section for section in self._sections if section.type == table_type), None)
        if table is None:
            return {}
        if table.size % _SYMBOL.size:
            raise ValueError(f"its table of symbols has the odd size {table.size}")
        names = self._section(table.link)
        symbols, room = {}, _NAME_SHARING * len(self._data)
        for number, (name_at, info, _, *place) in enumerate(_SYMBOL.iter_unpack(self._contents(table))):
            start = names.offset + name_at
            if names.type == _NOBITS or (end := self._data.find(0, start, names.offset + names.size)) < 0:
                raise ValueError(f"the name of symbol {number} lies outside the table of names")
            if (room := room - (end - start)) < 0:
                raise ValueError(f"its symbols' names add up to more than {_NAME_SHARING} times its size")
            name = self._data[start:end].decode(errors="replace")
            symbols[name] = Symbol(table.offset + number * _SYMBOL.size, info, *place)
        return symbols

    def _section(self, number: int) -> _Section:
        if number >= len(self._sections):
            raise ValueError(f"it refers to section {number}, but has {len(self._sections)}")
        return self._sections[number]

    def _contents(self, section: _Section) -> memoryview:
        return memoryview(b"") if section.type == _NOBITS else self._slice(section.offset, section.size, "a section")

    def _slice(self, offset: int, size: int, what: str) -> memoryview:
        if offset + size > len(self._data):
            raise ValueError(f"it is truncated at byte {len(self._data)}, before the end of {what} at {offset + size}")
        return memoryview(self._data)[offset : offset + size]
