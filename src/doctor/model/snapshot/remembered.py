"""The snapshot of an environment from when each command last worked in it, in the person's state folder.

worked/ENV.json           when the smoke test passed
worked/ENV/COMMAND.json   when that command worked, with its text in COMMAND.txt
worked/ENV/failing        names the command that has failed since
"""

import contextlib
import os
import socket
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from doctor.model.errors import UsageError
from doctor.model.snapshot import files
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.machine import Machine, Snapshot
from doctor.model.state import command_key, digest, state_folder
from doctor.model.text import command_line, redacted, shortened

_MOST_COMMANDS = 30


class Record(NamedTuple):
    snapshot: Snapshot
    when: datetime
    # Empty for the smoke test.
    command: str


def remember(host: Machine, machine: Machine, environment: Environment, words: Sequence[str] = ()) -> None:
    """A folder that cannot be written is no reason to fail what has worked."""
    own = replace(machine, environments=[environment], programs=[], log=[])
    machines = [own] if machine is host else [replace(host, environments=[], programs=[]), own]
    folder = _folder(machine, environment)
    path = folder / f"{command_key(words)}.json" if words else folder.with_suffix(".json")
    with contextlib.suppress(OSError, UsageError):
        os.makedirs(folder.parent, 0o700, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        files.save(Snapshot(machines), str(path))
        if words:
            path.with_suffix(".txt").write_text(shortened(command_line(redacted(list(words))), 80), "utf-8")
        if path == _failing(folder):
            (folder / "failing").unlink()
        for old in sorted(folder.glob("*.json"), key=os.path.getmtime)[:-_MOST_COMMANDS]:
            old.unlink()
            old.with_suffix(".txt").unlink()


def note_failure(machine: Machine, environment: Environment, words: Sequence[str]) -> None:
    """Until this command works again, `recall` prefers its record."""
    folder = _folder(machine, environment)
    if (folder / f"{command_key(words)}.json").is_file():
        with contextlib.suppress(OSError):
            (folder / "failing").write_text(command_key(words))


def recall(machine: Machine, environment: Environment, words: Sequence[str] | None = None) -> Record | None:
    """Without `words`: the failing command's record, or else the newest. Raises UsageError for a damaged file."""
    folder = _folder(machine, environment)
    if words:
        paths = [folder / f"{command_key(words)}.json"]
    elif failing := _failing(folder):
        paths = [failing]
    else:
        paths = [folder.with_suffix(".json"), *folder.glob("*.json")]
    path = max(filter(Path.is_file, paths), key=os.path.getmtime, default=None)
    if path is None:
        return None
    when = datetime.fromtimestamp(path.stat().st_mtime)
    return Record(files.load(str(path)), when, _text(path.with_suffix(".txt")))


def _failing(folder: Path) -> Path | None:
    key = _text(folder / "failing")
    return path if key.isalnum() and (path := folder / f"{key}.json").is_file() else None


def _text(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""


def _folder(machine: Machine, environment: Environment) -> Path:
    # Several machines can share a home folder.
    place = [*([] if machine.address.host else [socket.gethostname()]), *machine.address.arguments]
    return Path(state_folder("worked"), digest([*place, environment.name]))
