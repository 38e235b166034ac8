"""What one compiled file holds and asks for. Each is read once."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from doctor.remote.formats import fatbin
from doctor.remote.formats.elf import CompiledFile, Elf, ElfError, NotElfError
from doctor.remote.runtime.facts import Facts, describe

_PE_ENDINGS = (".dll", ".pyd", ".exe")
_BLOCK = 2**18
_LONGEST_TEXT = 64
# Beyond this, constants are tables and kernels, and reading them would take most of a scan's time.
_MOST_CONSTANTS = 2**25
_LIBRARY = re.compile(rb"libcu[A-Za-z_]+\.so(?:\.\d+)*(?=\0)")
_DLL = re.compile(rb"(?:nvcuda|cu[A-Za-z_]+64_\d+)\.dll(?=\0)")


def opened(path: str) -> CompiledFile:
    if path[-4:].lower() not in _PE_ENDINGS:
        return Elf(path)
    from doctor.remote.formats import pe

    return pe.Pe(path)


class Binary:
    def __init__(self, path: str) -> None:
        self.machine: str | None = None
        self.size = 0
        self.needed: list[str] = []
        self.kernels: dict[str, int] = {}
        self.ptx: str | None = None
        self.error: str | None = None
        self.is_gone = False
        try:
            with opened(path) as elf:
                self.machine, self.size = elf.machine, elf.size
                ptx_versions: set[tuple[int, int]] = set()
                self.kernels = fatbin.kernels(elf, ptx_versions)
                self.ptx = "{}.{}".format(*max(ptx_versions)) if ptx_versions else None
                self.needed = elf.linked()
        except NotElfError as error:
            # Only for a library known to hold GPU code is this damage; linker scripts have the same ending.
            self.error = str(error) if "cuda" in path.rpartition("-packages/")[2] or "/_C." in path else None
        except (OSError, ElfError) as error:
            self.error = getattr(error, "strerror", None) or describe(error)
            self.is_gone = isinstance(error, (FileNotFoundError, NotADirectoryError))

    def facts(self, path: str) -> Facts | None:
        """None for a sound file without GPU code."""
        if self.error:
            return {"path": path, "error": self.error}
        found = {"path": path, "machine": self.machine, "kernels": self.kernels, "ptx": self.ptx}
        return found if self.kernels else None


read = lru_cache(maxsize=None)(Binary)


@lru_cache(maxsize=None)
def named_libraries(path: str) -> list[str]:
    """The CUDA libraries whose names are plain strings in it, which it may load at run time."""
    pattern = _DLL if path[-4:].lower() in _PE_ENDINGS else _LIBRARY
    return sorted({name.decode() for block in constants(path) for name in pattern.findall(block)})


def constants(path: str) -> Iterator[bytes]:
    """Its section of constants, in blocks that overlap. Nothing for a file that cannot be read."""
    try:
        with opened(path) as elf:
            section = elf.section(".rodata")
            if section and section.size <= _MOST_CONSTANTS:
                for start in range(0, section.size, _BLOCK):
                    yield elf.read(section.offset + start, min(_BLOCK + _LONGEST_TEXT, section.size - start))
    except (OSError, ElfError):
        return
