"""Finds Python environments by looking at folders, without running anything."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Mapping

from doctor.remote.runtime.facts import Facts, list_folder, read_text
from doctor.remote.system import native
from doctor.remote.system.packages import name_of, normalized

# Reading the files of every environment that a search meets would take too long.
_GPU_IN_NAME = re.compile(r"(?:^|-)(?:gpu|cuda\w*|cu1\d+\w*)(?:-|$)|^nvidia-(?!ml-py)")
_NEVER_HOLD_ONE = {
    "node_modules",
    "site-packages",
    "dist-packages",
    "__pycache__",
    "pkgs",
    "snap",
    "proc",
    "sys",
    "AppData",
    "Windows",
}
# The last two are those of portable bundles, in both spellings.
_INSIDE = ("", ".venv", "venv", "python_embeded", "python_embedded")
_SEARCH_SECONDS = 1.0
_LARGEST_SEARCHED_FOLDER = 300


class RefusedError(Exception):
    """What was named is not an environment or a program."""


def resolve(path: str) -> str:
    """The interpreter that a person means by a path, an environment's folder or a command's name."""
    given, path = path, os.path.expanduser(path)
    if not os.path.dirname(path) and not os.path.exists(path):
        path = which(path, os.environ.get("PATH", "")) or path
    path = os.path.abspath(path)
    if os.path.isdir(path):
        inside = (python_in(os.path.join(path, place)) for place in _INSIDE)
        found = next(filter(None, inside), None)
        if not found and os.path.basename(path) == native.SCRIPTS:
            found = python_in(os.path.dirname(path))
        if found:
            return found
        if not os.access(path, os.R_OK | os.X_OK):
            raise RefusedError(f"{given} cannot be read: permission denied.")
        path = os.path.join(path, native.PYTHONS[0])
        if not os.path.islink(path):
            raise RefusedError(f"{given} is not a Python environment: it has no {native.PYTHONS[0]}.")
    if os.path.islink(path) and not os.path.exists(path):
        raise RefusedError(f"{path} points to {os.path.realpath(path)}, which is gone.")
    if not os.path.exists(path):
        raise RefusedError(f"{given} does not exist.")
    # Running some other program with Python's flags could do anything.
    named_like_one = any("python" in os.path.basename(p).lower() for p in (path, os.path.realpath(path)))
    if not (named_like_one and os.access(path, os.X_OK)):
        raise RefusedError(f"{given} is not a Python interpreter.")
    return path


def which(name: str, search_path: str) -> str | None:
    name += "" if name.lower().endswith(native.EXECUTABLE) else native.EXECUTABLE
    folders = filter(None, search_path.split(os.pathsep))
    candidates = [name] if os.path.dirname(name) else [os.path.join(folder, name) for folder in folders]
    return next((path for path in candidates if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def python_in(prefix: str) -> str | None:
    candidates = (os.path.normpath(os.path.join(prefix, name)) for name in native.PYTHONS)
    return next(filter(os.path.isfile, candidates), None)


def activated_path(python: str, variables: Mapping[str, str]) -> str:
    """PATH with the environment's own programs first. On Windows they need not lie beside the interpreter."""
    folder = os.path.dirname(python)
    scripts = list(filter(os.path.isdir, [os.path.join(folder, native.SCRIPTS)]))
    return os.pathsep.join([folder, *scripts, variables.get("PATH", os.defpath)])


def identity(python: str) -> tuple[str, str]:
    """Equal for two names of one environment's interpreter."""
    prefix = native.prefix_of(python)
    if os.path.exists(os.path.join(prefix, "pyvenv.cfg")):
        return os.path.realpath(prefix), ""
    return "", os.path.realpath(python)


def site_folders(python: str) -> list[str]:
    """Where this interpreter is likely to keep packages."""
    venv = identity(python)[0]
    settings = (read_text(os.path.join(venv, "pyvenv.cfg")) or "") if venv else ""
    sees_base = not venv or re.search(r"(?mi)^include-system-site-packages\s*=\s*true", settings)
    return list(filter(os.path.isdir, native.sites_of(venv, os.path.realpath(python) if sees_base else None)))


def holds_gpu_packages(python: str, table: Facts) -> bool:
    records = [name for folder in site_folders(python) for name in list_folder(folder)]
    names = [name_of(name) for name in records if name.endswith((".dist-info", ".egg-info", ".egg-link"))]
    conda = list_folder(os.path.join(native.prefix_of(python), "conda-meta"))
    names += [normalized(name.rsplit("-", 2)[0]) for name in conda]
    others = (name for name in names if name != "gpu-stack-doctor")
    return any(table.get(name, {}).get("uses_gpu") or _GPU_IN_NAME.search(name) for name in others)


def active() -> str | None:
    """The interpreter of the environment that the person has activated."""
    prefix = os.environ.get("VIRTUAL_ENV")
    conda = os.environ.get("CONDA_PREFIX")
    if not prefix and conda:
        is_root = os.path.isdir(os.path.join(conda, "condabin"))
        prefix = None if is_root or os.environ.get("CONDA_DEFAULT_ENV") == "base" else conda
    return python_in(prefix) if prefix else None


def on_path() -> list[str]:
    return list(filter(os.path.isfile, native.known_pythons()))


def in_usual_places() -> Iterator[str]:
    prefixes = (read_text(os.path.expanduser("~/.conda/environments.txt")) or "").splitlines()
    prefixes.append(os.environ.get("CONDA_PREFIX", ""))
    yield from filter(None, map(python_in, filter(os.path.isabs, prefixes)))
    queue = [(os.path.abspath(os.path.expanduser(folder)), depth) for folder, depth in native.USUAL_PLACES]
    deadline = time.monotonic() + _SEARCH_SECONDS
    # Breadth first, so that running out of time loses only the deepest folders.
    for folder, depth in queue:
        if time.monotonic() > deadline:
            return
        python = python_in(folder)
        if python:
            yield python
            queue.append((os.path.join(folder, "envs"), 1))
        elif depth:
            queue.extend((child, depth - 1) for child in _subfolders(folder))


def _subfolders(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return sorted(
                entry.path
                for _, entry in zip(range(_LARGEST_SEARCHED_FOLDER), entries)
                if entry.is_dir()
                and entry.name not in _NEVER_HOLD_ONE
                and (not entry.name.startswith(".") or "env" in entry.name)
            )
    except OSError:
        return []
