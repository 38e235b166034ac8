"""The day on which a checkout's unpinned requirements meant what its author ran."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from doctor.remote.system.commits import CODE, last_commit

_NOT_SOURCE = ("node_modules", "site-packages", "__pycache__", "build")
_MOST_FILES = 20_000


def date_of(folder: Path) -> tuple[datetime, str]:
    """With what it is the date of."""
    if day := last_commit(str(folder)):
        return datetime.fromisoformat(day), "the last commit to its code"
    times = (path.stat().st_mtime for path in files_in(folder) if any(map(path.match, CODE)))
    newest = datetime.fromtimestamp(max(times, default=folder.stat().st_mtime), UTC)
    doubt = ", since git cannot read its commits. --as-of names another" if (folder / ".git").exists() else ""
    return min(newest, datetime.now(UTC)), f"its newest file{doubt}"


def files_in(folder: Path) -> Iterator[Path]:
    """Without hidden folders and environments."""
    count = 0
    for top, folders, names in os.walk(folder):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        folders[:] = (
            [] if is_environment else sorted(n for n in folders if n[0] != "." and n not in _NOT_SOURCE)
        )
        yield from (path for name in sorted(names) if (path := Path(top, name)).is_file())
        if (count := count + len(names)) > _MOST_FILES:
            return
