"""Works out with uv the least that must change for an environment to hold what a fix asks for."""

import re
import zipfile
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

import tomlkit
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from doctor.model.errors import DoctorError
from doctor.model.resolution import Resolution, Variant
from doctor.model.snapshot.environment import Environment, Package
from doctor.stack.requirements import Installed, Need, from_an_index
from doctor.stack.vendor_builds import is_condas

# Runs `uv pip ARGUMENTS` for the environment's platform, and raises DoctorError with uv's reason.
UvPip = Callable[[Sequence[str]], object]

RUNTIME_WHEELS = r"nvidia-(?!ml-py)|cuda-|(pytorch-)?triton"


@dataclass
class Request:
    requirements: list[str]
    # Installed packages that may change, with all that they need. What the others require stays met.
    moving: set[str] = field(default_factory=set)
    reinstall: set[str] = field(default_factory=set)
    remove: set[str] = field(default_factory=set)
    variants: list[Variant] = field(default_factory=list)
    # Versions to take where nothing speaks against them, in place of the installed ones.
    preferred: dict[str, str] = field(default_factory=dict)
    # Take the lowest version that a requirement allows, not the highest.
    lowest: bool = False
    # Resolve without regard to the other packages, to learn from the error which of them are in the way.
    ignores_others: bool = False
    # Installed packages that stay as they are, and are not looked up.
    held: set[str] = field(default_factory=set)
    # More requirements to keep to, and the packages whose own requirements on what moves give way.
    limits: list[str] = field(default_factory=list)
    overridden: set[str] = field(default_factory=set)


class BrokenRequirementError(DoctorError):
    def __init__(self, needs: list[Need]) -> None:
        super().__init__(f"It would break a requirement that is met now: {needs[0]}.")
        self.owners = {need.owner.name for need in needs}


def resolve(environment: Environment, request: Request, uv_pip: UvPip) -> Resolution:
    installed = Installed(environment)
    fixed = _fixed(environment, installed, request)
    free = installed.reachable(*request.moving, avoiding=fixed) - fixed | request.remove
    constraints = [
        need.wanted
        for need in installed.closure_needs(*installed.packages)
        if need.owner.name not in free and need.name not in fixed and need.requirement.specifier
        if need.name in request.reinstall or need.met_by(installed.versions.get(need.name))
        if not (
            request.ignores_others or (need.owner.name in request.overridden and need.name in request.moving)
        )
    ]
    constraints += [line for line in from_an_index(request.limits) if name_in(line) not in fixed]
    with TemporaryDirectory(prefix="doctor-") as name:
        folder = Path(name)
        constraints += [f"{name} @ {_stub(folder, installed.packages[name]).as_uri()}" for name in fixed]
        versions = _compile(folder, request, constraints, installed.versions | request.preferred, uv_pip)
    again = request.reinstall | _damaged(environment)
    install = {
        name: version
        for name, version in versions.items()
        if name not in fixed and (name in again or not _is_there(name, version, installed, environment))
    }
    unwanted = (request.remove - versions.keys()) & installed.packages.keys()
    remove = sorted(unwanted | orphans(installed, request, versions))
    broken = installed.broken_by(dict.fromkeys(remove) | install)
    if broken := [need for need in broken if need.owner.name not in request.overridden]:
        raise BrokenRequirementError(broken)
    named = {name_in(line) for line in request.requirements}
    return Resolution(install, remove, request.variants, chosen=[name for name in install if name in named])


def name_in(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement)[0])


def uv_settings(variants: Iterable[Variant], names: Container[str]) -> dict[str, Any]:
    """The part of [tool.uv] that ties single packages to an index. PyTorch's also holds stale copies of others."""
    return {
        "index": [{"name": each.name, "url": each.url, "explicit": True} for each in variants],
        "sources": {
            name: each.source for each in variants for name in sorted(each.packages) if name in names
        },
    }


