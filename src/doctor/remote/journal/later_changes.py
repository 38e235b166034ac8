"""Compares a run of fixes with its environment as it is now: what would an undo overwrite, or leave broken?

It holds for a run in any state. It changes nothing.
"""

from __future__ import annotations

import calendar
import os
import re
import time
from collections import defaultdict

from doctor.remote.formats.dynamic import SharedObject, gnu_hash
from doctor.remote.formats.elf import ElfError
from doctor.remote.journal import records
from doctor.remote.journal.journal import Run, stamp
from doctor.remote.runtime.facts import Facts, files_under, list_folder
from doctor.remote.system import packages


class _Path:
    """The operations of a run on one path, oldest first."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.operations: list[Facts] = []
        self.backups: list[str | None] = []

    @property
    def original(self) -> str | None:
        """Where the file from before the run should be now. None if there was none."""
        first = self.backups[0]
        return first and (first if os.path.lexists(first) else self.path)

    @property
    def is_displaced_by_undo(self) -> bool:
        return any(backup is None or os.path.lexists(backup) for backup in self.backups)

    @property
    def placed(self) -> list[Facts]:
        return [operation for operation in self.operations if operation["placed"]]

    @property
    def is_as_doctor_left_it(self) -> bool:
        """For a RECORD: it is the one that the run placed, or the original that never left."""
        is_placed = records.digest(self.path) in (operation.get("digest") for operation in self.placed)
        return is_placed or (self.original == self.path and stamp(self.path) == self.operations[0].get("was"))


class LaterChanges:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._paths: dict[str, _Path] = {}
        for change in (change for change in run.changes if not change.get("undone")):
            for operation in change["operations"]:
                path = run.absolute(operation["path"])
                entry = self._paths.setdefault(path, _Path(path))
                entry.operations.append(operation)
                entry.backups.append(operation["backup"] and run.backup(operation["backup"]))
        folders = [os.path.dirname(p) for p in self._paths if p.endswith(f".dist-info{os.sep}RECORD")]
        # Some packages carry others' metadata further down.
        self._site = min(map(os.path.dirname, folders), key=len, default="")
        self._records = {
            os.path.basename(folder): self._paths[os.path.join(folder, "RECORD")]
            for folder in folders
            if os.path.dirname(folder) == self._site
        }
        self._of_run = set(map(packages.name_of, self._records))
        self._installed = installed_in(self._site) if self._site else []
        self._later = [record for record in self._installed if self._is_later(record)]

        # Paths that an undo must leave as they are.
        self.kept: set[str] = set()
        # What someone did to each package since, to complete the sentence "NAME ...".
        self.packages: dict[str, str] = {}
        # Changed files that belong to no package.
        self.files: list[str] = []
        self._old_hashes: dict[str, set[str]] = defaultdict(set)
        self._new_hashes: dict[str, set[str]] = defaultdict(set)
        self._owners: dict[str, str] = {}
        self._read_records()
        self._compare_packages()
        self._compare_files()

    def facts(self) -> Facts:
        """With what it takes to compare requirements, which needs a library that the target may lack."""
        now = [packages.described(self._site, record) for record in self._installed]
        restored = []
        for record, entry in self._records.items():
            moved = self._paths.get(os.path.join(self._site, record, "METADATA"))
            metadata = moved.original if moved else None
            if entry.original:
                restored.append(packages.described(self._site, record, metadata))
        gone = set(self._run.record.get("installed", ())) - {*self._installed, *self._records}
        return {
            "packages": self.packages,
            "files": self.files,
            "linked": {} if self.packages else self._linked(),
            "now": now,
            "restored": restored,
            "of_run": sorted(self._of_run),
            "since": sorted(set(map(packages.name_of, [*self._later, *(gone if self._site else ())]))),
        }

    def dependents(self) -> list[str]:
        """The packages installed since that require one of the run's, in whatever version."""
        return [
            packages.name_of(record)
            for record in self._later
            for line in packages.described(self._site, record)["requires"]
            if packages.normalized(re.split(r"[^\w.-]", line)[0]) in self._of_run
        ]

    def _is_later(self, record: str) -> bool:
        if record in self._records:
            return False
        if "installed" in self._run.record:
            return record not in self._run.record["installed"]
        # Journals of release 0.1 have no such list.
        started = calendar.timegm(time.strptime(self._run.record["started"], "%Y-%m-%dT%H:%M:%SZ"))
        return os.lstat(os.path.join(self._site, record)).st_mtime >= started

    def _read_records(self) -> None:
        for record, entry in self._records.items():
            placed = {operation.get("digest") for operation in entry.placed}
            for path in filter(None, {entry.path, *entry.backups}):
                is_old, is_new = path == entry.original, records.digest(path) in placed
                if is_old or is_new:
                    for file, digest in records.listed(self._site, path).items():
                        self._owners[file] = packages.name_of(record)
                        for hashes, applies in ((self._old_hashes, is_old), (self._new_hashes, is_new)):
                            if digest and applies:
                                hashes[file].add(digest)

    def _compare_packages(self) -> None:
        for record in self._installed:
            name, entry = packages.name_of(record), self._records.get(record)
            if entry is None:
                if name in self._of_run and record in self._later:
                    self.packages[name] = f"is now {packages.described(self._site, record)['version']}"
            elif entry.is_as_doctor_left_it:
                continue
            elif entry.original and self._is_whole(entry.path):
                # Someone has put back the version from before the run.
                self.kept.update(records.listed(self._site, entry.path))
            elif records.digest(entry.path) != records.digest(entry.original or ""):
                self.packages[name] = "was installed again"
        if not self._run.is_interrupted:
            replaced = {packages.name_of(r) for r, entry in self._records.items() if entry.original}
            replaced &= {packages.name_of(r) for r, e in self._records.items() if e.operations[-1]["placed"]}
            for name in replaced - set(map(packages.name_of, self._installed)):
                self.packages[name] = "was uninstalled"

    def _is_whole(self, record_path: str) -> bool:
        for path, digest in records.listed(self._site, record_path).items():
            entry = self._paths.get(path)
            if digest and not os.path.lexists(path):
                return False
            is_touched = digest and entry and entry.is_displaced_by_undo
            if is_touched and entry and not _is_one_of(path, [entry.operations[0].get("was")], {str(digest)}):
                return False
        return True

    def _compare_files(self) -> None:
        claimed: dict[str, str] = {}
        for record in self._later:
            claimed.update(dict.fromkeys(records.files_of(self._site, record), packages.name_of(record)))
        for path, entry in self._paths.items():
            owner = self._owners.get(path)
            if path in self.kept or owner in self.packages or path.endswith(".pyc"):
                continue
            if entry.original == path and not self._is_original(entry):
                self._note(path, owner, "has changed, and has no whole backup")
            elif not (entry.is_displaced_by_undo and os.path.lexists(path)):
                continue
            elif path not in claimed:
                if not self._is_from_run(entry):
                    self._note(path, owner, f"has a changed file, {os.path.relpath(path, self._site or '/')}")
            elif entry.original is None or records.digest(entry.original) == records.digest(path):
                self.kept.add(path)
            else:
                what = f"has installed its own {os.path.relpath(path, self._site)}"
                self.packages.setdefault(claimed[path], what)

    def _note(self, path: str, owner: str | None, what: str) -> None:
        if owner:
            self.packages[owner] = what
        else:
            self.files.append(path)

    def _is_original(self, entry: _Path) -> bool:
        stamps, hashes = [entry.operations[0].get("was")], self._old_hashes[entry.path]
        return os.path.lexists(entry.path) and _is_one_of(entry.path, stamps, hashes)

    def _is_from_run(self, entry: _Path) -> bool:
        """Whether what is at the path is what the run put there, or what it has a backup of."""
        if os.path.isdir(entry.path) and not entry.placed:
            return all(path in self._paths for path in files_under(entry.path))
        hashes = self._new_hashes[entry.path] | {op["digest"] for op in entry.placed if op.get("digest")}
        if entry.placed and _is_one_of(entry.path, [op.get("stamp") for op in entry.placed], hashes):
            return True
        return entry.original is not None and records.digest(entry.original) == records.digest(entry.path)

    def _linked(self) -> dict[str, str]:
        """The packages installed since, each with the package whose present libraries it cannot load without."""
        libraries = {p: e for p, e in self._paths.items() if _is_library(p) and p not in self.kept}
        now = {os.path.basename(p): p for p, e in libraries.items() if e.placed and os.path.isfile(p)}
        old = {os.path.basename(p): e.original for p, e in libraries.items() if e.original}
        if not now:
            return {}
        found = {}
        for record in self._later:
            for path in filter(_is_library, records.files_of(self._site, record)):
                if needed := _lost_library(path, now, old):
                    found[packages.name_of(record)] = self._owners.get(now[needed], needed)
                    break
        return found


