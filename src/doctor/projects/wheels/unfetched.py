"""Takes out of the probe's facts what it concluded from an outline, and says what was not read."""

import json
import re

from doctor.knowledge.packages import known_packages
from doctor.knowledge.torch_builds import companions_of
from doctor.model.codec import decode, encode
from doctor.model.findings import Unknown
from doctor.model.snapshot.environment import Assembler, Environment
from doctor.model.snapshot.linking import LinkProblem, Load
from doctor.model.text import listed, major_minor
from doctor.projects.wheels import samples
from doctor.projects.wheels.layout import Layout, pins_torch
from doctor.projects.wheels.wheel import Wheel
from doctor.remote.formats.cuda_names import DRIVER_LIBRARIES
from doctor.remote.formats.dynamic import SharedObject
from doctor.repair.wheels.installing import public
from doctor.stack.requirements import Installed
from doctor.stack.use import Use

# What a manylinux wheel may take for granted, without the graphics libraries, which servers lack. And the driver.
ON_EVERY_SYSTEM = (
    "libc.so.6", "libm.so.6", "libdl.so.2", "librt.so.1", "libpthread.so.0", "libutil.so.1", "libresolv.so.2",
    "libstdc++.so.6", "libgcc_s.so.1", "libz.so.1", "ld-linux-x86-64.so.2", "ld-linux-aarch64.so.1", "libcuda.so.1",
)  # fmt: skip


def account_for(environment: Environment, layout: Layout, wheels: dict[str, Wheel]) -> None:
    assert environment.project
    laid, use = layout.laid, Use(environment)
    outlines = {path for each in laid.values() for path in each.outlines}
    unread = [name for name, each in laid.items() if each.is_unread]
    if linking := environment.linking:
        linking.loads = [load for load in linking.loads if load.package not in unread or not load.path]
        for load in linking.loads:
            load.problems = [
                p for p in load.problems if p.kind != "torch-symbols" and p.found not in outlines
            ]
            if not environment.project.is_here:
                _leave_to_the_system(load)
            name = load.package
            if load.links_torch and name != "torch" and "torch" in wheels:
                load.binds_torch |= load.path in outlines and "stable" not in load.path
                if not _goes_with_torch(name, environment):
                    found = _compare_with_torch(load, wheels["torch"], load.path in outlines, use)
                    environment.unknowns += [each for each in found if each not in environment.unknowns]
    for package in environment.packages:
        name = package.name
        if name != "torch" and laid[name].outlines and (name in unread or package.gpu_interface == "none"):
            package.gpu_interface = None
        if is_sampled := laid[name].is_sampled:
            environment.project.sampled.append(name)
        # An extension that is pinned to its torch loads what that torch loads.
        if laid[name].is_partial and not (is_sampled and pins_torch(wheels[name])):
            fact = f"Whether {name}'s libraries load" if is_sampled else f"Which GPUs {name} supports"
            # Beside torch, a package that shows no kernels and no tie to it says nothing about the GPU.
            is_gpus = is_sampled or name in known_packages() or "torch" in str(wheels[name].requires)
            is_needed = use.severity(name) == "error" and (is_gpus or not environment.torch)
            why = f"The libraries of {name} are too large to read before the install."
            environment.unknowns.append(Unknown(fact, why, name, is_needed))
    why = "doctor does not read a package that nothing imports at the start."
    for name in unread:
        if name in known_packages():
            environment.unknowns.append(Unknown(f"The state of {name}", why, name, needed=False))
    if others := [name for name in unread if name not in known_packages()]:
        environment.unknowns.append(Unknown(f"The state of {listed(others)}", why, needed=False))
    if triton := environment.triton:
        triton.assemblers = [_assembler(each, wheels[triton.package]) for each in triton.assemblers]
        triton.unlinkable_libcuda = None


def moved(environment: Environment, old: str, new: str) -> Environment:
    """With its paths in another folder."""
    text = json.dumps(encode(environment)).replace(json.dumps(old)[1:-1], json.dumps(new)[1:-1])
    return decode(Environment, json.loads(text))


def _leave_to_the_system(load: Load) -> None:
    """What this machine happens to have says nothing of the one that the project is for."""
    given = [
        name for name in load.outside or () if not name.startswith((*ON_EVERY_SYSTEM, *DRIVER_LIBRARIES))
    ]
    load.problems = [problem for problem in load.problems if problem.kind not in ("version", "machine")]
    load.problems += [LinkProblem("missing", name, load.path) for name in given[:1]]
    load.outside, load.shadows = None, []


def _goes_with_torch(name: str, environment: Environment) -> bool:
    """By its own pin or its file's name, by the table of builds, or because another package pins the two together."""
    installed, version = Installed(environment), environment.torch.version if environment.torch else ""
    own, release = installed.versions[name], major_minor(version)
    if companions_of(public(version)).get(name) == public(own) or f"torch{release}cxx" in own:
        return True
    for owner in installed.packages:
        exact = [need for need in installed.needs(owner) if str(need.requirement.specifier).startswith("==")]
        met = {need.name for need in exact if need.met_by(installed.versions.get(need.name))}
        if {name, "torch"} <= {owner, *met}:
            return True
    return False


def _compare_with_torch(load: Load, torch: Wheel, is_outline: bool, use: Use) -> list[Unknown]:
    """torch's symbols lie at the far end of its libraries. Its headers name those of its stable C interface."""
    symbols = [] if is_outline else SharedObject(load.path).symbols.undefined((b"aoti_torch_", b"torch_"))
    headers = [path for path in torch.files if re.search(r"/[^/]*shim[^/]*\.h$", path)] if symbols else []
    declared = {word for path in headers for word in re.findall(rb"\w+", torch.head(path, 2**20))}
    lacking = sorted((each.decode(errors="replace") for each in set(symbols) - declared), key=len)
    if headers and lacking:
        problem = LinkProblem("torch-symbols", "libtorch_cpu.so", load.path, lacking[:3], len(lacking))
        load.problems.append(problem)
    elif load.binds_torch or is_outline or (symbols and not headers):
        needed = not load.is_optional and use.severity(load.package) == "error"
        why = "Nothing pins the two together, and torch's symbols cannot be read before the install."
        return [Unknown(f"Whether {load.package} was built for this torch", why, load.package, needed)]
    return []


def _assembler(assembler: Assembler, triton: Wheel) -> Assembler:
    if assembler.from_variable:
        return assembler
    name = "/bin/ptxas-blackwell" if assembler.first_gpu else "/bin/ptxas"
    path = next((each for each in triton.files if each.endswith(name)), None)
    release = samples.ptxas_release(triton, path) if path else None
    error = None if release else f"{triton.name} brings no ptxas that names its release."
    return Assembler(assembler.variable, assembler.first_gpu, path, release=release, error=error)
