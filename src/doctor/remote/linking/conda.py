"""conda's packages of programs and libraries, which have no wheel's metadata."""

from __future__ import annotations

import os
import re
import sys
from functools import lru_cache

from doctor.remote.formats.cuda_names import is_nvidias
from doctor.remote.runtime.facts import Facts, list_folder, read_text
from doctor.remote.system import native
from doctor.remote.system.packages import normalized

RECORDS = "conda-meta/"
# A record's keys are sorted, so `depends` comes before the long lists of files.
_HEAD = 2**13
_LIBRARY = re.compile(f'"((?:lib|lib64|bin|Library/bin)/[^"]*{native.LIBRARY})"')


def collect(facts: Facts, table: Facts) -> Facts:
    """Adds those that the person asked for, and that were built with CUDA or have a build that is."""
    records = _records()
    depends = {name: _depends(record) for name, record in records.items()}
    needed = {other for names in depends.values() for other in names}
    specs = re.findall(r"(?m)^# \w+ specs: (.*)", read_text(f"{sys.prefix}/{RECORDS}history") or "")
    asked = {normalized(name) for name in re.findall(r"""['"](?:[^'":]*::)?([\w.-]+)""", "".join(specs))}
    taken = {package["name"] for package in facts["packages"]}
    for name, record in records.items():
        may_use_gpu = name in table or any("cuda" in other or is_nvidias(other) for other in depends[name])
        if not may_use_gpu or name in taken or (name in needed and name not in asked):
            continue
        is_pythons = "python" in depends[name] and "-info/" in (read_text(f"{sys.prefix}/{record}") or "")
        if (not is_pythons and not all(map(is_nvidias, libraries(sys.prefix, record)))) or name in table:
            version, location = record.rsplit("-", 2)[1], native.slashed(sys.prefix)
            package = {"name": name, "version": version, "location": location, "record": record}
            facts["packages"].append({**package, "installer": "conda", "editable": False, "requires": []})
    return {}


def libraries(prefix: str, record: str) -> list[str]:
    text = (read_text(f"{prefix}/{record}", 2**25) or "").partition('"files"')[2].partition("]")[0]
    paths = (native.slashed(os.path.join(prefix, path)) for path in _LIBRARY.findall(text))
    return [path for path in paths if not os.path.islink(path)]


def libraries_for(name: str) -> list[str]:
    """conda keeps the libraries of the Python package X in the package libX."""
    record = _records().get(f"lib{name}")
    return libraries(sys.prefix, record) if record else []


@lru_cache(maxsize=None)
def _records() -> dict[str, str]:
    names = (name for name in list_folder(f"{sys.prefix}/{RECORDS}") if name.endswith(".json"))
    return {normalized(name.rsplit("-", 2)[0]): RECORDS + name for name in names if name.count("-") > 1}


def _depends(record: str) -> list[str]:
    listed = (read_text(f"{sys.prefix}/{record}", _HEAD) or "").partition('"depends"')[2].partition("]")[0]
    return [normalized(name) for name in re.findall(r'"([\w.-]+)[^"]*"', listed)]
