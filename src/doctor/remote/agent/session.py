"""Holds an environment's lock and its open run for as long as doctor is connected."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import threading
import time
from importlib import import_module

from doctor.remote.agent import files, permissions
from doctor.remote.agent.journal import Run
from doctor.remote.journal.journal import JournalError, size_of
from doctor.remote.runtime import bootstrap
from doctor.remote.runtime.facts import Facts, describe
from doctor.remote.system import native, rights

_PULSE_SECONDS = 20
# Windows calls a write to a closed pipe an invalid argument.
_CALLER_GONE = (BrokenPipeError if os.name == "posix" else OSError,)
_STATE = f"{os.sep}.doctor"


class Session:
    def __init__(self, state_folder: str, site: str) -> None:
        self.state_folder = state_folder = native.whole(state_folder)
        self.site = site = native.whole(site)
        # What a fix adds takes its mode and group from this.
        self.site_status = os.stat(files.nearest_existing(site))
        self.staging = os.path.join(state_folder, "staging")
        self.run: Run | None = None
        # How many of the run's changes have been verified.
        self.kept = 0
        # What an interrupted run had left in the staging folder.
        self.cleared_bytes = 0
        self._lock: int | None = None
        self._lock_path = os.path.join(state_folder, "lock")

    def lock(self) -> None:
        while self._lock is None:
            self._open_state_folder()
            try:
                self._lock = native.lock(self._lock_path)
            except FileNotFoundError:
                # The holder before us removes the empty folder as it leaves.
                if os.path.lexists(self.state_folder):
                    raise
                continue
            if self._lock is None:
                raise JournalError("Another doctor is changing this environment. Wait for it to finish.")
            permissions.match(self._lock_path, self.site_status)
            self.cleared_bytes = size_of(self.staging)
            files.remove(self.staging)

    def _open_state_folder(self) -> None:
        """Release 0.1 made these under the umask, which could hide a tool from the environment's other users."""
        permissions.make_folder(self.state_folder, self.site_status)
        for folder in filter(os.path.isdir, self._own_folders("tools")):
            permissions.match(folder, self.site_status)

    def _own_folders(self, name: str) -> list[str]:
        """From this one in the state folder up to .doctor. The environment's own path may hold that word too."""
        folders = [os.path.join(self.state_folder, name)]
        while _STATE in folders[-1] and not folders[-1].endswith(_STATE):
            folders.append(os.path.dirname(folders[-1]))
        return folders

    def close(self) -> None:
        """What was not verified is rolled back, so a lost connection leaves no half-made fix."""
        if self._lock is None:
            return
        files.remove(self.staging)
        # If someone else has changed the same packages, the run stays as an interrupted one.
        with contextlib.suppress(JournalError):
            while self.run and len(self.run.changes) > self.kept:
                self.run.rollback_last()
            if self.run and self.kept and self.run.state == "applying":
                self.run.save("applied")
        native.unlock(self._lock_path, self._lock)
        for folder in self._own_folders("runs"):
            files.remove_if_empty(folder)
        self._lock = None


def main(request: Facts) -> None:
    """Answers one JSON line at a time: {"call": "module:function", "arguments": {...}}, of this package."""
    # Closing standard input is the way to stop it.
    for name in native.STOP_SIGNALS:
        signal.signal(getattr(signal, name), signal.SIG_IGN)
    switched = _become_owner(request["site"])
    session = Session(request["state_folder"], request["site"])
    threading.Thread(target=_pulse, daemon=True).start()
    try:
        with contextlib.suppress(*_CALLER_GONE):
            bootstrap.reply({"value": {"switched_user": switched}})
            for line in iter(sys.stdin.buffer.readline, b""):
                bootstrap.reply(_answer(session, json.loads(line)))
    finally:
        session.close()


def _pulse() -> None:
    """A silent TCP connection takes hours to notice that its other end has gone, and the lock is held meanwhile."""
    with contextlib.suppress(OSError):
        while True:
            time.sleep(_PULSE_SECONDS)
            os.write(2, b"\n")


def _answer(session: Session, message: Facts) -> Facts:
    module, _, name = message["call"].partition(":")
    try:
        function = getattr(import_module(f"{__package__}.{module}"), name)
        return {"value": function(session, **message["arguments"])}
    except (OSError, JournalError) as error:
        return {"error": native.shown(describe(error))}


def _become_owner(site: str) -> bool:
    """Root works as the environment's owner: the files stay theirs, and their links lead root nowhere."""
    status = os.stat(files.nearest_existing(site))
    if native.user_id() != 0 or status.st_uid == 0:
        return False
    # The owner may be unable to read this Python's own library.
    calls = (f"{__package__}.{name}" for name in ("exporting", "packages", "runs", "staging"))
    for module in (*calls, "encodings.ascii", "fcntl", "grp", "_strptime"):
        import_module(module)
    rights.become(status.st_uid, status.st_gid)
    return True
