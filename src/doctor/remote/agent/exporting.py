"""Lays staged files out as the build context of a derived image."""

from __future__ import annotations

import os

from doctor.remote.agent import files, staging
from doctor.remote.agent.session import Session
from doctor.remote.runtime.facts import Facts


def gather(session: Session, site: str, placements: dict[str, str | None]) -> Facts:
    """Folder N of the result holds what goes into `destinations[N]`, once the paths in `removed` are gone."""
    folder = staging.new_folder(session)
    destinations: list[str] = []
    for path, staged in sorted(placements.items()):
        if staged:
            destination = site if path.startswith(site + "/") else os.path.dirname(path)
            if destination not in destinations:
                destinations.append(destination)
            number = destinations.index(destination)
            files.move(staged, f"{folder}/{number}/{os.path.relpath(path, destination)}")
    # Whoever the image runs as must be able to read them, whatever doctor's umask was.
    for top, _, names in os.walk(folder):
        for path in (top, *(os.path.join(top, name) for name in names)):
            mode = os.lstat(path).st_mode
            if not os.path.islink(path):
                os.chmod(path, mode | (0o055 if mode & 0o100 else 0o044))
    return {
        "folder": folder,
        "destinations": destinations,
        "removed": _collapsed({path for path in placements if os.path.lexists(path)}, site),
        "owner": f"{os.geteuid()}:{os.getegid()}",
    }


def _collapsed(going: set[str], site: str) -> list[str]:
    """A folder stands for its files when nothing but bytecode would be left in it."""
    folders = set()
    for path in going:
        while (path := os.path.dirname(path)).startswith(site + "/"):
            folders.add(path)
    for folder in sorted(folders, key=len, reverse=True):
        entries = {os.path.join(folder, name) for name in os.listdir(folder) if name != "__pycache__"}
        if entries <= going:
            going.add(folder)
    return sorted(path for path in going if not any(parent in going for parent in _parents(path)))


def _parents(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:length]) for length in range(2, len(parts))]
