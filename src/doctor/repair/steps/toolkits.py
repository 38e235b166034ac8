"""Plans the steps that put programs and libraries from conda-forge among the tools."""

import os
from dataclasses import replace
from pathlib import Path

from doctor.knowledge import table
from doctor.knowledge.libraries import wheel_for
from doctor.model.snapshot.environment import Environment
from doctor.model.steps import InstallCompiler, InstallLibraries, InstallToolkit, Preload
from doctor.repair import conda_forge
from doctor.repair.change import Change, StepContext
from doctor.repair.steps.hooks import preload


def install_compiler(step_context: StepContext, step: InstallCompiler) -> Change:
    """Puts gcc and g++ beside the environment, with the C library's headers and a linker."""
    folder = step_context.tool_folder(step.name)
    packages = conda_forge.resolve(step_context, table("toolkits")["compiler_packages"])
    return conda_forge.change(step_context, packages, folder, [f"Unpack gcc from conda-forge into {folder}"])


def install_libraries(step_context: StepContext, step: InstallLibraries) -> Change:
    """Puts what the system lacks beside the environment, which needs no root."""
    folder = step_context.tool_folder(f"system-libraries-{step.package}")
    names = sorted({table("libraries")["conda"][name] for name in step.libraries})
    paths = [f"{folder}/lib/{name}" for name in step.libraries]
    hook = preload(step_context, Preload(paths, step.module, step.package))
    lines = [f"Unpack {' '.join(names)} from conda-forge into {folder}", *hook.lines]
    files = conda_forge.change(step_context, conda_forge.resolve(step_context, names), folder, lines)
    return replace(files, stage=lambda agent: files.stage(agent) | hook.stage(agent), notes=hook.notes)


def install_toolkit(step_context: StepContext, step: InstallToolkit) -> Change:
    """Puts a whole CUDA toolkit beside the environment, laid out as builds expect of CUDA_HOME."""
    folder, known = step_context.tool_folder(f"cuda-{step.release}"), table("toolkits")
    major = step.release.partition(".")[0]
    specs = [f"cuda-version {step.release}.*", *known["packages"]]
    if step.with_compiler:
        specs += known["compiler_packages"]
    borrowed = [
        name for name, stem in known["borrowed"].items() if _has_wheel(step_context.environment, stem, major)
    ]
    packages = conda_forge.resolve(step_context, specs, leave_out=borrowed)
    site = os.path.relpath(step_context.environment.site, folder)
    lines = [
        f"Unpack CUDA {step.release}{' and gcc' if step.with_compiler else ''} from conda-forge into {folder}"
    ]
    return conda_forge.change(step_context, packages, folder, lines, lambda home: _arrange(home, site, major))


def _has_wheel(environment: Environment, stem: str, major: str) -> bool:
    wheel = wheel_for(f"{stem}.so.{major}", major)
    package = environment.package(wheel.requirement.partition("=")[0]) if wheel else None
    return package is not None and package.location == environment.site


def _arrange(home: Path, site: str, major: str) -> None:
    """`site` is the way from the toolkit's final place to the environment's packages."""
    (target,) = (path.parent for path in home.glob("targets/*/lib"))
    (home / "lib64").symlink_to(os.path.relpath(target / "lib", home))
    (home / "include").mkdir(exist_ok=True)
    for header in (target / "include").iterdir():
        if not os.path.lexists(home / "include" / header.name):
            (home / "include" / header.name).symlink_to(os.path.relpath(header, home / "include"))
    # What was left out is linked to the copy that torch loads.
    for link in (target / "lib").glob("lib*.so"):
        if link.is_symlink() and not link.exists():
            version = os.readlink(link).partition(".so.")[2].partition(".")[0]
            if wheel := wheel_for(f"{link.name}.{version}", major):
                link.unlink()
                link.symlink_to(os.path.join(os.path.relpath(home, link.parent), site, wheel.path))
