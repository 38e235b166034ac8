"""[tool.poetry], in the terms of pip and uv. See https://python-poetry.org/docs/dependency-specification/."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from doctor.projects.files.declared import Index, Install
from doctor.projects.files.requirements import RequirementsReader, inside
from doctor.projects.files.texts import Files


def groups_in(poetry: dict[str, Any]) -> dict[str, bool]:
    """Each group, and whether `poetry install` installs it unasked."""
    groups = {name: not group.get("optional") for name, group in poetry.get("group", {}).items()}
    return groups | ({"dev": True} if "dev-dependencies" in poetry else {})


def add_dependencies(
    files: Files,
    path: Path,
    extras: Sequence[str],
    groups: Sequence[str],
    install: Install,
    uses_sources: bool,
) -> None:
    """`main` is the group of the package's own dependencies."""
    poetry = files.table(path)["tool"]["poetry"]
    reader = RequirementsReader(files, install, inside(path.parent))
    for source in poetry.get("source", []) if uses_sources else ():
        if "url" in source:
            is_explicit = source.get("priority") == "explicit"
            install.indexes.append(
                Index("explicit" if is_explicit else "extra", source["url"], source["name"])
            )
            install.settings["index-strategy"] = "unsafe-best-match"
    offered = {str(canonicalize_name(extra)): names for extra, names in poetry.get("extras", {}).items()}
    selected = {canonicalize_name(name) for extra in extras for name in offered.get(extra, [])}
    for keys, table in _tables(poetry, groups):
        for name, value in table.items():
            for entry in value if isinstance(value, list) else [value]:
                entry = {"version": entry} if isinstance(entry, str) else entry
                if name == "python" or (entry.get("optional") and canonicalize_name(name) not in selected):
                    continue
                marker = _marker(entry, extras)
                if uses_sources and entry.get("source", "pypi").lower() != "pypi":
                    tie = {"index": entry["source"]} | ({"marker": marker} if marker else {})
                    install.settings.setdefault("sources", {}).setdefault(canonicalize_name(name), []).append(
                        tie
                    )
                at = files.find(path, "poetry", *keys, name)
                reader.add(requirement_of(name, entry, marker), at, is_editable=bool(entry.get("develop")))


def _tables(
    poetry: dict[str, Any], groups: Sequence[str]
) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    for group in groups:
        if key := {"main": "dependencies", "dev": "dev-dependencies"}.get(group):
            yield (key,), poetry.get(key, {})
        yield ("group", group), poetry.get("group", {}).get(group, {}).get("dependencies", {})


def requirement_of(name: str, entry: dict[str, Any], marker: str) -> str:
    """From a table of Poetry's dependencies or of uv's sources, which have the same keys."""
    extras = f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
    which = _located(entry) or versions(entry.get("version", ""))
    return name + extras + which + (f" ; {marker}" if marker else "")


def _located(entry: dict[str, Any]) -> str:
    """The ` @ ...` of a table that names a git address, a file or a folder."""
    folder = f"#subdirectory={entry['subdirectory']}" if "subdirectory" in entry else ""
    if "git" in entry:
        revision = next((f"@{entry[key]}" for key in ("rev", "tag", "branch") if key in entry), "")
        return f" @ git+{entry['git'].removeprefix('git+')}{revision}{folder}"
    if "path" in entry:
        return f" @ {'' if entry['path'].startswith('/') else './'}{entry['path']}"
    return f" @ {entry['url']}{folder}" if "url" in entry else ""


def _marker(entry: dict[str, Any], extras: Sequence[str]) -> str:
    def decided(found: re.Match[str]) -> str:
        holds = (canonicalize_name(found[2]) in extras) == (found[1] == "==")
        return f"os_name {'==' if holds else '!='} 'posix'"

    markers = [re.sub(r"""extra *([=!]=) *["']([^"']*)["']""", decided, entry.get("markers", ""))]
    if "platform" in entry:
        markers.append(f"sys_platform == '{entry['platform']}'")
    for each in SpecifierSet(versions(entry.get("python", ""))):
        name = "python_full_version" if each.version.count(".") > 1 else "python_version"
        markers.append(f"{name} {each.operator} '{each.version}'")
    return " and ".join(f"({each})" for each in sorted(markers) if each)


def versions(text: str) -> str:
    """As a specifier. Of alternatives, the last is taken."""
    parts = []
    for sign, version in re.findall(r"(\^|~=?|[<>!=]*) *(\d[\w.*+!]*)", text.rpartition("||")[2]):
        numbers = [int(number) for number in re.findall(r"\d+", re.split(r"[^\d.]", version)[0])]
        if sign in ("^", "~"):
            first = next((index for index, number in enumerate(numbers) if number), len(numbers) - 1)
            last = first if sign == "^" else min(1, len(numbers) - 1)
            parts += [f">={version}", "<" + ".".join(map(str, [*numbers[:last], numbers[last] + 1]))]
        else:
            parts.append(f"{sign if sign not in ('', '=') else '=='}{version}")
    return ",".join(parts)
