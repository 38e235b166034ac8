"""Reads an environment's journal. The agent that applies a fix writes it; docs/architecture.md has the format."""

from __future__ import annotations

import json
import os

from doctor.remote.runtime.facts import Facts, files_under, list_folder
from doctor.remote.system import native

FORMAT = 1
_STATES = ("applying", "applied", "undoing", "undone")


class JournalError(Exception):
    """Its message is for the person."""


class Run:
    def __init__(self, state_folder: str, name: str, record: Facts) -> None:
        self.name = name
        self.record = record
        self.folder = os.path.join(state_folder, "runs", name)
        # Paths are kept relative to this, so that the journal moves with its environment.
        self._root = state_folder[: state_folder.rindex(f"{os.sep}.doctor")] or "/"

    @property
    def state(self) -> str:
        return str(self.record["state"])

    @property
    def is_interrupted(self) -> bool:
        """Or still going on, to a reader that does not hold the lock."""
        return self.state in ("applying", "undoing")

    @property
    def changes(self) -> list[Facts]:
        changes: list[Facts] = self.record["changes"]
        return changes

    @property
    def paths(self) -> set[str]:
        return {operation["path"] for change in self.changes for operation in change["operations"]}

    def relative(self, path: str) -> str:
        return os.path.relpath(path, self._root) if path.startswith(os.path.join(self._root, "")) else path

    def backup(self, name: str) -> str:
        return native.whole(os.path.join(self.folder, name))

    def absolute(self, path: str) -> str:
        return native.whole(os.path.join(self._root, path))


def run_names(state_folder: str) -> list[str]:
    """Oldest first."""
    names = list_folder(os.path.join(state_folder, "runs"))
    return sorted((name for name in names if name.isascii() and name.isdigit()), key=int)


def read_run(state_folder: str, name: str) -> Run | None:
    """None for a run that was cut off before its first entry."""
    path = os.path.join(state_folder, "runs", name, "journal.json")
    try:
        with open(path, encoding="utf-8") as file:
            record = json.load(file)
        if record["format"] > FORMAT:
            raise JournalError(f"The journal {path} was written by a newer doctor.")
        _check(record)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        why = f"{error} is missing" if isinstance(error, KeyError) else error
        raise JournalError(f"The journal {path} is damaged ({why}). Its backups are beside it.") from error
    return Run(state_folder, name, record)


def read_runs(state_folder: str) -> list[Run]:
    return [run for run in (read_run(state_folder, name) for name in run_names(state_folder)) if run]


def is_locked(state_folder: str) -> bool:
    """Whether a doctor on this machine is at work there."""
    return native.is_locked(os.path.join(state_folder, "lock"))


def stamp(path: str) -> list[int]:
    """What a rename keeps and an edit changes."""
    status = os.lstat(path)
    return [status.st_size, status.st_mtime_ns]


def size_of(folder: str) -> int:
    return sum(os.lstat(path).st_size for path in files_under(folder) if os.path.lexists(path))


def _check(record: Facts) -> None:
    def expect(holder: Facts, key: str, *kinds: type) -> None:
        if not isinstance(holder[key], kinds):
            raise ValueError(f"{key!r} has the wrong type")

    if record["state"] not in _STATES:
        raise ValueError("its state is unknown")
    expect(record, "changes", list)
    for change in record["changes"]:
        expect(change, "operations", list)
        expect(change, "created_folders", list)
        folders = (*change["created_folders"], *change.get("folders", ()))
        if not all(isinstance(path, str) for path in folders):
            raise ValueError("a folder has no name")
        for operation in change["operations"]:
            expect(operation, "path", str)
            expect(operation, "backup", str, type(None))
            expect(operation, "placed", bool)
