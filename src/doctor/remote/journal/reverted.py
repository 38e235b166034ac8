"""Notices a fix whose files something has taken away again, as `uv sync` does."""

from __future__ import annotations

import os

from doctor.remote.journal.journal import Run
from doctor.remote.runtime.facts import Facts


def in_run(run: Run) -> list[Facts]:
    if run.state != "applied":
        return []
    found = []
    for change in run.changes:
        placed = (each["path"].replace("\\", "/") for each in change["operations"] if each["placed"])
        marks = [path for path in placed if path.endswith((".dist-info/RECORD", ".pth"))]
        gone = [_title(path) for path in marks if not os.path.lexists(run.absolute(path))]
        if gone:
            chief = min(gone, key=lambda title: (not title.startswith("torch "), title.startswith("nvidia")))
            found.append({"run": run.name, "cause": change.get("cause", ""), "gone": chief})
    return found


def _title(path: str) -> str:
    folder, name = path.split("/")[-2:]
    return folder[: -len(".dist-info")].replace("-", " ", 1) if name == "RECORD" else f"the hook {name}"
