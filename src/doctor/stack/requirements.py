"""What the installed packages require of each other."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from doctor.knowledge.packages import gpu_packages
from doctor.model.errors import DoctorError
from doctor.model.snapshot.environment import Environment, Package
from doctor.model.text import major_minor

# Those of JAX, TensorFlow, ONNX Runtime and CuPy.
_CUDA_EXTRAS = ("with-cuda", "and-cuda", "cuda", "cudnn", "ctk")
_EXTRA = re.compile(r"""extra == ["']([\w.-]+)""")


class Need(NamedTuple):
    owner: Package
    name: str
    requirement: Requirement

    def met_by(self, version: str | None) -> bool:
        if version is None:
            return False
        try:
            return self.requirement.specifier.contains(Version(version), prereleases=True)
        except InvalidVersion:
            return True

    def is_exceeded_by(self, version: str | None) -> bool:
        """Whether the version is newer than the requirement allows."""
        limits = [s for s in self.requirement.specifier if s.operator in ("==", "<", "<=", "~=")]
        try:
            return version is not None and any(
                not limit.contains(version, prereleases=True)
                and Version(version) >= Version(limit.version.removesuffix(".*"))
                for limit in limits
            )
        except InvalidVersion:
            return False

    @property
    def is_pin(self) -> bool:
        return any(each.operator == "==" and "*" not in each.version for each in self.requirement.specifier)

    @property
    def wanted(self) -> str:
        return f"{self.name}{self.requirement.specifier}"

    def __str__(self) -> str:
        return f"{self.owner.name} {self.owner.version} requires {self.wanted}"


class Installed:
    """An environment's packages as a graph. Where two have one name, the first on the path counts."""

    def __init__(self, environment: Environment) -> None:
        # A name goes into files and paths on this machine, and it is the target that gave it.
        named = [package for package in environment.packages if re.fullmatch(r"\w[\w.-]*", package.name)]
        self.packages = {package.name: package for package in reversed(named)}
        self.versions = {name: package.version for name, package in self.packages.items()}
        markers = {
            "python_version": major_minor(environment.python_version),
            "python_full_version": environment.python_version,
            "implementation_version": environment.python_version,
            "platform_machine": environment.machine,
            "platform_system": "Linux",
            "sys_platform": "linux",
            "os_name": "posix",
        }
        if environment.is_windows:
            machine = {"x86_64": "AMD64", "aarch64": "ARM64"}.get(environment.machine, "x86")
            markers.update(
                platform_machine=machine, platform_system="Windows", sys_platform="win32", os_name="nt"
            )
        self._markers = tuple(markers.items())
        self._needs: dict[tuple[str, str], list[Need]] = {}

    def needs(self, name: str, extra: str = "") -> list[Need]:
        """A package that is not installed needs nothing."""
        if name in self.packages and (name, extra) not in self._needs:
            self._needs[name, extra] = self.needs_in(self.packages[name], extra)
        return self._needs.get((name, extra), [])

    def needs_with_extras(self, name: str) -> list[Need]:
        """Nothing records which extras were installed, so these are the needs of each one that it offers."""
        extras = dict.fromkeys(_EXTRA.findall(" ".join(self.packages[name].requires)))
        return [need for extra in ("", *extras) for need in self.needs(name, extra)]

    @cached_property
    def requirers(self) -> dict[str, set[str]]:
        """For each name that is required, the other packages that require it."""
        found: dict[str, set[str]] = {}
        for need in self.closure_needs(*self.packages):
            if need.name != need.owner.name:
                found.setdefault(need.name, set()).add(need.owner.name)
        return found

    def meets(self, need: Need) -> bool:
        return need.met_by(self.versions.get(need.name))

    def needs_of(self, names: Iterable[str]) -> list[Need]:
        return [need for name in sorted(names) for need in self.needs(name)]

    def closure_needs(self, *roots: str, with_cuda: bool = False, avoiding: Iterable[str] = ()) -> list[Need]:
        """What these need, directly or not. `with_cuda` adds their own extras that bring CUDA's wheels."""
        barred, seen, found = set(avoiding), set(), []
        waiting = [(name, extra) for name in roots for extra in ("", *(_CUDA_EXTRAS if with_cuda else ()))]
        while waiting:
            name, extra = entry = waiting.pop(0)
            if entry in seen or name in barred:
                continue
            seen.add(entry)
            for need in self.needs(name, extra):
                found.append(need)
                waiting += [(need.name, wanted) for wanted in ("", *need.requirement.extras)]
        return found

    def reachable(self, *roots: str, with_cuda: bool = False, avoiding: Iterable[str] = ()) -> set[str]:
        """The installed packages that these need, and themselves."""
        needs = self.closure_needs(*roots, with_cuda=with_cuda, avoiding=avoiding)
        return {*roots, *(need.name for need in needs)} & self.packages.keys()

    def broken_by(self, versions: Mapping[str, str | None]) -> list[Need]:
        """The needs that are met now and would not be, of the packages that stay. None means removed."""
        return [
            need
            for need in self.closure_needs(*self.packages, avoiding=versions)
            if need.name in versions and self.meets(need) and not need.met_by(versions[need.name])
        ]

    def needs_in(self, package: Package, extra: str = "") -> list[Need]:
        """Those whose markers hold in this environment."""
        wanted = canonicalize_name(extra)
        return [
            Need(package, canonicalize_name(requirement.name), requirement)
            for line in package.requires
            if _only_for(line) in (None, wanted)
            if (requirement := _applying(line, extra if "extra" in line else "", self._markers))
        ]


@lru_cache(maxsize=2**14)
def _only_for(line: str) -> str | None:
    """The one extra that a line is for. Most lines are for some extra, and then need no parsing."""
    named = _EXTRA.search(line) if " or " not in line else None
    return canonicalize_name(named[1]) if named else None


@lru_cache(maxsize=2**14)
def _applying(line: str, extra: str, markers: tuple[tuple[str, str], ...]) -> Requirement | None:
    """Parsing is slow, and every check asks about the same lines."""
    try:
        requirement = Requirement(line)
        marker = requirement.marker
        return requirement if not marker or marker.evaluate(dict(markers, extra=extra)) else None
    except (InvalidRequirement, ValueError, KeyError):
        return None


def from_an_index(lines: Iterable[str]) -> list[str]:
    """The lines, if all are plain. What a target says must not send uv to a URL, or to a file of this machine."""
    lines = list(lines)
    for line in lines:
        if not re.fullmatch(r"\w[\w.-]*(\[[\w,. -]*\])?[\w .,*+!<>=~()-]*", line):
            raise DoctorError(f"{line!r} is not a package on an index, so doctor does not fetch it.")
    return lines


def unmet_needs(environment: Environment) -> list[Need]:
    """Those of the GPU packages, and of all that they depend on."""
    installed = Installed(environment)
    reached = installed.reachable(*(package.name for package in gpu_packages(environment)))
    # conda keeps its own records, and its packages' wheel metadata often names what it does not ship.
    owners = [name for name in reached if installed.packages[name].installer != "conda"]
    return [need for need in installed.needs_of(owners) if not installed.meets(need)]


def is_needed(environment: Environment, name: str) -> bool:
    return name in Installed(environment).requirers
