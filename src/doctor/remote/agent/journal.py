"""Makes and unmakes the changes of one run of fixes.

A change is a list of operations, one per path. An operation may move what is at the path into the
run's backup folder, and may put a staged file there. The whole list is written down before the first
move. Unmaking looks only at which backups exist, so it can be cut off and started again.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import time
from collections.abc import Collection, Iterable

from doctor.remote.agent import files, permissions, spelling
from doctor.remote.journal import journal, records
from doctor.remote.journal.journal import JournalError, stamp
from doctor.remote.journal.later_changes import LaterChanges, installed_in
from doctor.remote.runtime.facts import Facts, list_folder

_IN_SITE = f"-packages{os.sep}"


class Run(journal.Run):
    @classmethod
    def begin(cls, state_folder: str, site: str) -> Run:
        name = str(max(map(int, journal.run_names(state_folder)), default=0) + 1)
        started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        record = {"format": journal.FORMAT, "started": started, "state": "applying", "changes": []}
        return cls(state_folder, name, {**record, "installed": installed_in(site)})

    @classmethod
    def all(cls, state_folder: str) -> list[Run]:
        """Oldest first."""
        return [cls(state_folder, run.name, run.record) for run in journal.read_runs(state_folder)]

    @property
    def backups(self) -> str:
        return os.path.join(self.folder, "backup")

    def apply(self, description: Facts, placements: dict[str, str | None], like: os.stat_result) -> None:
        """`placements` gives each path the staged file or folder to put there, or None to take it away."""
        for new in filter(None, placements.values()):
            permissions.match_tree(new, like)
        placements, respelled = spelling.as_on_disk({**dict.fromkeys(_bytecode_of(placements)), **placements})
        files.refuse_if_held(placements)
        number = len(self.changes)
        operations = [
            self._operation(path, staged, f"backup/{number}/{index}")
            for index, (path, staged) in enumerate(placements.items())
        ]
        placed = (path for path, staged in placements.items() if staged)
        created = {folder for path in placed for folder in files.missing_parents(path)}
        emptied = _folders_above(path for path, staged in placements.items() if not staged)
        change = dict(description, operations=operations, folders=list(map(self.relative, emptied)))
        change["created_folders"] = sorted(map(self.relative, created), reverse=True)
        if respelled:
            change["respelled"] = [list(map(self.relative, pair)) for pair in respelled]
        self.changes.append(change)
        self.save("applying")
        if any(operation["backup"] for operation in operations):
            permissions.make_folder(os.path.join(self.backups, str(number)))
            # A file there has lost the folders that may have kept others from it.
            with contextlib.suppress(PermissionError):
                os.chmod(self.backups, like.st_mode & (0o2770 if like.st_mode & 0o020 else 0o700) | 0o700)
        for operation, (path, staged) in zip(operations, placements.items()):
            if operation["backup"]:
                files.move(path, self.backup(operation["backup"]))
            if staged:
                permissions.make_folder(os.path.dirname(path), like)
                files.move(staged, path)
        # Moved, not removed, so that they come back with their modes, owners and groups.
        for index, folder in reversed(list(enumerate(emptied))):
            if files.is_folder(folder) and not os.listdir(folder):
                files.move(folder, self._folder_backup(number, index))
        spelling.respell(respelled)

    def rollback_last(self) -> None:
        later = LaterChanges(self)
        if changed := [*later.packages, *later.files, *later.dependents()]:
            raise JournalError(
                f"Something else changed {changed[0]} while the fix ran, so run {self.name} was not rolled back. "
                "`doctor undo` says how to go on."
            )
        files.refuse_if_held(self.absolute(each["path"]) for each in self.changes[-1]["operations"])
        self._unmake(len(self.changes) - 1, later.kept)
        self.changes.pop()
        if self.changes:
            self.save(self.state)
            files.remove(os.path.join(self.backups, str(len(self.changes))))
        else:
            # The journal goes first: without its backups it would pass for damaged.
            files.remove(os.path.join(self.folder, "journal.json"))
            files.remove(self.folder)

    def undo(self, kept: Collection[str]) -> None:
        """The paths in `kept` stay as they are."""
        files.refuse_if_held(path for path in map(self.absolute, self.paths) if path not in kept)
        # A full disk must not stand in the way of restoring, and unmaking twice does no harm.
        self._save_if_possible("undoing")
        for number, change in reversed(list(enumerate(self.changes))):
            if not change.get("undone"):
                self._unmake(number, kept)
                change["undone"] = True
                if not self._save_if_possible("undoing") and number:
                    raise JournalError("The disk is full. Free a little space and run `doctor undo` again.")
        files.remove(self.backups)
        for change in self.changes:
            change.update(operations=[], created_folders=[], folders=[])
            change.pop("respelled", None)
        self.record.pop("installed", None)
        self.save("undone")

    def dismiss(self) -> None:
        """The environment stays as it is, and the run can no longer be undone."""
        for path in self.paths:
            files.remove(files.partial_name(self.absolute(path)))
        # The journal goes first: an undo with half of its backups would break the environment.
        self.record.update(changes=[], freed=True)
        self.save("undone")
        files.remove(self.backups)

    def save(self, state: str) -> None:
        self.record["state"] = state
        permissions.make_folder(self.folder)
        path = os.path.join(self.folder, "journal.json")
        files.write_durably(path, json.dumps(self.record).encode())
        permissions.match(path, os.stat(self.folder))

    def _operation(self, path: str, staged: str | None, backup: str) -> Facts:
        operation: Facts = dict.fromkeys(("backup", "digest"))
        operation.update(path=self.relative(path), placed=bool(staged))
        if os.path.lexists(path):
            operation.update(backup=backup, was=stamp(path))
        if staged:
            # A RECORD has the hashes of a package's other files.
            is_unlisted = os.path.basename(path) == "RECORD" or path.endswith(".pth") or _IN_SITE not in path
            operation.update(stamp=stamp(staged), digest=records.digest(staged) if is_unlisted else None)
        return operation

    def _folder_backup(self, number: int, index: int) -> str:
        return os.path.join(self.backups, str(number), f"folder-{index}")

    def _save_if_possible(self, state: str) -> bool:
        try:
            self.save(state)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            return False
        return True

    def _unmake(self, number: int, kept: Collection[str]) -> None:
        change = self.changes[number]
        operations = {self.absolute(operation["path"]): operation for operation in change["operations"]}
        respelled = change.get("respelled", ())
        spelling.respell([(self.absolute(new), self.absolute(old)) for old, new in respelled])
        placed = (path for path, operation in operations.items() if operation["placed"] and path not in kept)
        for path in _bytecode_of(placed):
            if path not in operations:
                files.remove(path)
        for index, folder in enumerate(map(self.absolute, change.get("folders", ()))):
            files.remove(files.partial_name(folder))
            if os.path.lexists(self._folder_backup(number, index)) and not os.path.lexists(folder):
                permissions.make_folder(os.path.dirname(folder))
                files.move(self._folder_backup(number, index), folder)
        for path, operation in reversed(list(operations.items())):
            backup = operation["backup"] and self.backup(operation["backup"])
            files.remove(files.partial_name(path))
            # With no backup where one was planned, the original has not left yet, or is back already.
            if path not in kept and (not backup or os.path.lexists(backup)):
                files.remove(path)
                if backup:
                    permissions.make_folder(os.path.dirname(path))
                    files.move(backup, path)
        for folder in map(self.absolute, change["created_folders"]):
            files.remove_if_empty(os.path.join(folder, "__pycache__"))
            files.remove_if_empty(folder)


def _bytecode_of(paths: Iterable[str]) -> list[str]:
    """Left behind, bytecode would keep a removed package's folders alive, and Python would import those."""
    stems: dict[str, set[str]] = {}
    for path in paths:
        if path.endswith(".py"):
            folder, name = os.path.split(path)
            stems.setdefault(os.path.join(folder, "__pycache__"), set()).add(name[:-3])
    return [
        os.path.join(cache, name)
        for cache, names in stems.items()
        for name in list_folder(cache)
        if name.partition(".")[0] in names
    ]


def _folders_above(paths: Iterable[str]) -> list[str]:
    """Those inside the site folder, each before the ones in it."""
    folders = set()
    for path in paths:
        while _IN_SITE in (path := os.path.dirname(path)) and path not in folders:
            folders.add(path)
    return sorted(folders)
