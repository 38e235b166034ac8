"""What a shared library asks of the loader, and what it offers."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from functools import cached_property

from doctor.remote.formats.elf import NEEDED, Elf, ElfError

_SONAME, _RPATH, _RUNPATH = 14, 15, 29
_SYMBOL = struct.Struct("<IBxH16x")
_GLOBAL_BINDING = 1
_WEAK_VERSION = 2


class SharedObject:
    """The dynamic section is read at once, the symbol tables only when they are asked for."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.needed: list[str] = []
        self.soname: str | None = None
        self.rpath: list[str] = []
        self.runpath: list[str] = []
        # {"libc.so.6": ["GLIBC_2.28"]}
        self.versions_needed: dict[str, list[str]] = {}
        with Elf(path) as elf:
            self.machine = elf.machine
            dynamic = elf.section(".dynamic")
            # A library stripped of its section table still loads, but tells us nothing.
            self.is_opaque = dynamic is None
            if dynamic:
                self._strings = elf.section_at(dynamic.link)
                self._read_dynamic(elf, elf.read(dynamic.offset, dynamic.size // 16 * 16))
                self._read_versions_needed(elf)

    def offers_version(self, name: str) -> bool:
        # The loader lets a library with no versions at all pass.
        return name in self._versions or not self._versions

    @cached_property
    def symbols(self) -> _SymbolTable:
        with Elf(self.path) as elf:
            return _SymbolTable(elf)

    @cached_property
    def _versions(self) -> set[str]:
        with Elf(self.path) as elf:
            records = _chain(elf, ".gnu.version_d", "<12xII")
            return {self._text(elf, _unpack("<I", data, at + first)[0]) for data, at, (first,) in records}

    def _read_dynamic(self, elf: Elf, entries: bytes) -> None:
        for tag, value in struct.iter_unpack("<qQ", entries):
            if tag == 0:
                break
            if tag == NEEDED:
                self.needed.append(self._text(elf, value))
            elif tag == _SONAME:
                self.soname = self._text(elf, value)
            elif tag == _RPATH:
                self.rpath = self._text(elf, value).split(":")
            elif tag == _RUNPATH:
                self.runpath = self._text(elf, value).split(":")

    def _read_versions_needed(self, elf: Elf) -> None:
        for data, at, (_, count, file, first) in _chain(elf, ".gnu.version_r", "<HHIII"):
            names = self.versions_needed.setdefault(self._text(elf, file), [])
            at += first
            for _ in range(count):
                _, flags, _, name, step = _unpack("<IHHII", data, at)
                if not flags & _WEAK_VERSION:
                    names.append(self._text(elf, name))
                at += step

    def _text(self, elf: Elf, offset: int) -> str:
        left = self._strings.size - offset
        for size in (128, 65536):
            text, end, _ = elf.read(self._strings.offset + offset, max(0, min(size, left))).partition(b"\0")
            if end:
                return text.decode("utf-8", "surrogateescape")
        raise ElfError("its string table is damaged")


class _SymbolTable:
    """Mapped, not read: torch's tables take 15 MB, and a lookup touches a few bytes of them."""

    def __init__(self, elf: Elf) -> None:
        self._data = mmap.mmap(elf.descriptor, 0, prot=mmap.PROT_READ)
        self._entries = self._names = self._count = self._bucket_count = self._first_hashed = 0
        table, hashes = elf.section(".dynsym"), elf.section(".gnu.hash")
        if table:
            self._entries, self._count = table.offset, table.size // _SYMBOL.size
            self._names = elf.section_at(table.link).offset
        if table and hashes:
            self._bucket_count, self._first_hashed, filter_words = _unpack("<III", self._data, hashes.offset)
            self._buckets = hashes.offset + 16 + 8 * filter_words

    def undefined(self, prefixes: tuple[bytes, ...]) -> list[bytes]:
        """The symbols it cannot load without. Linkers put them before those in the hash table."""
        entries = self._first(self._first_hashed if self._first_hashed > 1 else self._count)
        data, names = self._data, self._names
        found = [
            self._name(name)
            for name, info, section in entries
            if info >> 4 == _GLOBAL_BINDING and not section
            if data[names + name : names + name + 16].startswith(prefixes)
        ]
        # Each touch has mapped 64 KiB, and they add up.
        data.madvise(mmap.MADV_DONTNEED)
        return found

    def defines(self, symbol: bytes, hashed: int) -> bool:
        if not self._bucket_count:
            return symbol in self._all_defined
        (index,) = _unpack("<I", self._data, self._buckets + 4 * (hashed % self._bucket_count))
        links = self._buckets + 4 * (self._bucket_count - self._first_hashed)
        while index and self._first_hashed <= index < self._count:
            (link,) = _unpack("<I", self._data, links + 4 * index)
            if link | 1 == hashed | 1:
                name, _, section = _unpack(_SYMBOL.format, self._data, self._entries + index * _SYMBOL.size)
                if section and self._name(name) == symbol:
                    return True
            index = 0 if link & 1 else index + 1
        return False

    @cached_property
    def _all_defined(self) -> set[bytes]:
        return {self._name(name) for name, _, section in self._first(self._count) if section}

    def _first(self, count: int) -> Iterator[tuple[int, int, int]]:
        entries = self._data[self._entries : self._entries + count * _SYMBOL.size]
        if len(entries) % _SYMBOL.size:
            raise ElfError("its symbol tables are damaged")
        return _SYMBOL.iter_unpack(entries)

    def _name(self, offset: int) -> bytes:
        start = self._names + offset
        return self._data[start : self._data.find(b"\0", start)]


def gnu_hash(symbol: bytes) -> int:
    hashed = 5381
    for byte in symbol:
        hashed = (hashed * 33 + byte) & 0xFFFFFFFF
    return hashed


def _unpack(layout: str, data: bytes | mmap.mmap, offset: int) -> tuple[int, ...]:
    try:
        return struct.unpack_from(layout, data, offset)
    except (struct.error, OverflowError):
        raise ElfError("its symbol tables are damaged") from None


def _chain(elf: Elf, name: str, layout: str) -> Iterator[tuple[bytes, int, tuple[int, ...]]]:
    """The records of a section in which each one's last field is the distance to the next."""
    section = elf.section(name)
    data = elf.read(section.offset, section.size) if section else b""
    at = 0
    while data:
        *fields, step = _unpack(layout, data, at)
        yield data, at, tuple(fields)
        if not step:
            break
        at += step