def write_project(folder: Path, requirements: Iterable[str], variants: Sequence[Variant]) -> str:
    requirements = from_an_index(requirements)
    project = {"name": "doctor-fix", "version": "0", "dependencies": requirements}
    path = folder / "pyproject.toml"
    settings = uv_settings(variants, set(map(name_in, requirements)))
    path.write_text(tomlkit.dumps({"project": project, "tool": {"uv": settings}}), "utf-8")
    return str(path)


def _fixed(environment: Environment, installed: Installed, request: Request) -> set[str]:
    """What must stay as it is, and may be on no index: torch unless it is asked for, and others' builds."""
    fixed = set()
    for name, package in installed.packages.items():
        is_others = is_condas(package, environment) or package.editable
        if is_others and name in request.moving | request.remove:
            whose = "is installed from its source folder" if package.editable else "was installed by conda"
            raise DoctorError(f"{name} {whose}, so doctor leaves it alone.")
        is_local = "+" in package.version and not re.match(RUNTIME_WHEELS, name)
        is_local = is_local or bool(package.origin) or name in request.held
        if (
            (is_others or is_local or name == "torch")
            and name not in request.moving
            and parsed_version(package.version)
        ):
            fixed.add(name)
    return fixed


def _stub(folder: Path, package: Package) -> Path:
    """An empty wheel that shows the resolver a package's version."""
    stem = f"{package.name.replace('-', '_')}-{Version(package.version)}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        metadata = f"Metadata-Version: 2.1\nName: {package.name}\nVersion: {package.version}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
    return path


def _compile(
    folder: Path, request: Request, constraints: list[str], preferred: dict[str, str], uv_pip: UvPip
) -> dict[str, str]:
    limits, output = folder / "constraints.txt", folder / "resolved.txt"
    limits.write_text("\n".join(dict.fromkeys(constraints)))
    # uv keeps the versions that it finds in its output file wherever it can.
    output.write_text(
        "".join(f"{name}=={v}\n" for name, v in preferred.items() if parsed_version(v) and _is_name(name))
    )
    project = write_project(folder, request.requirements, request.variants)
    order = "lowest-direct" if request.lowest else "highest"
    uv_pip(["compile", project, "-c", str(limits), "-o", str(output), "--resolution", order])
    pins = re.findall(r"(?m)^([\w.-]+)(?:==| @ http\S*/\w+-)([^\s-]+)", output.read_text())
    return {name: unquote(version) for name, version in pins}


def _is_there(name: str, version: str, installed: Installed, environment: Environment) -> bool:
    package = installed.packages.get(name)
    # torch finds NVIDIA's wheels only in the folder that it lies in itself.
    if package is None or (name.startswith("nvidia-") and package.location != environment.site):
        return False
    return parsed_version(package.version) == Version(version)


def _damaged(environment: Environment) -> set[str]:
    """Installed at the right version, and of no use all the same."""
    linking = environment.linking
    if linking is None:
        return set()
    problems = (problem for load in linking.loads for problem in load.problems)
    gone = {p.owner for p in problems if p.owner and (p.kind == "damaged" or p.own is None)}
    gone |= {package.name for package in environment.packages if package.gone}
    return {*gone, *linking.foreign, *(overwrite.loser for overwrite in linking.overwrites)}


def orphans(installed: Installed, request: Request, versions: dict[str, str]) -> set[str]:
    """The old build's CUDA wheels: those of CUDA 12 and 13 write to the same folders."""
    old = installed.reachable(*request.moving, *request.remove)
    unused = {name for name in old - versions.keys() if re.match(RUNTIME_WHEELS, name)}
    others = installed.packages.keys() - versions.keys() - unused - request.remove
    return unused - installed.reachable(*others, with_cuda=True, avoiding=versions)


def parsed_version(version: str) -> Version | None:
    try:
        return Version(version)
    except InvalidVersion:
        return None


def _is_name(name: str) -> bool:
    return re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", name) is not None
