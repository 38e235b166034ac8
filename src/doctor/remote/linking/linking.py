"""Whether each GPU package's libraries would load, found without loading any."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator

from doctor.remote.formats import binaries
from doctor.remote.formats.cuda_names import is_module, is_nvidias
from doctor.remote.formats.elf import ElfError
from doctor.remote.linking.entries import Entries
from doctor.remote.linking.libraries import files_of, is_runtime
from doctor.remote.runtime.facts import Facts, describe, read_text, unknown
from doctor.remote.system import native
from doctor.remote.system.packages import find, module_folder


def collect(facts: Facts, table: Facts) -> Facts:
    if sys.platform == "win32":
        from doctor.remote.linking.windows_loads import DllLoads as Loads
    elif sys.platform == "linux":
        from doctor.remote.linking.components import Loads
    else:
        return {}
    packages = {package["name"]: package for package in reversed(facts["packages"])}
    files = {name: files_of(package) for name, package in packages.items()}
    loads = Loads(facts, files, table)
    for name in sorted(packages, key=lambda name: (name != "torch", name)):
        if is_runtime(packages[name]) or not (files[name] or name in table):
            continue
        try:
            entries = Entries(files[name])
            packages[name]["gpu_interface"] = entries.interface
            loads.add(packages[name], entries)
        except (OSError, ElfError) as error:
            facts["unknowns"].append(unknown(f"Whether {name}'s libraries load", describe(error), name))
    return {
        "linking": {
            "loads": loads.found,
            "overwrites": list(_overwrites(packages, files)),
            "foreign": dict(_foreign(files, loads.plain.machine)),
            "exact_variants": _exact_variants(facts),
            **loads.more_facts(),
        }
    }


def _overwrites(packages: dict[str, Facts], files: dict[str, list[str]]) -> Iterator[Facts]:
    """One for each pair of packages that list the same library with different sizes."""
    listers: dict[str, list[str]] = {}
    for name, paths in files.items():
        for path in paths:
            listers.setdefault(path, []).append(name)
    shared: dict[tuple[str, ...], list[str]] = {}
    for path, names in listers.items():
        if len(names) > 1 and os.path.exists(path):
            shared.setdefault(tuple(names), []).append(path)
    for group, paths in shared.items():
        path = max(paths, key=os.path.getsize)
        relative = native.slashed(os.path.relpath(path, packages[group[0]]["location"]))
        sizes = {name: _recorded_size(packages[name], relative) for name in group}
        winner = next((name for name in group if sizes[name] == os.path.getsize(path)), None)
        for name in group:
            if winner and sizes[name] not in (None, sizes[winner]):
                yield {"path": relative, "loser": name, "winner": winner}


def _recorded_size(package: Facts, path: str) -> int | None:
    record = read_text(os.path.join(package["location"], package["record"], "RECORD")) or ""
    found = re.search(rf"(?m)^{re.escape(path)},[^,\n]*,(\d+)", record)
    return int(found[1]) if found else None


def _foreign(files: dict[str, list[str]], machine: str) -> Iterator[tuple[str, str]]:
    """Some wheels carry helpers for several CPUs, so one library for this CPU clears a package."""
    for name, paths in files.items():
        other = None
        for path in paths:
            try:
                with binaries.opened(path) as elf:
                    other = elf.machine
            except (OSError, ElfError):
                continue
            if other == machine:
                break
        if other and other != machine and _is_compiled(paths):
            yield name, other


def _is_compiled(paths: list[str]) -> bool:
    """A pure-Python package may carry a helper for one CPU, and work without it on the others."""
    return any(is_module(path) or "/_C" in path or is_nvidias(path) for path in paths)


def _exact_variants(facts: Facts) -> dict[str, str]:
    """Some releases of torchaudio refuse a torch whose CUDA differs even in its minor version."""
    folder = module_folder("torchaudio") if find(facts, "torchaudio") else None
    if folder and "ta_version != t_version" in (read_text(f"{folder}/_extension/utils.py") or ""):
        variant = re.search(r"\+(cu\d+)", read_text(f"{folder}/version.py") or "")
        if variant:
            return {"torchaudio": variant[1]}
    return {}
