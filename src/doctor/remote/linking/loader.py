"""A model of glibc's loader: which file each library name leads to, and what would then be missing.

The order is that of ld.so(8): what is loaded already, RPATH (of the library that asks, of those
that loaded it, and of the program), LD_LIBRARY_PATH, RUNPATH, the cache, the default folders.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator, Mapping
from functools import lru_cache

from doctor.remote.formats.dynamic import SharedObject
from doctor.remote.formats.elf import ElfError
from doctor.remote.runtime.facts import Facts, read_text

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"


class Loaded:
    def __init__(self, library: SharedObject, via: str, parent: Loaded | None) -> None:
        self.library = library
        self.path = library.path
        # What led the loader to this copy: RPATH, LD_LIBRARY_PATH, RUNPATH, system, LD_PRELOAD or path.
        self.via = via
        self.parent = parent

    def folders(self, entries: list[str]) -> list[str]:
        origin = os.path.dirname(self.path)
        return [entry.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for entry in entries if entry]


class Process:
    """The libraries of a program that has just started. `fork` tries something without keeping it."""

    def __init__(
        self, program: str, variables: Mapping[str, str], cache: str = "/etc/ld.so.cache", runs: bool = True
    ) -> None:
        """Unless it is known that it `runs`, what the program links is left for `open`."""
        self._files: dict[str, SharedObject] = {}
        self._cache = _read_cache(cache)
        # Nix, Guix and Gentoo Prefix build other default folders into their loaders.
        mapped = (line.rpartition(" ")[2] for line in (read_text("/proc/self/maps") or "").splitlines())
        libc = [path for path in mapped if "/libc.so" in path or "/libc-2" in path]
        self._beside_libc = [os.path.dirname(libc[0])] if libc and runs else []
        # A relative folder means something else wherever the program is started.
        folders = variables.get("LD_LIBRARY_PATH", "").replace(";", ":").split(":")
        self._library_path = [folder for folder in folders if folder.startswith("/")]
        self._program = Loaded(SharedObject(os.path.realpath(program)), "path", None)
        self.machine = self._program.library.machine
        self.loaded: dict[str, Loaded] = {}
        # Libraries that a package's Python code loads by path before they are needed.
        self.at_hand: dict[str, str] = {}
        for name in variables.get("LD_PRELOAD", "").replace(":", " ").split():
            for preloaded in self.open(name)[0][:1]:
                preloaded.via = "LD_PRELOAD"
        # If the model cannot load a program that runs, it cannot be trusted on this system.
        if runs and (problems := self._link([self._program])):
            raise ElfError(f"this system finds {problems[0]['name']} in a way that doctor does not know")

    def fork(self) -> Process:
        twin = object.__new__(Process)
        vars(twin).update(vars(self), loaded=dict(self.loaded))
        return twin

    def try_open(self, path: str) -> Process | None:
        """The process after a load by path that succeeds."""
        attempt = self.fork()
        return None if attempt.open(path)[1] else attempt

    def read(self, path: str) -> SharedObject:
        if path not in self._files:
            self._files[path] = SharedObject(path)
        return self._files[path]

    def open(self, name: str, caller: Loaded | None = None) -> tuple[list[Loaded], list[Facts]]:
        """Like dlopen, but it goes on after a problem. Gives what was newly loaded, in order."""
        added: list[Loaded] = []
        problems = self._add(name, caller or self._program, added)
        return added, problems + self._link(added)

    def _link(self, queue: list[Loaded]) -> list[Facts]:
        problems = []
        for user in queue:
            for name in user.library.needed:
                problems += self._add(name, user, queue)
        for user in queue:
            for name, versions in user.library.versions_needed.items():
                found = self.loaded.get(name)
                lacking = [v for v in versions if found and not found.library.offers_version(v)]
                if found and lacking:
                    problems.append(problem("version", name, user, found, lacking))
        return problems

    def _add(self, name: str, user: Loaded, queue: list[Loaded]) -> list[Facts]:
        if name in self.loaded or name.startswith("ld-linux"):
            return []
        failure = problem("missing", name, user)
        for path, via in [(name, "path")] if "/" in name else self._candidates(name, user):
            try:
                library = self.read(path)
            except ElfError as error:
                return [dict(problem("damaged", name, user, lacks=[str(error)]), found=path, via=via)]
            except PermissionError as error:
                failure = dict(problem("unreadable", name, user, lacks=[str(error.strerror)]), found=path)
                continue
            except OSError:
                continue
            if library.machine != self.machine:
                if via != "system":
                    failure = dict(problem("machine", name, user, lacks=[library.machine]), found=path)
                continue
            twin = self.loaded.get(library.soname or name)
            if twin and os.path.realpath(twin.path) == os.path.realpath(path):
                self.loaded[name] = twin
                return []
            found = self.loaded[name] = Loaded(library, via, user)
            self.loaded.setdefault(library.soname or name, found)
            queue.append(found)
            return []
        return [failure]

    def _candidates(self, name: str, user: Loaded) -> Iterator[tuple[str, str]]:
        if not user.library.runpath:
            link: Loaded | None = user
            while link:
                if not link.library.runpath:
                    yield from self._in(link.folders(link.library.rpath), name, "RPATH")
                link = link.parent
        yield from self._in(self._library_path, name, "LD_LIBRARY_PATH")
        yield from self._in(user.folders(user.library.runpath), name, "RUNPATH")
        for path in self._cache.get(name.encode("utf-8", "surrogateescape"), ()):
            yield os.fsdecode(path), "system"
        for folder in (f"/lib/{self.machine}-linux-gnu", "/lib64", "/lib"):
            yield from self._in([folder, "/usr" + folder], name, "system")
        yield from self._in(self._beside_libc, name, "system")
        if name in self.at_hand:
            yield self.at_hand[name], "path"

    def _in(self, folders: list[str], name: str, via: str) -> Iterator[tuple[str, str]]:
        for folder in folders:
            path = os.path.join(folder, name)
            if os.access(path, os.F_OK):
                tidy = os.path.normpath(path)
                # ".." after a symbolic link leads elsewhere than it seems to.
                same = tidy == path or (os.path.exists(tidy) and os.path.samefile(tidy, path))
                yield tidy if same else path, via


def problem(
    kind: str, name: str, user: Loaded, found: Loaded | None = None, lacks: list[str] | None = None
) -> Facts:
    facts = {"kind": kind, "name": os.path.basename(name), "needed_by": user.path, "lacks": lacks or []}
    return dict(facts, found=found.path, via=found.via) if found else facts


@lru_cache(maxsize=None)
def _read_cache(path: str) -> dict[bytes, list[bytes]]:
    try:
        with open(path, "rb") as file:
            data = file.read()
        data = data[data.index(_CACHE_MAGIC) :]
        (count,) = struct.unpack_from("<I", data, len(_CACHE_MAGIC))
        paths: dict[bytes, list[bytes]] = {}
        for name, target in struct.iter_unpack("<4xII12x", data[48 : 48 + 24 * count]):
            found = data[target : data.index(b"\0", target)]
            paths.setdefault(data[name : data.index(b"\0", name)], []).append(found)
        return paths
    except (OSError, ValueError, struct.error):
        return {}
