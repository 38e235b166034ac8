"""The values that fill the recipes which install wheels."""

from collections.abc import Iterable
from typing import Any

from doctor.knowledge import cuda
from doctor.knowledge.packages import known
from doctor.knowledge.torch_builds import COMPANIONS, builds
from doctor.model.snapshot.environment import Environment, Package
from doctor.model.text import listed
from doctor.stack.context import CheckContext
from doctor.stack.requirements import Installed, unmet_needs
from doctor.stack.torch_choice import Hardware, choices, is_ahead_of_table, why_none
from doctor.stack.vendor_builds import vendor_of


def hardware_of(context: CheckContext, environment: Environment) -> Hardware:
    driver = context.driver_version
    # A compat library runs a newer CUDA than the driver's number tells.
    reach = cuda.runtime_driver(context.driver_cuda(environment) or "")
    if driver and reach and reach > cuda.numbers(driver)[0]:
        driver = str(reach)
    if not context.judges_hardware and context.present_gpus:
        # What works on the GPU that is really there must go on working.
        real = context.host.driver.version or context.machine.driver.version
        driver = min(filter(None, [driver, real]), key=cuda.numbers, default=None)
    gpus = {gpu.name: gpu.capability for gpu in context.gpus_to_suit}
    return Hardware(gpus, driver, context.machine.platform.glibc)


def another_torch(context: CheckContext, environment: Environment, wanted: str = "") -> dict[str, Any]:
    """For the torch-build recipes. `wanted` narrows the versions, as in `==2.8.0`."""
    if vendor := vendor_of(context, environment):
        return {"no_torch_because": vendor}
    hardware = hardware_of(context, environment)
    found = choices(environment, hardware, wanted=wanted)
    values: dict[str, Any] = {"torch_versions": wanted}
    harmless = [choice.build for choice in found if not choice.affected]
    if harmless and not harmless[0].on_pypi:
        values["torch_variant"] = str(harmless[0])
    if on_pypi := next((build for build in harmless if build.on_pypi), None):
        values["torch_from_pypi"] = str(on_pypi)
    if not found and not wanted:
        stranding = "Every torch build for this GPU would break the application's compiled kernels."
        values["no_torch_because"] = why_none(environment, hardware) or stranding
        if is_ahead_of_table(environment, hardware):
            values["last_listed_torch"] = builds()[-1].version
    # With a build on PyPI that disturbs nothing, there is no call for one that does.
    if not on_pypi and (disturbing := next((choice for choice in found if choice.affected), None)):
        values["torch_dependents"] = listed(disturbing.affected)
        # Only Python code may work with a torch that it was not made for.
        compiled = {load.package for load in environment.loads if load.links_torch} - {"torch", *COMPANIONS}
        if not (compiled or any(known(name).essential for name in disturbing.affected)):
            values["torch_pinned_by"] = values["torch_dependents"]
    return values


def install(
    wanted: str, requirements: Iterable[str] = (), reinstall: Iterable[str] = (), remove: Iterable[str] = ()
) -> dict[str, Any]:
    """For fixes/install-packages.toml. `wanted` completes the sentence "Install ..."."""
    lists = {"requirements": requirements, "reinstall": reinstall, "remove": remove}
    return {"wanted": wanted} | {key: list(dict.fromkeys(names)) for key, names in lists.items()}


def can_be_replaced(package: Package) -> bool:
    return package.installer != "conda" and not package.editable


def newer(package: Package) -> dict[str, Any]:
    """For fixes/newer-package.toml."""
    if not (can_be_replaced(package) and package.version):
        return {}
    release = package.version.partition("+")[0]
    return {"outdated": package.name, "newer_requirement": f"{package.name}>{release}"}


def for_cuda_12(context: CheckContext, environment: Environment, name: str) -> dict[str, Any]:
    """JAX and CuPy publish each major version of CUDA under another name."""
    package = environment.package(name)
    if package is None or cuda.numbers(context.driver_cuda(environment) or "")[0] != 12:
        return {}
    if name == "jax-cuda13-plugin":
        requirement, remove = "jax-cuda12-plugin[with-cuda]", [name, "jax-cuda13-pjrt"]
    elif name == "cupy-cuda13x":
        requirement, remove = "cupy-cuda12x[ctk]", [name]
    else:
        return {}
    return install(requirement, [f"{requirement}=={package.version}"], remove=remove)


def newer_triton(context: CheckContext, environment: Environment) -> dict[str, Any]:
    """Each torch goes with one Triton: the one that it pins, or else a later torch's."""
    for need in unmet_needs(environment):
        if (need.owner.name, need.name) == ("torch", "triton"):
            return install(need.wanted, [need.wanted])
    if environment.torch is None:
        return {}
    major, minor = (*cuda.numbers(environment.torch.version), 0)[:2]
    return another_torch(context, environment, f">={major}.{minor + 1}")


def torch_wanted_by(environment: Environment, package: str) -> str | None:
    """The versions of torch that a package requires, where the installed one is not among them."""
    installed = Installed(environment)
    for need in installed.needs(package):
        if need.name == "torch" and not installed.meets(need):
            return str(need.requirement.specifier) or None
    return None