def installed_in(site: str) -> list[str]:
    """The metadata folders of the packages in a site folder."""
    return [
        name
        for name in list_folder(site)
        if name.endswith(".egg-info")
        or (name.endswith(".dist-info") and os.path.exists(os.path.join(site, name, "RECORD")))
    ]


def _is_library(path: str) -> bool:
    return ".so" in os.path.basename(path)


def _is_one_of(path: str, stamps: list[list[int] | None], hashes: set[str]) -> bool:
    """A copy of the environment may have new times, and journals of release 0.1 have no stamps."""
    if os.path.isdir(path) or stamp(path) in stamps:
        return True
    if hashes:
        return records.digest(path) in hashes
    return any(known is None or known[0] == stamp(path)[0] for known in stamps)


def _lost_library(path: str, now: dict[str, str], old: dict[str, str]) -> str | None:
    try:
        library = SharedObject(path)
        for needed in now.keys() & library.needed:
            if needed not in old:
                return needed
            present, earlier = SharedObject(now[needed]).symbols, SharedObject(old[needed]).symbols
            for symbol in library.symbols.undefined((b"",)):
                hashed = gnu_hash(symbol)
                if present.defines(symbol, hashed) and not earlier.defines(symbol, hashed):
                    return needed
    except (OSError, ElfError):
        return None
    return None
