"""Works out the file moves that swap installed packages for staged ones."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import re
import shlex

from doctor.remote.agent import files
from doctor.remote.agent.session import Session
from doctor.remote.journal import records
from doctor.remote.journal.journal import JournalError
from doctor.remote.runtime.facts import Facts, files_under, list_folder
from doctor.remote.system import native

# The two ways in which an installer starts a script.
_SHEBANG = rb"\A#!(?:/bin/sh\n'''exec' [^\n]*python[^\n]*\n' '''|[^\n]*python[^\n]*)\n"


def swap(session: Session, prefix: str | None, site: str, outgoing: list[str], python: str) -> Facts:
    """`prefix` is where the new packages are staged; `outgoing` are metadata folders in `site`."""
    prefix, site = prefix and native.whole(prefix), native.whole(site)
    for record in set(outgoing).difference(list_folder(site)):
        raise JournalError(
            f"The environment has changed since it was scanned: {record} is gone. Run doctor again."
        )
    leaving: set[str] = set()
    staying: dict[str, str] = {}
    for record in list_folder(site):
        if record in outgoing:
            if not os.path.isfile(os.path.join(site, record, "RECORD")):
                raise JournalError(f"{record} has no RECORD, so its files are not known.")
            leaving.update(records.files_of(site, record), files_under(os.path.join(site, record)))
        elif record.endswith(".dist-info"):
            staying.update(dict.fromkeys(records.files_of(site, record), record))
    # A RECORD can name any path, and only the environment is ours to change.
    root = os.path.join(native.root_of(site), "")
    gone = (path for path in sorted(leaving - staying.keys()) if path.startswith(root))
    removable = (path for path in gone if os.path.lexists(path) and not files.is_folder(path))
    placements: dict[str, str | None] = dict.fromkeys(removable)
    if not prefix:
        return {"site": None, "placements": placements}
    staged_site = _site_in(prefix)
    for record in (name for name in list_folder(staged_site) if name.endswith(".dist-info")):
        _point_scripts_at(python, staged_site, record)
        for staged in records.files_of(staged_site, record):
            path = native.whole(os.path.normpath(os.path.join(site, os.path.relpath(staged, staged_site))))
            if path in staying and _is_other_library(path, staged):
                raise JournalError(f"{record[:-10]} would overwrite {path}, of {staying[path][:-10]}.")
            if path.startswith(root) and os.path.lexists(staged):
                placements[path] = staged
    return {"site": native.slashed(staged_site), "placements": placements}


def _site_in(prefix: str) -> str:
    """Its name has the version of the Python that unpacked it."""
    for site in [*native.sites_of(prefix, None), *native.sites_of(os.path.join(prefix, "local"), None)]:
        if any(entry.endswith(".dist-info") for entry in list_folder(site)):
            return site
    raise JournalError("The download holds no package.")


def _is_other_library(path: str, staged: str) -> bool:
    is_library = re.search(native.LIBRARY, os.path.basename(path)) is not None
    return is_library and os.path.exists(path) and os.path.getsize(path) != os.path.getsize(staged)


def _point_scripts_at(python: str, site: str, record: str) -> None:
    """The scripts were written for doctor's own Python."""
    rows = records.rows(os.path.join(site, record, "RECORD"))
    scripts = [row for row in rows if re.match(r"(\.\./)+bin/", row[0])]
    for row in scripts:
        path = os.path.join(site, row[0])
        with open(path, "rb") as file:
            start = file.read(4096)
            shebang = re.match(_SHEBANG, start)
            content = _shebang(python) + start[shebang.end() :] + file.read() if shebang else None
        if content:
            files.write_durably(path, content)
            os.chmod(path, 0o755)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            row[1:] = [f"sha256={digest}", str(len(content))]
    if scripts:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        files.write_durably(os.path.join(site, record, "RECORD"), os.fsencode(text.getvalue()))


def _shebang(python: str) -> bytes:
    if len(python) < 120 and shlex.quote(python) == python:
        return os.fsencode(f"#!{python}\n")
    return os.fsencode(f"#!/bin/sh\n'''exec' {shlex.quote(python)} \"$0\" \"$@\"\n' '''\n")
