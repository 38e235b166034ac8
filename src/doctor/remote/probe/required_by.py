"""Which packages and scripts import a GPU package without a `try` or an `if`, and so cannot start without it."""

from __future__ import annotations

import os
import re

from doctor.remote.linking.libraries import modules_of
from doctor.remote.runtime.facts import Facts, list_folder, read_text
from doctor.remote.system import native
from doctor.remote.system.packages import module_folder, normalized

_IMPORT = re.compile(r"\n(?:import ([\w.]+)|from (\.*)([\w.]*) import \(?\s*([\w, ]*))")
_TOP_IMPORT = re.compile(r"\n(?:import|from) (\w+)")
_NAME = re.compile(r"[\w.-]+")
_MOST_FILES = 60
# Imports stand at the top of a file.
_HEAD = 2**13


def collect(facts: Facts, table: Facts) -> Facts:
    packages = {package["name"]: package for package in reversed(facts["packages"])}
    loads = facts.get("linking", {}).get("loads", ())
    faulty = {load["package"] for load in loads if load["problems"]}
    waiting = [name for name, package in packages.items() if name in faulty or _may_fail(package, table)]
    if not waiting:
        return {}
    requirers: dict[str, list[str]] = {}
    for name, package in packages.items():
        for line in package["requires"]:
            if "extra ==" not in line and (needed := _NAME.match(line)):
                requirers.setdefault(normalized(needed[0]), []).append(name)
    imported: dict[str, set[str]] = {}
    for name in waiting:
        for user in dict.fromkeys(requirers.get(name, ())):
            if user not in imported:
                imported[user] = _imports(packages[user])
            if user != name and imported[user].intersection(modules_of(packages[name])):
                packages[user].setdefault("imports", []).append(name)
                waiting += [] if user in waiting else [user]
    if required := [name for name in waiting if name in requirers]:
        named = _named_to_pip([package for name, package in packages.items() if name in requirers])
        scripted = _imports_of_scripts(packages[required[0]]["location"])
        for name in required:
            if name in named or scripted.intersection(modules_of(packages[name])):
                packages[name]["is_asked_for"] = True
    return {}


def _named_to_pip(dependencies: list[Facts]) -> set[str]:
    """Reads pip's REQUESTED marks. uv marks every package, and so does pip when it installs a frozen list."""
    by_pip = [package for package in dependencies if package.get("installer") == "pip"]
    marked = {p["name"] for p in by_pip if os.path.exists(f"{p['location']}/{p['record']}/REQUESTED")}
    return marked if 2 * len(marked) <= len(by_pip) else set()


def _imports_of_scripts(site: str) -> set[str]:
    """Reads the scripts at the top of the project that holds this environment."""
    folder, name = os.path.split(native.root_of(site))
    if name not in (".venv", "venv"):
        return set()
    paths = [f"{folder}/{name}" for name in list_folder(folder) if name.endswith(".py")][:_MOST_FILES]
    sources = (read_text(path, _HEAD) for path in paths if os.path.isfile(path))
    return {module for source in sources for module in _TOP_IMPORT.findall(f"\n{source}")}


def _may_fail(package: Facts, table: Facts) -> bool:
    row = table.get(package["name"], {})
    may_suit_no_gpu = (package.get("gpu_interface") == "cuda" or row) and not row.get("always")
    return bool(may_suit_no_gpu or package.get("gone") or package.get("numpy_1_module"))


def _imports(package: Facts) -> set[str]:
    """What its __init__.py leads to. Where that imports none of its own modules, what those beside it do."""
    top = "".join(modules_of(package)[:1])
    # An editable package's files are in its project.
    root = (package.get("editable") and top and module_folder(top)) or os.path.join(package["location"], top)
    found: set[str] = set()
    queue = [f"{root}/__init__.py"] if top else []
    for index, path in enumerate(queue):
        if index == _MOST_FILES:
            break
        for plain, dots, module, names in _IMPORT.findall("\n" + (read_text(path, _HEAD) or "")):
            parts = [part for part in (plain or module).split(".") if part]
            if not dots and parts[:1] != [top]:
                found.update(parts[:1])
                continue
            above = os.path.normpath(os.path.join(path, *[".."] * len(dots)))
            base = above if dots else os.path.dirname(root)
            inner = [parts] if parts[not dots :] else [[*parts, name] for name in re.findall(r"\w+", names)]
            for each in inner:
                stems = (os.path.join(base, *each[: length + 1]) for length in range(len(each)))
                files = (file for stem in stems for file in (f"{stem}.py", f"{stem}/__init__.py"))
                queue += [file for file in files if file not in queue and os.path.exists(file)]
        if len(queue) == 1:
            queue += [f"{root}/{n}" for n in list_folder(root) if n.endswith(".py") and n != "__init__.py"]
    return found
