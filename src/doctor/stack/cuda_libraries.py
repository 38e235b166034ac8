"""The values that bring a missing CUDA library, or make the one that is there findable."""

import re
from typing import Any

from doctor.knowledge import packages
from doctor.knowledge.libraries import LibraryWheel, wheel_for, with_companions
from doctor.model.snapshot.environment import Environment
from doctor.model.text import listed
from doctor.stack import fix_values, link_faults
from doctor.stack.link_faults import Fault
from doctor.stack.requirements import Installed


def fix_values_for(environment: Environment, fault: Fault) -> dict[str, Any]:
    package = fault.package
    major = fault.load.cuda or link_faults.torch_cuda_major(environment)
    if environment.is_program:
        return _by_hand(environment, fault, major)
    if package.installer == "conda":
        return {"conda_package": "pytorch" if package.name == "torch" else package.name}
    # torch and the frameworks with a list of names look in NVIDIA's wheels by themselves.
    finds_wheels = package.name == "torch" or bool(packages.known(package.name).opens)
    names = [problem.name for problem in fault.problems]
    names = names if finds_wheels else [each for name in names for each in with_companions(name, major)]
    wheels = [wheel for name in dict.fromkeys(names) if (wheel := wheel_for(name, major))]
    if not wheels:
        return _by_hand(environment, fault, major)
    # The package's own metadata knows the exact versions; the table only knows the names.
    needs = Installed(environment).closure_needs(package.name, with_cuda=True)
    declared = {need.name: need.wanted for need in needs}
    broken = sorted({p.owner for p in fault.problems if p.owner and (p.kind == "damaged" or not p.own)})
    lacking = [w for w in wheels if finds_wheels or _name(w) in broken or not _is_installed(environment, w)]
    requirements = list(dict.fromkeys(declared.get(_name(wheel), wheel.requirement) for wheel in lacking))
    if finds_wheels:
        return fix_values.install(listed(requirements), requirements, broken)
    values: dict[str, Any] = {"module": link_faults.module_of(fault.load), "package": package.name}
    if not lacking:
        return values | {"preload": [wheel.path for wheel in wheels]}
    if not broken and any(_is_taken(environment, wheel) for wheel in lacking):
        requirements = list(dict.fromkeys(wheel.requirement for wheel in lacking))
        return values | beside(environment, f"libraries-{package.name}", requirements, wheels, lacking)
    values |= {"wanted": listed(requirements), "library_wheels": requirements, "reinstall": broken}
    return values | {"new_libraries": [wheel.path for wheel in wheels]}


def beside(
    environment: Environment,
    folder: str,
    requirements: list[str],
    libraries: list[LibraryWheel],
    new: list[LibraryWheel],
) -> dict[str, Any]:
    """For fixes/cuda-library-beside.toml. Those of the libraries that are not `new` are the environment's own."""
    tools = f"{environment.state_folder}/tools/{folder}"
    return {
        "library_folder": folder,
        "wheels_named": listed(requirements),
        "wheels_beside": requirements,
        "libraries_beside": [f"{tools}/{each.path}" if each in new else each.path for each in libraries],
    }


def _by_hand(environment: Environment, fault: Fault, major: str) -> dict[str, Any]:
    missing = listed(problem.name for problem in fault.problems)
    variable = "PATH" if environment.is_windows else "LD_LIBRARY_PATH"
    return {"missing_libraries": missing, "cuda_named": f"CUDA {major}".strip(), "library_path": variable}


def _name(wheel: LibraryWheel) -> str:
    return wheel.requirement.partition("=")[0]


def _is_installed(environment: Environment, wheel: LibraryWheel) -> bool:
    package, major = environment.package(_name(wheel)), wheel.requirement.partition("==")[2].rstrip("*")
    return package is not None and package.version.startswith(major)


def _is_taken(environment: Environment, wheel: LibraryWheel) -> bool:
    """The wheels of one library for several CUDA or cuDNN versions write to one folder."""
    library = re.sub(r"-cu\d+$", "", _name(wheel))
    return any(re.sub(r"-cu\d+$", "", package.name) == library for package in environment.packages)
