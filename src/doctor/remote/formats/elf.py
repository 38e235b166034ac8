"""Reads the few pages of an ELF file that describe it."""

from __future__ import annotations

import contextlib
import os
import stat
import struct
from collections import namedtuple
from collections.abc import Iterator

from doctor.remote.runtime.facts import TYPE_CHECKING
from doctor.remote.system import native

if TYPE_CHECKING:
    from typing import Self

_MACHINES = {3: "i686", 21: "ppc64le", 22: "s390x", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
_HEADER = struct.Struct("<18xH12xQQ6xHHHHH")
_SECTION = struct.Struct("<II8xQQQI20x")
_NO_BITS = 8
# The tag of a dynamic entry that names a library.
NEEDED = 1
_LARGEST_READ = 256 * 2**20

Section = namedtuple("Section", "kind address offset size link")


class ElfError(ValueError):
    """The file is damaged."""


class NotElfError(ElfError):
    """The file is something else, such as a linker script."""


class CompiledFile:
    """A context manager, with what the formats share."""

    machine: str

    def __init__(self, path: str) -> None:
        self.descriptor = os.open(native.whole(path), native.READ_FLAGS)
        try:
            if hasattr(os, "posix_fadvise"):
                # Read-ahead would pull in most of a gigabyte file for the sake of its headers.
                with contextlib.suppress(OSError):
                    os.posix_fadvise(self.descriptor, 0, 0, os.POSIX_FADV_RANDOM)
            status = os.fstat(self.descriptor)
            self.size = status.st_size
            start = native.read_at(self.descriptor, 64, 0) if stat.S_ISREG(status.st_mode) else b"special"
            if not start:
                raise ElfError("it is empty")
            self._read_headers(start)
        except BaseException:
            os.close(self.descriptor)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.descriptor)

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise ElfError(f"it is truncated: {self.size} bytes long, with data up to byte {offset + size}")
        if size > _LARGEST_READ:
            raise ElfError(f"it claims a table of {size} bytes")
        return native.read_at(self.descriptor, size, offset)

    def section(self, name: str) -> Section | None:
        raise NotImplementedError

    def linked(self) -> list[str]:
        """The libraries that it cannot load without, in the spelling in which names are compared."""
        raise NotImplementedError

    def _read_headers(self, start: bytes) -> None:
        raise NotImplementedError


class Elf(CompiledFile):
    """Of a 32-bit or big-endian file it gives only the machine."""

    def section(self, name: str) -> Section | None:
        # Searching the tables as bytes spares unpacking every section of every file.
        for name_offset in _offsets(self._names, name.encode() + b"\0"):
            for at in _offsets(self._table, name_offset.to_bytes(4, "little")):
                index, rest = divmod(at, _SECTION.size)
                if not rest and (found := self.section_at(index)).kind != _NO_BITS:
                    return found
        return None

    def linked(self) -> list[str]:
        """The names mostly lie together, and then take one read."""
        dynamic = self.section(".dynamic")
        if dynamic is None:
            return []
        strings = self.section_at(dynamic.link)
        entries = struct.iter_unpack("<qQ", self.read(dynamic.offset, dynamic.size // 16 * 16))
        names, start, block = [], 0, b""
        for offset in sorted(value for tag, value in entries if tag == NEEDED and value < strings.size):
            if block.find(b"\0", offset - start) < 0:
                start, block = offset, self.read(strings.offset + offset, min(1024, strings.size - offset))
            names.append(block[offset - start :].partition(b"\0")[0].decode("utf-8", "surrogateescape"))
        return names

    def section_at(self, index: int) -> Section:
        if (index + 1) * _SECTION.size > len(self._table):
            raise ElfError(f"it refers to section {index}, which it does not have")
        return Section(*_SECTION.unpack_from(self._table, index * _SECTION.size)[1:])

    def _read_headers(self, start: bytes) -> None:
        if not start.startswith(b"\x7fELF"):
            raise NotElfError("it is not an ELF file")
        if len(start) < 64:
            raise ElfError(f"it is truncated: {self.size} bytes long")
        number = int.from_bytes(start[18:20], "big" if start[5] == 2 else "little")
        self.machine = _MACHINES.get(number, f"machine {number}")
        self._table = self._names = b""
        if start[4:6] != b"\x02\x01":
            return
        _, _, table_offset, _, _, entry_size, count, names_index = _HEADER.unpack(start)
        if not table_offset:
            return
        if entry_size != _SECTION.size:
            raise ElfError("its section table is damaged")
        if count == 0 or names_index == 0xFFFF:
            # Numbers too large for the header are kept in the first section.
            self._table = self.read(table_offset, entry_size)
            first = self.section_at(0)
            count, names_index = count or first.size, first.link if names_index == 0xFFFF else names_index
        self._table = self.read(table_offset, count * entry_size)
        names = self.section_at(names_index)
        self._names = self.read(names.offset, names.size)


def _offsets(data: bytes, part: bytes) -> Iterator[int]:
    at = -1
    while (at := data.find(part, at + 1)) >= 0:
        yield at
