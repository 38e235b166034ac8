"""What `uv sync` or `poetry install` installs for a project, with its workspace and its lock."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from doctor.model.errors import UsageError
from doctor.model.text import listed
from doctor.projects.files import locks, uv_settings
from doctor.projects.files.declared import Declared, Install, Lock, Source
from doctor.projects.files.packages import Package, read_folders
from doctor.projects.files.texts import Files


@dataclass
class Parts:
    """The parts of a project that a command selects."""

    extras: list[str] = field(default_factory=list)
    all_extras: bool = False
    groups: list[str] = field(default_factory=list)
    all_groups: bool = False
    default_groups: bool = True
    # `main`, the project's own dependencies, may be among the groups.
    without_groups: list[str] = field(default_factory=list)
    without_extras: list[str] = field(default_factory=list)
    members: list[str] = field(default_factory=list)
    all_members: bool = False
    # Whether the lock counts even where it is out of date.
    is_frozen: bool = False

    def extras_of(self, package: Package) -> list[str]:
        named = set(map(canonicalize_name, self.extras))
        without = set(map(canonicalize_name, self.without_extras))
        return [each for each in package.extras if (self.all_extras or each in named) and each not in without]

    def groups_of(self, package: Package) -> list[str]:
        chosen = [
            name
            for name, is_default in package.groups.items()
            if self.all_groups or name in self.groups or (is_default and self.default_groups)
        ]
        return [name for name in ("main", *chosen) if name not in self.without_groups]


def read(files: Files, folder: Path, parts: Parts, install: Install | None = None) -> Declared:
    install, own = install or Install(), Package(files, folder)
    root = uv_settings.workspace_root(files, folder)
    members = uv_settings.members(files, root)
    names = members if parts.all_members or not own.name else map(canonicalize_name, parts.members)
    packages = [Package(files, members[name]) for name in names if name in members]
    if not (own.name and packages):
        packages.append(own)
    offered = [extra for package in packages for extra in package.extras]
    for extra in (each for each in parts.extras if canonicalize_name(each) not in offered):
        raise UsageError(f"{own.file} has no extra {extra!r}. It has {listed(offered) or 'none'}.")
    uv_settings.add_settings(files, root, install)
    declared = Declared(own.file, folder, [install], own.pythons)
    for package in packages:
        extras = parts.extras_of(package)
        package.add_to(install, extras, parts.groups_of(package), "uv")
        if package.is_installable:
            source = Source(
                package.file, 1, "folder", str(package.folder.resolve()), package.name, tuple(extras)
            )
            install.sources.append(replace(source, is_editable=True, is_read=True))
    extras = parts.extras_of(own)
    declared.other_extras = {name: flag for name, flag in own.extras.items() if name not in extras}
    install.project = own.file if own.file.suffix == ".toml" else None
    install.parts = [*extras, *parts.groups_of(own)]
    own.add_to(main := Install(), extras)
    read_folders(files, install, "uv")
    declared.is_for_developers = main.is_empty and packages == [own] and not install.torch_lines
    # uv resolves all members together, so the others limit the versions.
    for name in members.keys() - {source.name for source in install.sources} - {own.name}:
        Package(files, members[name]).add_to(other := Install(), [], tool="uv")
        install.constraints += other.lines
    beside = (root / "uv.lock", folder / "poetry.lock", folder / "pdm.lock")
    if lock := next(filter(Path.is_file, beside), None):
        _use_lock(files, lock, parts, packages, declared)
    return declared


def _use_lock(files: Files, path: Path, parts: Parts, packages: list[Package], declared: Declared) -> None:
    (install,), pins = declared.installs, locks.locked(files, path)
    if not (parts.is_frozen or locks.is_current(files, path, install)):
        install.preferred = pins
    elif path.name == "uv.lock":
        extras = {extra for package in packages for extra in parts.extras_of(package)}
        groups = {group for package in packages for group in parts.groups_of(package)}
        members = [package.name for package in packages if package.name]
        # A group that is empty, or of a root that is no package, is not in the lock under a member's name.
        held = (each for each in files.table(path).get("package", []) if each["name"] in members)
        known = {str(name) for each in held for name in each.get("dev-dependencies", {})}
        chosen = sorted(known.intersection(map(canonicalize_name, groups)))
        install.lock = Lock(path, sorted(extras), chosen, [*members], "main" not in groups)
        # The lock holds what only a build could tell.
        declared.file, declared.is_for_developers, install.unread = path, False, []
    else:
        names = [pin.name for pin in pins]
        install.constraints += [pin for pin in pins if pin.requirement.marker or names.count(pin.name) == 1]
        declared.file = path
