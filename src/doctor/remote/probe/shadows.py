"""Copies on PYTHONPATH or in the user's site folder that Python imports instead of the environment's own."""

from __future__ import annotations

import os
import site
import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder

from doctor.remote.journal import records
from doctor.remote.runtime.facts import Facts, list_folder
from doctor.remote.system import native


def collect(facts: Facts) -> Facts:
    outside = _outside_folders(facts)
    own_sites = [folder for folder in map(native.slashed, site.getsitepackages()) if folder not in outside]
    if facts["kind"] == "system":
        # Newer packages are meant to go over those of the Linux distribution.
        own_sites = [facts["site"]]
    names = _names_in(outside) & _names_in(own_sites)
    by_place = {(each["name"], each["location"]): each for each in reversed(facts["packages"])}
    shadows = []
    for package in facts["packages"]:
        modules = _modules(package) if names and package["location"] in own_sites else []
        for module in names.intersection(modules):
            folder = _imported_from(module, list(outside))
            copy = by_place.get((package["name"], folder))
            if folder and (copy or len(modules) == 1):
                shadow = {"package": package["name"], "own_version": package["version"], "folder": folder}
                shadows.append({**shadow, "version": copy and copy["version"]})
                break
    return {"outside_folders": outside, "shadows": shadows}


def _outside_folders(facts: Facts) -> dict[str, str]:
    """Each with what puts it on the path."""
    named = os.environ.get("PYTHONPATH", "").split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    sources = {native.slashed(os.path.abspath(entry)): "PYTHONPATH" for entry in named}
    user_site = native.slashed(site.USER_SITE or "")
    if user_site:
        sources.setdefault(user_site, "user site")
    own = {os.path.realpath(folder) for folder in (facts["site"], *site.getsitepackages())}
    if facts["kind"] != "system" and facts["site"] == user_site:
        own.discard(os.path.realpath(facts["site"]))
    return {
        entry: sources[entry]
        for entry in map(native.slashed, sys.path)
        if entry in sources and os.path.realpath(entry) not in own
    }


def _names_in(folders: Iterable[str]) -> set[str]:
    names = {name.partition(".")[0] for folder in folders for name in list_folder(folder)}
    return names - {"", "__pycache__"}


def _modules(package: Facts) -> list[str]:
    rows = records.rows(os.path.join(package["location"], package["record"], "RECORD"))
    code = (row[0] for row in rows if row[0].endswith((".py", ".so", ".pyd")))
    modules = {top for path in code if (top := path.partition("/")[0].partition(".")[0]).isidentifier()}
    # Some wheels also ship a folder such as `tests`, which is nobody's copy of them.
    return [m for m in modules if m.lower() == package["name"].replace("-", "_")] or sorted(modules)


def _imported_from(module: str, folders: list[str]) -> str | None:
    """A folder without __init__.py hides nothing: Python goes on looking."""
    spec = PathFinder.find_spec(module)
    if spec is None or not spec.origin:
        return None
    holder = os.path.dirname(os.path.dirname(spec.origin) if spec.submodule_search_locations else spec.origin)
    return native.slashed(holder) if native.slashed(holder) in folders else None
