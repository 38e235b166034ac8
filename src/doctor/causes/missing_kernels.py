"""A library has no code that this GPU can run: the GPU is too new or too old for the build.

Each compiled library lists the GPUs that it was built for. Code for `sm_80` also runs on 8.6 and 8.9, code for
`sm_90a` runs on 9.0 alone, and PTX runs on any newer GPU. If no code fits the GPU, the first kernel fails with "no
kernel image is available for execution on the device".

cuDNN and cuBLAS are judged in the same way, for each package that loads them.

This is an error only for a library that its package cannot work without, such as `libtorch_cuda.so`, in a
package that is in use. Healthy installs hold many optional kernels for other GPUs.

Install a build of the package that supports the GPU. A newer driver or toolkit does not help.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from doctor.advice.shell import by_hand, export, shared_by_hand
from doctor.causes import Cause
from doctor.knowledge import packages, table
from doctor.knowledge.cuda import numbers
from doctor.knowledge.gpus import TURING, dotted, is_tegra
from doctor.knowledge.kernels import Support, all_targets, general_targets, parse_target, support
from doctor.model.findings import Finding, Observation, RuledOut, Unknown
from doctor.model.snapshot.environment import Environment, Package, Torch
from doctor.model.text import listed
from doctor.stack import fix_values, link_faults
from doctor.stack.building import rebuild_values
from doctor.stack.context import CheckContext, JudgedGpu, arch_list_for, described, names
from doctor.stack.requirements import Installed
from doctor.stack.use import Use


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    yield from _in_plugins(context, environment)
    yield from _for_amd(context, environment)
    components = packages.gpu_packages(environment)
    reads_nothing = not any(map(packages.kernel_libraries, components)) and not environment.triton
    for package in components:
        if package.gone:
            continue
        yield from _unreadable(package, reads_nothing and package.gpu_interface is None)
        torch = environment.torch if package.name == "torch" else None
        has_code = bool(packages.deciding_libraries(package))
        if failing := [gpu for gpu in context.gpus if has_code and not _runs(package, gpu, torch)]:
            if torch:
                values = fix_values.another_torch(context, environment)
            else:
                values = _other_builds(environment, package, failing)
            # Where torch lacks the GPU too, the swap of torch builds its extensions again.
            own = environment.package("torch")
            if own and all(_runs(own, gpu, environment.torch) for gpu in failing):
                values |= rebuild_values(environment, package)
            yield _finding(environment, package, failing, torch).with_values(values)
            continue
        yield from islice(_in_nvidias_libraries(context, environment, package), 1)
        if torch and has_code:
            yield from _harmless_range_warning(package, context.gpus)
        elif torch and torch.cuda and not any(library.error for library in package.libraries):
            yield Unknown("torch's GPU targets", "No libtorch_cuda.so with GPU code was found.", "torch")
        elif not has_code and context.gpus and _hides_its_code(package):
            why = "Its files hold no GPU code that can be read. Only a run can show that."
            yield Unknown(f"Which GPUs {package.name} supports", why, package.name, needed=reads_nothing)


def _in_plugins(context: CheckContext, environment: Environment) -> Iterator[Finding]:
    """A plug-in may bring one library for each kind of GPU, so any one that runs is enough."""
    for plugin in environment.plugins:
        built = {each.path: general_targets(each.kernels) for each in plugin.libraries if each.kernels}
        targets = [target for each in built.values() for target in each]
        if built and (failing := [gpu for gpu in context.gpus if not support(targets, gpu.capability)]):
            summary = f"The plug-in {plugin.name} has no kernels for {described(failing)}."
            evidence = [f"{plugin.location}/{path} is built for {', '.join(built[path])}" for path in built]
            rebuild = f"Update {plugin.name}, or build its extension again on this machine."
            fix = by_hand("missing-kernels", rebuild, export("TORCH_CUDA_ARCH_LIST", arch_list_for(failing)))
            yield Finding("warning", summary, evidence[:3], plugin.name, names(failing), fixes=[fix])


def _for_amd(context: CheckContext, environment: Environment) -> Iterator[Finding]:
    torch, targets = environment.torch, context.machine.platform.amd_targets
    is_overridden = "HSA_OVERRIDE_GFX_VERSION" in environment.variables
    if not (torch and torch.amd_targets and targets and context.judges_hardware) or is_overridden:
        return
    if set(targets).isdisjoint(torch.amd_targets):
        yield Finding(
            "warning",
            f"torch {torch.version} has no kernels for this AMD GPU ({listed(targets)}).",
            [f"its rocBLAS is built for {', '.join(torch.amd_targets)}"],
            subject="torch",
            fixes=[shared_by_hand("missing-kernels", "rocm-build-for-the-gpu")],
        )


def _hides_its_code(package: Package) -> bool:
    is_framework = packages.known(package.name).role == "framework" and package.name != "torch"
    return package.gpu_interface == "driver" or (is_framework and package.gpu_interface == "cuda")


def _in_nvidias_libraries(
    context: CheckContext, environment: Environment, package: Package
) -> Iterator[Finding]:
    for load in environment.loads_of(package.name):
        for runtime in load.runtimes:
            targets = all_targets(runtime.kernels)
            failing = [gpu for gpu in context.gpus if not support(targets, gpu.capability)]
            if not (targets and failing):
                continue
            owner = environment.package(runtime.owner or "")
            title = f"{runtime.name} {owner.version}" if owner else runtime.name
            values = {}
            if owner and runtime.name == "cuDNN" and all(gpu.capability < TURING for gpu in failing):
                older = owner.name + table("libraries")["cuda"]["libcudnn"]["before_turing"]
                values = fix_values.install(older, [older])
            yield Finding(
                link_faults.severity(environment, load),
                f"{package} loads {title}, which has no kernels for {described(failing)}.",
                [f"{link_faults.short(runtime.path)} is built for {', '.join(targets)}"],
                subject=package.name,
                gpus=names(failing),
                values=values,
            )


def _other_builds(environment: Environment, package: Package, gpus: list[JudgedGpu]) -> dict[str, Any]:
    if packages.known(package.name).use == "always":
        # These go with one torch, and move with it.
        return {}
    is_newer = min(gpu.capability for gpu in gpus) > _oldest_target(package)
    installed = Installed(environment)
    # A fix breaks no requirement, so it could not move a package that another one pins.
    is_pinned = any(
        need.name == package.name and any(limit.operator == "==" for limit in need.requirement.specifier)
        for need in installed.needs_of(installed.packages)
        if need.met_by(package.version)
    )
    return (fix_values.newer(package) if is_newer and not is_pinned else {}) | {
        "unsuited": package.name,
        "gpu_targets": listed(gpu.target for gpu in gpus),
        "arch_list": arch_list_for(gpus),
        "cmake_arches": ";".join(str(gpu.capability) for gpu in gpus),
    }


def _runs(package: Package, gpu: JudgedGpu, torch: Torch | None) -> bool:
    if torch and is_tegra(gpu.capability) and numbers(torch.cuda or "") < (13, 2):
        targets = map(parse_target, packages.package_targets(package))
        return any(t.runs_on(gpu.capability) for t in targets if t.is_ptx or t.capability == gpu.capability)
    return packages.package_support(package, gpu.capability) is not Support.NONE


def _oldest_target(package: Package) -> int:
    return min(parse_target(name).capability for name in packages.package_targets(package))


def _finding(
    environment: Environment, package: Package, gpus: list[JudgedGpu], torch: Torch | None
) -> Finding:
    essential = Use(environment).needs_kernels(package)
    evidence = [
        f"{library.path} is built for {', '.join(general_targets(library.kernels))}"
        for library in packages.deciding_libraries(package)[:3]
    ]
    for gpu in gpus:
        if gpu.capability < _oldest_target(package):
            evidence.append(f"{gpu.target} is older than all of these")
        else:
            evidence.append(f"none of these runs on {gpu.target}")
    build = f" (CUDA {torch.cuda})" if torch and torch.cuda else ""
    consequence = "." if essential else ", so its own GPU operations will fail."
    summary = f"{package}{build} has no kernels for {described(gpus)}{consequence}"
    return Finding("error" if essential else "warning", summary, evidence, package.name, names(gpus))


def _unreadable(package: Package, is_all_there_is: bool) -> Iterator[Unknown]:
    essential = packages.essential_libraries(package)
    for library in package.libraries:
        if library.error:
            why = f"The file cannot be read: {library.error}. Reinstalling {package.name} restores it."
            needed = is_all_there_is or library in essential
            yield Unknown(f"The GPU targets of {library.path}", why, package.name, needed=needed)


def _harmless_range_warning(torch: Package, gpus: list[JudgedGpu]) -> Iterator[RuledOut]:
    cubins = [target for target in map(parse_target, packages.package_targets(torch)) if not target.is_ptx]
    newest = max((target.capability for target in cubins), default=0)
    for gpu in gpus:
        if gpu.capability > newest and any(target.runs_on(gpu.capability) for target in cubins):
            text = f"torch warns that it supports capabilities only up to {dotted(newest)}"
            yield RuledOut(text, f"Its sm_{newest} kernels run on the {gpu}.", "torch")


CAUSE = Cause(
    __doc__,
    # Another torch brings another Triton and other extensions.
    explains=("ptxas-too-old", "attention-backend"),
    check_environment=check_environment,
)
