"""The versions in a uv.lock, poetry.lock, pdm.lock or pylock.toml."""

from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from doctor.projects.files.declared import Index, Install, Line, Lock
from doctor.projects.files.texts import Files


def locked(files: Files, path: Path) -> list[Line]:
    """Each with the line of its name."""
    document, texts = files.table(path), files.text(path).split("\n")
    numbers = {line[8:-1]: number for number, line in enumerate(texts, 1) if line.startswith('name = "')}
    lines = []
    for package in document.get("package") or document.get("packages") or []:
        marker = package.get("markers", "")
        marker = marker.get("main", "") if isinstance(marker, dict) else marker
        written = f"{package['name']}=={package.get('version', 0)}"
        # An extra in Poetry's markers is the project's, and means nothing in a constraint.
        written += f" ; {marker}" if marker and "extra" not in marker else ""
        lines.append(Line(path, numbers.get(package["name"], 1), written, Requirement(written)))
    return lines


def read_alone(files: Files, path: Path, kind: str, extras: Sequence[str]) -> Install:
    """A lock with no pyproject.toml beside it."""
    install = Install(locked(files, path), no_deps=True)
    if kind == "poetry.lock":
        sources = (package.get("source", {}) for package in files.table(path).get("package", []))
        urls = dict.fromkeys(source["url"] for source in sources if source.get("type") == "legacy")
        install.indexes = [Index("extra", url) for url in urls]
    else:
        install.lock = Lock(path, list(extras))
    return install


def is_current(files: Files, path: Path, install: Install) -> bool:
    """Whether it has a version for each requirement, from the index that the requirement is tied to."""
    versions: dict[str, list[str]] = {}
    for pin in locked(files, path):
        versions.setdefault(pin.name, []).append(next(iter(pin.requirement.specifier)).version)
    overridden = {line.name for line in install.overrides}
    for line in (*(each for each in install.lines if each.name not in overridden), *install.overrides):
        fitting = line.requirement.specifier.filter(versions.get(line.name, []), prereleases=True)
        is_needed = line.name in versions or (line in install.lines and not line.requirement.marker)
        if is_needed and files.applies(line.requirement.marker) and not any(fitting):
            return False
    registries = {
        (str(canonicalize_name(each["name"])), _without_login(each.get("source", {}).get("registry", "")))
        for each in files.table(path).get("package", [])
    }
    urls = {each.name: _without_login(each.url) for each in install.indexes if each.url.startswith("http")}
    return path.name != "uv.lock" or all(
        any((name, urls[entry["index"]]) in registries for entry in entries)
        for name, entries in install.settings.get("sources", {}).items()
        if name in versions and all(entry["index"] in urls for entry in entries)
    )


def _without_login(url: str) -> str:
    return url.partition("://")[2].rpartition("@")[2].rstrip("/")
