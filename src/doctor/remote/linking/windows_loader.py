"""A model of Windows' loader: which file each DLL's name leads to, and what would then be missing.

The order is that of https://learn.microsoft.com/windows/win32/dlls/dynamic-link-library-search-order for the flags
that Python 3.8 and later give: what is loaded already, the folder of the file that is being loaded, the program's
folder, the folders of `os.add_dll_directory`, and System32. PATH counts only for what compiled code loads by itself.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property, lru_cache

from doctor.remote.formats.elf import ElfError
from doctor.remote.formats.pe import Pe
from doctor.remote.runtime.facts import Facts, list_folder

# Parts of Windows itself, which are no files of these names.
_BUILT_IN = ("api-ms-", "ext-ms-", "ucrtbase.")


class Dll:
    def __init__(self, path: str) -> None:
        self.path = path
        self.folder, _, self.name = path.rpartition("/")
        with Pe(path) as file:
            self.machine, self.linker, self.size = file.machine, file.linker, file.size
            self.needed = [name.lower() if name[:4].isupper() else name for name in file.needed()]

    def imports(self, name: str) -> list[bytes]:
        with Pe(self.path) as file:
            return file.imports(name)

    def lacks(self, symbols: list[bytes]) -> list[bytes]:
        return [symbol for symbol in symbols if symbol not in self._exports]

    @cached_property
    def _exports(self) -> set[bytes]:
        with Pe(self.path) as file:
            return file.exports()


read = lru_cache(maxsize=None)(Dll)


@lru_cache(maxsize=None)
def files_in(folder: str) -> dict[str, str]:
    """By their names in lower case."""
    return {name.lower(): f"{folder.rstrip('/')}/{name}" for name in list_folder(folder)}


class Process:
    """The DLLs of a program that has just started. Paths have forward slashes."""

    def __init__(self, program: str, system_folder: str, search_path: list[str]) -> None:
        self._program, self.system_folder, self._search_path = read(program), system_folder, search_path
        self.machine = self._program.machine
        # By name in lower case, the first copy that was loaded.
        self.loaded: dict[str, Dll] = {}
        self.added_folders: list[str] = []
        # By name in lower case, what a package's Python code makes findable in ways that no file shows.
        self.at_hand: dict[str, str] = {}

    def fork(self) -> Process:
        twin = object.__new__(Process)
        vars(twin).update(vars(self), loaded=dict(self.loaded), added_folders=list(self.added_folders))
        return twin

    def is_systems(self, dll: Dll) -> bool:
        return dll.folder == self.system_folder

    def needs_of(self, dll: Dll) -> list[str]:
        """Windows' own DLLs are taken to have what they need."""
        return [] if self.is_systems(dll) else dll.needed

    def open(self, name: str, uses_path: bool, caller: Dll | None = None) -> tuple[list[Dll], list[Facts]]:
        """Like LoadLibrary, but it goes on after a problem. Gives what was newly loaded, in order."""
        added: list[Dll] = []
        problems = self._add(name, caller or self._program, "", uses_path, added)
        for user in added:
            for needed in self.needs_of(user):
                # What is at hand was loaded by its path, so its own folder was searched too.
                is_own = user.path in self.at_hand.values() and needed.lower() not in self.loaded
                wanted = files_in(user.folder).get(needed.lower(), needed) if is_own else needed
                problems += self._add(wanted, user, added[0].folder, uses_path, added)
        return added, problems

    def _add(self, name: str, user: Dll, folder: str, uses_path: bool, added: list[Dll]) -> list[Facts]:
        key = name.rpartition("/")[2].lower()
        # A whole path loads that very file, even beside another of its name.
        is_loaded = key in self.loaded and name in (self.loaded[key].path, name[-len(key) :])
        if is_loaded or key.startswith(_BUILT_IN):
            return []
        failure: Facts = {"kind": "missing", "name": name[-len(key) :], "needed_by": user.path, "lacks": []}
        for path in [name] if "/" in name else self._candidates(key, folder, uses_path):
            try:
                dll = read(path)
            except ElfError as error:
                return [dict(failure, kind="damaged", lacks=[str(error)], found=path)]
            except PermissionError as error:
                failure = dict(failure, kind="unreadable", lacks=[str(error.strerror)], found=path)
                continue
            except OSError:
                continue
            # On Arm, System32 holds DLLs that serve both kinds of program.
            if dll.machine != self.machine and not self.is_systems(dll):
                failure = dict(failure, kind="machine", lacks=[dll.machine], found=path)
                continue
            self.loaded.setdefault(key, dll)
            added.append(dll)
            return []
        return [failure]

    def _candidates(self, key: str, folder: str, uses_path: bool) -> Iterator[str]:
        for each in filter(None, [folder, self._program.folder, *self.added_folders]):
            yield from filter(None, [files_in(each).get(key)])
        # These folders are large, so they are not listed.
        for each in [self.system_folder, *(self._search_path if uses_path else ())]:
            yield from filter(os.path.isfile, [f"{each}/{key}"])
        yield from filter(None, [self.at_hand.get(key)])
