"""What doctor can ask of an environment's journal."""

from __future__ import annotations

import os

from doctor.remote.agent import files
from doctor.remote.agent.journal import Run
from doctor.remote.agent.session import Session
from doctor.remote.journal.journal import JournalError, run_names, size_of
from doctor.remote.journal.later_changes import LaterChanges
from doctor.remote.runtime.facts import Facts
from doctor.remote.system import native


def begin(session: Session) -> None:
    session.lock()
    for run in Run.all(session.state_folder):
        if run.is_interrupted:
            raise JournalError(f"Run {run.name} was interrupted. Run `doctor undo` first.")


def apply(session: Session, description: Facts, placements: dict[str, str | None]) -> str:
    if session.run is None or not session.run.changes:
        session.run = Run.begin(session.state_folder, session.site)
    count = len(session.run.changes)
    placements = {native.whole(path): staged and native.whole(staged) for path, staged in placements.items()}
    try:
        session.run.apply(description, placements, session.site_status)
    except OSError:
        # Staged files go first, in case the disk is full.
        files.remove(session.staging)
        if len(session.run.changes) > count:
            rollback_last(session)
        raise
    return session.run.name


def rollback_last(session: Session) -> None:
    assert session.run
    session.run.rollback_last()


def commit(session: Session) -> None:
    assert session.run
    session.run.save("applied")
    session.kept = len(session.run.changes)


def history(session: Session) -> list[Facts]:
    return [_summary(run) for run in Run.all(session.state_folder) if run.state != "undone"]


def later_changes(session: Session, name: str) -> Facts:
    """The lock is held from here on, so the answer stays true."""
    session.lock()
    return LaterChanges(_named(session, name)).facts()


def check_order(session: Session, name: str) -> None:
    session.lock()
    run = _named(session, name)
    has_tools = any(path.startswith(f".doctor{os.sep}") for path in run.paths)
    for later in reversed(Run.all(session.state_folder)):
        builds_on_it = has_tools or later.paths & run.paths
        if int(later.name) > int(name) and later.state != "undone" and builds_on_it:
            raise JournalError(f"Run {later.name} may build on run {name}. Undo that one first.")


def undo(session: Session, name: str) -> Facts:
    check_order(session, name)
    run = _named(session, name)
    changes, summary = LaterChanges(run), _summary(run)
    if changed := [*changes.packages, *changes.files]:
        raise JournalError(f"{changed[0]} has changed since run {name}.")
    run.undo(changes.kept)
    return summary


def dismiss(session: Session, name: str) -> Facts:
    session.lock()
    run = _named(session, name)
    summary = _summary(run)
    run.dismiss()
    return summary


def clear_leftovers(session: Session) -> int:
    """Deletes what interrupted runs left outside any journal, and gives its size."""
    if not os.path.isdir(session.state_folder):
        return 0
    session.lock()
    in_force = [run.name for run in Run.all(session.state_folder) if run.state != "undone"]
    size = session.cleared_bytes
    for name in set(run_names(session.state_folder)).difference(in_force):
        backups = os.path.join(session.state_folder, "runs", name, "backup")
        size += size_of(backups)
        files.remove(backups)
    return size


def _named(session: Session, name: str) -> Run:
    for run in Run.all(session.state_folder):
        if run.name == name and run.state != "undone":
            return run
    raise JournalError(f"Run {name} has been undone by another doctor.")


def _summary(run: Run) -> Facts:
    return {
        "run": run.name,
        "started": run.record.get("started", ""),
        "state": run.state,
        "fixes": [{key: each.get(key, "") for key in ("fix", "cause", "summary")} for each in run.changes],
        "rollout": run.changes[0].get("rollout", "") if run.changes else "",
        "backup_bytes": size_of(run.backups),
    }
