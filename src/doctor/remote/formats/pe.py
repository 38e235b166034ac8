"""Reads the few pages of a PE file (.dll, .pyd, .exe) that describe it.

The layout is that of https://learn.microsoft.com/windows/win32/debug/pe-format
"""

from __future__ import annotations

import struct
from collections.abc import Iterator

from doctor.remote.formats.elf import CompiledFile, ElfError, NotElfError, Section

_MACHINES = {0x14C: "i686", 0x8664: "x86_64", 0xAA64: "aarch64"}
_HEADER = struct.Struct("<4sHH12xH2x")  # signature, machine, sections, size of the optional header
_SECTION = struct.Struct("<8sIIII16x")  # name, size in memory, address, size on disk, offset
_IMPORT = struct.Struct("<I8xII")  # table of names, the DLL's name, table of addresses
_WIDE, _NARROW = struct.Struct("<Q"), struct.Struct("<I")
_EXPORTS_AT, _IMPORTS_AT = 0, 1
_PE32_PLUS = 0x20B
_PAGE = 4096
_LONGEST_NAME = 2**14
_MOST_DLLS, _MOST_SYMBOLS = 2**12, 2**17
_SAME_SECTION = {".rodata": ".rdata"}


class Pe(CompiledFile):
    _kept: tuple[int, bytes] = 0, b""

    def section(self, name: str) -> Section | None:
        """By its name in an ELF file. A name here has at most eight characters."""
        wanted = _SAME_SECTION.get(name, name)[:8].encode()
        return next((section for own, section in self._sections if own == wanted), None)

    def needed(self) -> list[str]:
        """The DLLs that it cannot load without. Those that it loads on first use are left out."""
        return [name for name, _ in self._imports()]

    def linked(self) -> list[str]:
        return [name.lower() for name in self.needed()]

    def imports(self, dll: str) -> list[bytes]:
        """What it takes from one of them by name."""
        tables = (table for name, table in self._imports() if name.lower() == dll.lower())
        layout, by_number = (_WIDE, 1 << 63) if self._is_wide else (_NARROW, 1 << 31)
        entries = (row[0] for table in tables for row in self._rows(table, layout, _MOST_SYMBOLS))
        # Two bytes of hint come first.
        return [self._text(entry + 2) for entry in entries if not entry & by_number]

    def exports(self) -> set[bytes]:
        address = self._directory(_EXPORTS_AT)
        count, table = struct.unpack("<24xI4xI", self._at(address, 36)) if address else (0, 0)
        if count > _MOST_SYMBOLS:
            raise ElfError(f"it claims {count} exports")
        starts = struct.unpack(f"<{count}I", self._at(table, 4 * count)) if count else ()
        return {self._text(start) for start in starts}

    def _imports(self) -> Iterator[tuple[str, int]]:
        address = self._directory(_IMPORTS_AT)
        if address:
            for names, name, addresses in self._rows(address, _IMPORT, _MOST_DLLS):
                yield self._text(name).decode("latin-1"), names or addresses

    def _rows(self, address: int, layout: struct.Struct, most: int) -> Iterator[tuple[int, ...]]:
        """Of a table that ends with a row of zeros."""
        for index in range(most):
            row = layout.unpack(self._at(address + index * layout.size, layout.size))
            if not any(row):
                return
            yield row
        raise ElfError("its import tables are damaged")

    def _directory(self, index: int) -> int:
        return int.from_bytes(self._directories[8 * index : 8 * index + 4], "little")

    def _text(self, address: int) -> bytes:
        for size in (256, _LONGEST_NAME):
            text, end, _ = self._at(address, size, is_exact=False).partition(b"\0")
            if end:
                return text
        raise ElfError("its names are damaged")

    def _at(self, address: int, size: int, is_exact: bool = True) -> bytes:
        """By the address in memory. Names lie together, so the last block that was read is kept."""
        start, block = self._kept
        if not start <= address <= start + len(block) - size:
            section = next((s for _, s in self._sections if 0 <= address - s.address < s.size), None)
            left = section.address + section.size - address if section else 0
            if section is None or (is_exact and left < size):
                raise ElfError("its tables point outside it")
            start = address
            block = self.read(section.offset + address - section.address, min(left, max(size, 4 * _PAGE)))
            self._kept = start, block
        return block[address - start : address - start + size]

    def _read_headers(self, start: bytes) -> None:
        if not start.startswith(b"MZ"):
            raise NotElfError("it is not a Windows program or DLL")
        at = int.from_bytes(self.read(0x3C, 4), "little")
        signature, number, count, optional_size = _HEADER.unpack(self.read(at, _HEADER.size))
        if signature != b"PE\0\0" or optional_size < 96:
            raise NotElfError("it is not a Windows program or DLL")
        self.machine = _MACHINES.get(number, f"machine {number}")
        optional = self.read(at + _HEADER.size, optional_size)
        self._is_wide = int.from_bytes(optional[:2], "little") == _PE32_PLUS
        # Microsoft's linker has the version of its toolset: 14.44 for Visual Studio 2022 17.14.
        self.linker = optional[2], optional[3]
        self._directories = optional[112 if self._is_wide else 96 :]
        table = self.read(at + _HEADER.size + optional_size, count * _SECTION.size)
        self._sections = [
            (name.rstrip(b"\0"), Section(0, address, offset, min(size or on_disk, on_disk), 0))
            for name, size, address, on_disk, offset in _SECTION.iter_unpack(table)
        ]
        # Windows refuses a file that is cut short anywhere.
        self.read(max((s.offset + s.size for _, s in self._sections), default=0), 0)
