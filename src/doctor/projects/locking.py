"""Runs uv on a copy of a project that holds only its pyproject.toml files, so that no code of the project can run."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli
import tomlkit

from doctor.model.errors import DoctorError
from doctor.projects.files.declared import Lock
from doctor.projects.files.texts import Files
from doctor.repair.scratch import scratch_folder
from doctor.repair.wheels import fetch

_SECONDS = 900
_OUTSIDE_THE_COPY = re.compile(r"""path *= *["'][/~]|file:/|["']-e""")
_FOLDER_KEYS = ("editable", "directory", "virtual")
# Stands for a version that only a build could tell. A lock does not hold such a version.
_ANY_VERSION = "0+any"


def exported(lock: Lock) -> dict[str, Any]:
    """As a pylock.toml."""
    files = Files()
    if "lock-version" in files.table(lock.file):
        return files.table(lock.file)
    flags = [f"--extra={name}" for name in lock.extras]
    flags += [f"--only-group={name}" if lock.only_groups else f"--group={name}" for name in lock.groups]
    flags += [f"--package={name}" for name in lock.members]
    flags += [] if lock.only_groups else ["--no-default-groups"]
    with _skeleton(files, lock.file) as folder:
        arguments = ["export", "--frozen", "--no-build", "--no-emit-local", "--format=pylock.toml", *flags]
        return tomli.loads(fetch.in_project(folder, arguments, _SECONDS))


def locked_again(files: Files, lock: Path, versions: dict[str, str]) -> str:
    """The lock's new text, for the project as `files` has it."""
    with _skeleton(files, lock) as folder:
        for path in Path(str(folder).removesuffix(str(lock.parent.resolve()))).rglob("pyproject.toml"):
            text = path.read_text("utf-8")
            dynamic = set(tomli.loads(text).get("project", {}).get("dynamic", []))
            if dynamic & {"dependencies", "optional-dependencies"} or _OUTSIDE_THE_COPY.search(text):
                raise DoctorError(f"Writing {lock.name} again would run the project's code.")
        upgrades = [f"--upgrade-package={name}=={v.partition('+')[0]}" for name, v in versions.items()]
        fetch.in_project(folder, ["lock", "--no-build", *upgrades], _SECONDS)
        return (folder / "uv.lock").read_text("utf-8").replace(f'version = "{_ANY_VERSION}"\n', "")


@contextmanager
def _skeleton(files: Files, lock: Path) -> Iterator[Path]:
    """Each folder has its whole path inside the copy, so that `../other` leads to the same package."""
    real, packages = lock.parent.resolve(), files.table(lock).get("package", [])
    with scratch_folder() as scratch:

        def copy_of(path: str) -> Path:
            copy = Path(scratch + os.path.normpath(real / path))
            copy.parent.mkdir(parents=True, exist_ok=True)
            return copy

        names = {".": "project"}
        for package in packages:
            source = package.get("source", {})
            names |= {source[key]: package["name"] for key in _FOLDER_KEYS if key in source}
            path = source.get("path", "")
            wheels = path if path.endswith(".whl") else source.get("registry", "")
            if wheels and "://" not in wheels and not os.path.lexists(copy_of(wheels)):
                copy_of(wheels).symlink_to(real / wheels)
        for folder, name in names.items():
            own = real / folder / "pyproject.toml"
            copy = copy_of(f"{folder}/pyproject.toml")
            if not copy.resolve().is_relative_to(Path(scratch).resolve()):
                raise DoctorError(f"{lock} takes wheels from a folder that is also a package.")
            copy.write_text(tomlkit.dumps(_static(files.table(own), name)), "utf-8")
        copy_of("uv.lock").write_text(files.text(lock), "utf-8")
        if (real / "uv.toml").is_file():
            copy_of("uv.toml").write_text(files.text(real / "uv.toml"), "utf-8")
        yield copy_of("uv.lock").parent


def _static(document: dict[str, Any], name: str) -> dict[str, Any]:
    project = dict(document.get("project", {}))
    if "version" in project.get("dynamic", []):
        project["version"] = _ANY_VERSION
        project["dynamic"] = [key for key in project["dynamic"] if key != "version"]
    uv = {key: value for key, value in document.get("tool", {}).get("uv", {}).items() if key != "cache-dir"}
    if not (project or "workspace" in uv):
        project = {"name": name, "version": _ANY_VERSION, "dynamic": ["dependencies"]}
    kept = {key: document[key] for key in ("build-system", "dependency-groups") if key in document}
    return kept | ({"project": project} if project else {}) | {"tool": {"uv": uv}}
