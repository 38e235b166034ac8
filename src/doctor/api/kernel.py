"""What only the running interpreter can tell: what it holds that is no longer on disk, and whose `pip` it finds."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from doctor.remote.runtime.facts import read_text
from doctor.remote.smoke import locating, owners

_HOOKS = ("00-doctor-", "__editable__")


class Replaced(NamedTuple):
    package: str
    module: str
    loaded: str
    installed: str


def started() -> float:
    return float(psutil.Process().create_time())


def sites() -> list[Path]:
    return [Path(path) for path in sys.path if path.endswith("-packages") and os.path.isdir(path)]


def replaced() -> Iterator[Replaced]:
    """The packages that were installed since the start, and of which another version is loaded."""
    for record in _written_since_start("*.dist-info/RECORD"):
        site, (package, _, version) = record.parents[1], record.parent.stem.partition("-")
        listed = owners.listing(str(site), record.parent.name)
        for module in owners.main_modules(package := package.lower().replace("_", "-"), listed):
            loaded = _loaded_version(module)
            if loaded in ("", version) or not locating.resolved(module, sys.path).startswith(str(site)):
                continue
            # A package's own word for its version need not be that of its metadata, as with torch's `+cu128`.
            files = re.findall(rf"(?m)^({module}(?:/__init__|/\w*(?:version|about)\w*|)\.py),", listed)
            written = rf"""['"]{re.escape(loaded)}['".]"""
            if not re.search(written, "".join(read_text(str(site / file)) or "" for file in files)):
                yield Replaced(package, module, loaded, version)


def unread_hooks() -> list[str]:
    """The start-up files of doctor's fixes and of editable installs that came too late for this process."""
    unread = []
    for path in _written_since_start("*.pth"):
        folder = (read_text(str(path)) or "").partition("\n")[0].strip()
        is_unread = folder not in sys.path if os.path.isabs(folder) else path.name.startswith(_HOOKS)
        if is_unread:
            unread.append(path.name)
    return unread


def site_of_another_pip() -> str | None:
    """The site folder of the `pip` on PATH, unless this interpreter reads it. pip is asked, since it may be a shim."""
    if not (pip := shutil.which("pip")):
        return None
    try:
        said = subprocess.run([pip, "--version"], capture_output=True, input=b"", timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(r"pip \S+ from (.+-packages)[/\\]pip \(python", os.fsdecode(said))
    return found[1] if found and Path(found[1]).resolve() not in map(Path.resolve, sites()) else None


def _written_since_start(pattern: str) -> Iterator[Path]:
    start = started()
    for site in sites():
        if site.stat().st_mtime > start:
            for path in site.glob(pattern):
                with contextlib.suppress(OSError):
                    if path.stat().st_mtime > start:
                        yield path


def _loaded_version(module: str) -> str:
    # A module may work the attribute out, and warn that it is deprecated.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        version = sys.modules[module].__version__
        return str(version) if isinstance(version, str) and version[:1].isdigit() else ""
    return ""
