"""The dependencies of a package in a folder, from its pyproject.toml, setup.cfg or setup.py."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from doctor.projects.files import poetry, setup_py, uv_settings
from doctor.projects.files.declared import TORCH_STACK, Install, Position, Source, Unread
from doctor.projects.files.requirements import RequirementsReader, inside
from doctor.projects.files.setup_py import Entry
from doctor.projects.files.texts import Files, joined
from doctor.repair.wheels.resolving import name_in


class Package:
    def __init__(self, files: Files, folder: Path) -> None:
        self._files, self.folder, self._path = files, folder, folder / "pyproject.toml"
        document = files.table(self._path)
        self._tool = document.get("tool", {})
        self._uv, self._groups = self._tool.get("uv", {}), document.get("dependency-groups", {})
        project, self._poetry = document.get("project", {}), self._tool.get("poetry", {})
        dynamic = set(project.get("dynamic", []))
        is_static = self._poetry or (project and not dynamic & {"dependencies", "optional-dependencies"})
        setup = setup_py.Setup() if is_static else setup_py.read(files, folder)
        name = project.get("name") or self._poetry.get("name") or setup.name
        self.name = canonicalize_name(name) if name else None
        of_poetry = poetry.versions(self._poetry.get("dependencies", {}).get("python", ""))
        self.pythons: str = (project.get("requires-python") or of_poetry or setup.pythons).strip()
        entries = setup.entries | dict(self._dynamic_entries())
        if "dependencies" in dynamic and not self._poetry and "" not in entries:
            entries[""] = [Unread(self._path, 1, "It leaves its dependencies to its build.")]
        elif project and "dependencies" not in dynamic:
            entries[""] = self._listed(project.get("dependencies", []), "project", "dependencies")
        for extra, lines in project.get("optional-dependencies", {}).items():
            entries[extra] = self._listed(lines, "project", "optional-dependencies", extra)
        entries |= {extra: [] for extra in self._poetry.get("extras", {}) if extra not in entries}
        self._entries = {str(canonicalize_name(extra)): own for extra, own in entries.items()}
        has_setup = bool(setup.name) or (folder / "setup.py").is_file()
        self.file = (
            self._path if is_static or not has_setup else inside(folder)("setup.py") or folder / "setup.cfg"
        )
        self.is_installable = (
            bool(project or self._poetry or has_setup)
            and self._poetry.get("package-mode", True)
            and self._uv.get("package", True)
        )

    @property
    def extras(self) -> dict[str, bool]:
        """Each, and whether it names torch."""
        return {
            extra: any(isinstance(each, tuple) and name_in(each[0]) in TORCH_STACK for each in entries)
            or "torch" in self._poetry.get("extras", {}).get(extra, [])
            for extra, entries in self._entries.items()
            if extra
        }

    @property
    def groups(self) -> dict[str, bool]:
        """Each, and whether uv or Poetry installs it unasked."""
        names = [*self._groups, *(["dev"] if "dev-dependencies" in self._uv else [])]
        defaults = "all" if self._poetry else self._uv.get("default-groups", ["dev"])
        of_uv = {name: defaults == "all" or name in defaults for name in names}
        return of_uv | poetry.groups_in(self._poetry)

    def add_to(
        self, install: Install, extras: Sequence[str], groups: Sequence[str] = ("main",), tool: str = "pip"
    ) -> None:
        """`main` is the group of its own dependencies. pip does not read the sources that uv and Poetry do."""
        reader = RequirementsReader(self._files, install, inside(self.folder))
        chosen: list[str] = ["", *map(canonicalize_name, extras)] if "main" in groups else []
        waiting = [each for extra in chosen for each in self._entries.get(extra, [])]
        waiting += self._in_groups(groups)
        for entry in waiting:
            if isinstance(entry, Unread):
                install.unread.append(entry)
            elif isinstance(entry, Path):
                reader.read_file(entry)
            elif name_in(entry[0]) == self.name:
                more = sorted(set(map(canonicalize_name, Requirement(entry[0]).extras)).difference(chosen))
                waiting += [each for extra in more for each in self._entries.get(extra, [])]
                chosen += more
            elif tool != "uv" or not self._add_from_source(install, *entry, chosen, groups):
                reader.add(*entry)
        if self._poetry:
            poetry.add_dependencies(self._files, self._path, chosen, groups, install, tool != "pip")

    def _add_from_source(
        self, install: Install, written: str, at: Position, extras: Sequence[str], groups: Sequence[str]
    ) -> bool:
        """Follows [tool.uv.sources]. True where the package comes from no index."""
        files, name = self._files, name_in(written)
        root = uv_settings.workspace_root(files, self.folder)
        for folder in (self.folder, root):
            uv = uv_settings.own_table(files, folder)
            own = [value for key, value in uv.get("sources", {}).items() if canonicalize_name(key) == name]
            if own:
                break
        else:
            return False
        entries = [
            {key: value for key, value in entry.items() if key not in ("extra", "group")}
            for entry in (own[0] if isinstance(own[0], list) else own)
            if canonicalize_name(entry.get("extra", "")) in ("", *extras)
            and entry.get("group") in (None, *groups)
            if files.applies(entry.get("marker"))
        ]
        if indexed := [entry for entry in entries if "index" in entry]:
            names = [entry["index"] for entry in indexed]
            uv_settings.add_indexes(
                folder, [e for e in uv.get("index", []) if e.get("name") in names], install
            )
            install.settings.setdefault("sources", {})[name] = indexed
        if indexed or not entries:
            return False
        try:
            requirement = Requirement(written)
        except InvalidRequirement:
            return False
        for entry in entries:
            if entry.get("workspace"):
                member = uv_settings.members(files, root).get(name, folder / name)
                entry |= {"path": os.path.abspath(member), "editable": True}
            markers = " and ".join(f"({each})" for each in (requirement.marker, entry.get("marker")) if each)
            text = poetry.requirement_of(name, entry | {"extras": requirement.extras}, markers)
            reader = RequirementsReader(files, install, inside(folder))
            reader.add(text, at, written=written, is_editable=bool(entry.get("editable")))
        return True

    def _listed(self, lines: list[Any], *keys: str) -> list[Entry]:
        if isinstance(lines, str) or not all(isinstance(line, str) for line in lines):
            raise TypeError(f"{keys[-1]} is not a list of strings")
        return [(line.strip(), self._files.find(self._path, *keys, value=line)) for line in lines]

    def _dynamic_entries(self) -> Iterator[tuple[str, list[Entry]]]:
        """The requirements files that setuptools, or Hatch's plugin for them, is told to read."""
        dynamic = self._tool.get("setuptools", {}).get("dynamic", {})
        hatch = self._tool.get("hatch", {}).get("metadata", {}).get("hooks", {}).get("requirements_txt", {})
        tables = {"": dynamic.get("dependencies", {}), **dynamic.get("optional-dependencies", {})}
        named = {extra: table.get("file") for extra, table in tables.items()}
        named |= hatch.get("optional-dependencies", {})
        named[""] = named[""] or hatch.get("files")
        for extra, names in named.items():
            if names:
                names = [names] if isinstance(names, str) else names
                yield extra, [joined(self.folder, name) for name in names]

    def _in_groups(self, groups: Sequence[str]) -> Iterator[Entry]:
        waiting = list(groups)
        for group in waiting:
            entries = self._groups.get(group, [])
            yield from self._listed([e for e in entries if isinstance(e, str)], "dependency-groups", group)
            included = (each["include-group"] for each in entries if not isinstance(each, str))
            waiting += [name for name in included if name not in waiting]
        if "dev" in waiting:
            yield from self._listed(self._uv.get("dev-dependencies", []), "uv", "dev-dependencies")


def read_folders(files: Files, install: Install, tool: str = "pip") -> None:
    """Adds the dependencies of each local folder that the install names, and of those that they name."""
    seen: dict[tuple[str, tuple[str, ...]], Source] = {}
    for source in install.sources:
        if seen.setdefault((source.location, source.extras), source) is not source or source.is_read:
            continue
        if source.kind == "folder" and os.path.isabs(source.location) and os.path.isdir(source.location):
            near = os.path.relpath(source.location, source.file.parent.resolve())
            package = Package(files, joined(source.file.parent, near))
            source.name, source.is_read = source.name or package.name, package.file.is_file()
            if not install.no_deps:
                package.add_to(install, source.extras, tool=tool)
    install.sources = list(seen.values())
