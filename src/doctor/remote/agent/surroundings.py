"""What must be known of an environment's place before its packages are replaced. It changes nothing."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator

from doctor.remote.agent.files import nearest_existing, why_held
from doctor.remote.journal import records
from doctor.remote.runtime.facts import Facts, list_folder, read_text
from doctor.remote.system import native, packages, sharing

_LOCKS = {"uv.lock": "uv", "poetry.lock": "Poetry", "pdm.lock": "PDM", "Pipfile.lock": "Pipenv"}


def main(request: Facts) -> Facts:
    prefix, site = request["prefix"], nearest_existing(request["site"])
    marker = os.path.join(prefix, "lib", "python" + request["python"], "EXTERNALLY-MANAGED")
    # A container's root may not read another user's process, and all its processes start with one PATH.
    usual_path = os.environ.get("PATH", "") if request["in_container"] else ""
    return {
        "free_bytes": shutil.disk_usage(site).free,
        "externally_managed": os.path.exists(marker),
        "in_use": why_held(_compiled_files(request["site"], request["packages"])),
        "users": sharing.users(prefix if request["has_own_python"] else "", request["site"], usual_path),
        **_lock(prefix, request["packages"]),
    }


def why_unwritable(request: Facts) -> str | None:
    for path in map(nearest_existing, request["paths"]):
        if native.is_read_only(path):
            return "read-only"
        if not os.access(path, os.W_OK):
            return "denied"
    return None


def _compiled_files(site: str, names: list[str]) -> Iterator[str]:
    for record in list_folder(site):
        if record.endswith(".dist-info") and packages.name_of(record) in names:
            listed = records.files_of(site, record)
            yield from (path for path in listed if re.search(f"{native.LIBRARY}$", path))


def _lock(prefix: str, names: list[str]) -> Facts:
    for name, tool in _LOCKS.items():
        path = os.path.join(os.path.dirname(prefix), name)
        text = read_text(path, 2**25) or ""
        if any(f'"{package}"' in text for package in names):
            return {"lock_tool": tool, "lock": path}
    # Poetry keeps environments away from their projects unless it is told otherwise.
    if re.search("/pypoetry/(?:Cache/)?virtualenvs/", prefix):
        return {"lock_tool": "Poetry", "lock": "the project's poetry.lock"}
    return {}
