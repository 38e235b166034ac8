"""A package that came from elsewhere is not the index's package of that name, which anyone may have published."""

import re
from collections.abc import Iterable

from doctor.knowledge.frameworks import rows
from doctor.model.resolution import Resolution
from doctor.model.snapshot.environment import Environment, Package
from doctor.repair.change import NotApplicableError, StepContext
from doctor.repair.wheels import fetch
from doctor.repair.wheels.resolving import Request, parsed_version
from doctor.stack.requirements import Installed

# The labels of PyTorch's and NVIDIA's own builds.
_VARIANT = r"cu\d.*|cpu.*|xpu|rocm.*"


def recorded_origin(package: Package) -> str | None:
    """Where it came from, as far as its own files say."""
    label = package.version.partition("+")[2]
    is_local = label and not re.fullmatch(_VARIANT, label) and "triton" not in package.name
    return package.origin or ("a local build" if is_local else None)


def from_elsewhere(
    step_context: StepContext, names: Iterable[str], request: Request | None = None
) -> dict[str, str]:
    """Those of these installed packages that are not the index's, each with where it came from.

    An installer records no index. So a package whose release the index does not list came from another.
    """
    installed = Installed(step_context.environment).packages
    packages = [
        installed[name] for name in names if name in installed and not step_context.environment.project
    ]
    found = {package.name: origin for package in packages if (origin := recorded_origin(package))}
    in_variants = {name for variant in (request.variants if request else ()) for name in variant.packages}
    pins = {
        package.name: f"{package.name}=={version.public}"
        for package in packages
        if package.name not in found and package.name not in in_variants and not _is_public(package.name)
        if (version := parsed_version(package.version))
    }
    while pins:
        try:
            fetch.locked(step_context, pins.values())
            break
        except fetch.UnresolvableError as error:
            said = " ".join(error.details.split())
            name = next((name for name in pins if re.search(rf"(?<![\w-]){name}(?:==| was not)", said)), None)
            if name is None:
                raise
            # A release that is there and has no wheel was built from the index's source.
            if re.search(r"there is no version of|was not found in", said):
                found[name] = "another index or a file"
            del pins[name]
    return found


def refuse_strangers(environment: Environment, elsewhere: dict[str, str], resolution: Resolution) -> None:
    """Refuses to look up by name what came from elsewhere, or what a package requires from an address."""
    for name in filter(resolution.install.__contains__, elsewhere):
        if not _is_public(name):
            raise NotApplicableError(not_looked_up(environment, name, elsewhere[name]))
    installed = Installed(environment)
    for need in installed.closure_needs(*installed.packages):
        is_new = need.name in resolution.install and need.name not in installed.packages
        if need.requirement.url and is_new and not _is_public(need.name):
            raise NotApplicableError(
                f"{need.owner} requires {need.name} from {need.requirement.url}. "
                "The index's package of that name may be another one."
            )


def not_looked_up(environment: Environment, name: str, origin: str) -> str:
    return f"{environment.package(name)} came from {origin}. The index's package of that name may be another one."


def _is_public(name: str) -> bool:
    """Whether the index's package of this name is known to be its makers'."""
    return name in rows() or name.startswith("nvidia-")
