"""Lists the GPU targets in a compiled file's `.nv_fatbin` section.

The section is a run of containers, one per compiled file, each padded to 8 bytes. A container holds
one entry per target. Headers are never compressed, so only they are read.
"""

from __future__ import annotations

import struct

from doctor.remote.formats.elf import CompiledFile, ElfError
from doctor.remote.system.native import read_at

_MAGIC = b"\x50\xed\x55\xba"
_CONTAINER = struct.Struct("<4s2xHQ")  # magic, header size, body size
_ENTRY = struct.Struct("<H2xIQ8xII8xQ")  # kind, header size, payload size, version, architecture, flags
_PTX = 1
_KINDS = {_PTX: "compute", 2: "sm"}
_EXACT_GPU, _FAMILY = 1 << 20, 1 << 21
_PADDING_STEP = 4096


def kernels(elf: CompiledFile, ptx_versions: set[tuple[int, int]] | None = None) -> dict[str, int]:
    """How many containers there are for each space-separated set of targets. Adds to `ptx_versions`."""
    section = elf.section(".nv_fatbin")
    if section is None:
        return {}
    offset, end = section.offset, section.offset + section.size
    if end > elf.size:
        raise ElfError("it is truncated: its GPU code ends after the file does")
    counts: dict[frozenset[tuple[int, int, int]], int] = {}
    while offset + _CONTAINER.size <= end:
        magic, header_size, body_size = _CONTAINER.unpack(read_at(elf.descriptor, _CONTAINER.size, offset))
        if magic != _MAGIC:
            offset = _after_padding(elf, offset, end)
            continue
        body_end = offset + header_size + body_size
        if header_size < _CONTAINER.size or body_end > end:
            raise ElfError("its GPU code is damaged")
        targets = _entries(elf, offset + header_size, body_end, ptx_versions)
        if targets:
            counts[targets] = counts.get(targets, 0) + 1
        offset = body_end
    return {" ".join(map(_name, sorted(targets))): count for targets, count in counts.items()}


def _entries(
    elf: CompiledFile, offset: int, end: int, ptx_versions: set[tuple[int, int]] | None
) -> frozenset[tuple[int, int, int]]:
    targets = set()
    descriptor, size, unpack = elf.descriptor, _ENTRY.size, _ENTRY.unpack
    while offset + size <= end:
        entry = read_at(descriptor, size, offset)
        kind, header_size, payload_size, version, architecture, flags = unpack(entry)
        offset += header_size + payload_size
        if header_size < size or offset > end:
            raise ElfError("its GPU code is damaged")
        if kind in _KINDS:
            targets.add((-kind, architecture, flags & (_EXACT_GPU | _FAMILY)))
        if kind == _PTX and ptx_versions is not None:
            ptx_versions.add((version >> 16, version & 0xFFFF))
    return frozenset(targets)


def _after_padding(elf: CompiledFile, offset: int, end: int) -> int:
    block = elf.read(offset, min(_PADDING_STEP, end - offset))
    padding = len(block) - len(block.lstrip(b"\0"))
    if not padding:
        raise ElfError("its GPU code is in an unknown format")
    return offset + padding


def _name(target: tuple[int, int, int]) -> str:
    kind, architecture, flags = target
    return f"{_KINDS[-kind]}_{architecture}{'a' if flags & _EXACT_GPU else 'f' if flags & _FAMILY else ''}"
