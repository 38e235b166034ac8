"""What is known of building from source: whose wheels to ask for, and what can be built again."""

from typing import Any
from urllib.parse import unquote, urlsplit

from doctor.knowledge import table
from doctor.model.snapshot.environment import Environment, Package
from doctor.stack.context import JudgedGpu, described


def makers_row(name: str) -> dict[str, Any]:
    return next((row for row in table("building")["prebuilt"] if name in row["packages"]), {})


def why_unsupported(name: str, gpus: list[JudgedGpu]) -> str | None:
    old = [gpu for gpu in gpus if gpu.capability < makers_row(name).get("oldest_gpu", 0)]
    return f"{name} does not support {described(old)}." if old else None


def source_of(package: Package) -> str | None:
    """Where it can be built from again, as `doctor install` takes it. None for a wheel that came prebuilt."""
    origin, (version, _, label) = package.origin or "", package.version.partition("+")
    if package.installer == "conda" or not (package.is_built_here or origin or makers_row(package.name)):
        return None
    if origin and not urlsplit(origin).path.endswith(".whl"):
        return unquote(urlsplit(origin).path) if origin.startswith("file:") and "#" not in origin else origin
    # A wheel with a label or from a file is not known to be the index's package of that name.
    return f"{package.name}=={version}" if makers_row(package.name) or not (origin or label) else None


def rebuild_values(environment: Environment, package: Package) -> dict[str, Any]:
    """For fixes/rebuild-from-source.toml. Only an extension of torch is built again."""
    loads = environment.loads_of(package.name) if package.name != "torch" else []
    source = source_of(package) if any(load.links_torch for load in loads) else None
    return {"rebuilt": package.name, "source": source} if source else {}
