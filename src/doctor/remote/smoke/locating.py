"""Finds where a module is, or why it is not there, by looking at files. Nothing is imported."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import os
import re
import sys
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from typing import Iterator

from doctor.remote.journal import records
from doctor.remote.runtime import secrets
from doctor.remote.runtime.facts import Facts, read_text
from doctor.remote.system import interpreters, native
from doctor.remote.system.commits import last_commit

_LEVELS_UP = 4
_REQUIREMENTS = ("requirements.txt", "pyproject.toml")
_STANDARD = os.path.dirname(os.__file__)


def from_files(asked: Facts) -> Facts:
    """`folder` is the one that Python had put first on the program's path. `file` is the program's last own one."""
    module, top = asked["module"], asked["module"].partition(".")[0]
    folder = [os.path.abspath(asked["folder"])] if asked["folder"] else []
    project = list(_folders_above(asked["file"] or os.path.join(asked["folder"], "-")))
    found: Facts = {"installed": "", **_requirements(project), **_state_of(asked["packages"], asked)}
    # The folder that a command happens to run in is no caller.
    if found.get("requirements_file") and os.path.isfile(asked["file"]):
        found["checkout_day"] = last_commit(os.path.dirname(found["requirements_file"]))
    if not module:
        return found
    is_built_in = top in sys.builtin_module_names
    installed = top if is_built_in else resolved(top, list(filter(is_installed, sys.path)))
    seen = installed if is_built_in else resolved(top, [*folder, *sys.path]) or _through_a_hook(top)
    roots = [*project, *(os.path.join(each, "src") for each in project), os.getcwd()] if folder else []
    return {
        **found,
        "installed": installed,
        "is_standard": is_built_in or (installed.startswith(_STANDARD) and "-packages" not in installed),
        "own": seen if seen != installed else "",
        "own_root": next((root for root in roots if _holds(root, module)), ""),
        "other_python": "" if seen else _other_python(top, project, asked["doctors_prefix"]),
    }


def is_installed(path: str) -> bool:
    """Whether it lies among installed packages or in Python's own library."""
    return bool(re.search(r"(?:site|dist)-packages|[/\\]DLLs\b", path)) or path.startswith(_STANDARD)


def resolved(top: str, path: list[str]) -> str:
    """The file that `import top` reads, or the folder of a package that has no __init__.py."""
    spec = PathFinder.find_spec(top, path)
    return (spec.origin or next(iter(spec.submodule_search_locations or ()), "")) if spec else ""


def _through_a_hook(top: str) -> str:
    """An editable install may bring a finder of its own."""
    for finder in sys.meta_path:
        if "editable" in getattr(finder, "__module__", ""):
            spec = finder.find_spec(top, None)
            if spec:
                return spec.origin or top
    return ""


def _holds(root: str, module: str) -> bool:
    stem = os.path.join(root, *module.split("."))
    if any(os.path.isfile(stem + suffix) for suffix in (".py", *EXTENSION_SUFFIXES)):
        return True
    # A folder of data or results, such as wandb/, is no module.
    with contextlib.suppress(OSError):
        return any(name.endswith(".py") for name in os.listdir(stem))
    return False


def _folders_above(path: str) -> Iterator[str]:
    """The nearest first, up to the root of the checkout. A shared folder such as /tmp is nobody's project."""
    folder = os.path.dirname(os.path.abspath(path))
    for _ in range(_LEVELS_UP):
        yield folder
        parent = os.path.dirname(folder)
        is_outside = parent in (os.path.expanduser("~"), os.path.dirname(parent))
        if is_outside or os.path.exists(os.path.join(folder, ".git")) or not os.path.isdir(parent):
            return
        if os.name == "posix" and os.stat(parent).st_mode & 0o002:
            return
        folder = parent


def _requirements(project: list[str]) -> Facts:
    for path in (os.path.join(folder, name) for folder in project for name in _REQUIREMENTS):
        text = read_text(path, 2**18)
        if text:
            return {"requirements_file": native.slashed(path), "requirements": secrets.redact(text)}
    return {}


def _other_python(top: str, project: list[str], doctors_prefix: str) -> str:
    """One that the person may have meant, and that has the module."""
    meant = [interpreters.active()]
    meant += [
        interpreters.python_in(os.path.join(each, name)) for each in project for name in (".venv", "venv")
    ]
    if sys.prefix == sys.base_prefix:
        meant += [interpreters.which(name, os.environ.get("PATH", "")) for name in ("python", "python3")]
    others = {interpreters.identity(sys.executable)[::-1], ("", doctors_prefix)}
    for python in filter(None, meant):
        is_another = interpreters.identity(python)[::-1] not in others
        if is_another and resolved(top, interpreters.site_folders(python)):
            return python
    return ""


def _state_of(packages: list[list[str]], asked: Facts) -> Facts:
    """Whether one of these packages was installed while the program ran, or has lost or changed a file that matters."""
    found: Facts = {}
    # The name may be that of a module too.
    parts = [*asked["module"].split("."), asked["name"]]
    stems = ["/".join(parts[: length + 1]) for length in range(len(parts))]
    own = re.compile(rf"(?:{'|'.join(map(re.escape, stems))})(?:\.py|/__init__\.py|(\.[\w-]+)?\.(?:so|pyd))")
    for name, location, record in packages:
        listing = os.path.join(location, record, "RECORD")
        with contextlib.suppress(OSError):
            if asked["began"] is not None and os.stat(listing).st_mtime > asked["now"] - asked["began"]:
                found.setdefault("replaced", name)
        rows = [
            row for row in records.rows(listing) if own.fullmatch(row[0]) or row[0] == asked["last_in_site"]
        ]
        for path, digest, *_ in rows:
            how = _damage(os.path.join(location, path), digest, [row[0] for row in rows])
            if how:
                found.setdefault("damage", {"package": name, "file": path, "how": how})
    return found


def _damage(path: str, digest: str, beside: list[str]) -> str:
    if not os.path.exists(path):
        return "gone"
    if not path.endswith(".py"):
        # A wheel may hold one build of a module for each Python.
        tags = (re.sub(r"^[^.]*", "", os.path.basename(each)) for each in beside)
        return "" if any(tag in EXTENSION_SUFFIXES for tag in tags) else "foreign"
    with contextlib.suppress(OSError), open(path, "rb") as file:
        data = file.read()
        now = "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        if digest.startswith("sha256=") and len(digest) == len(now) and digest != now:
            return "changed" if data.strip(b"\0") else "empty"
    return ""
