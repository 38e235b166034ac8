"""The CUDA build that takes the place of a CPU build, for this GPU and driver."""

from typing import Any

from doctor.knowledge import cuda
from doctor.knowledge.gpus import BLACKWELL
from doctor.knowledge.packages import known
from doctor.model.snapshot.environment import Environment, Package
from doctor.stack import fix_values
from doctor.stack.commands import pip_command
from doctor.stack.context import CheckContext
from doctor.stack.requirements import is_needed


def is_cpu_build(environment: Environment, package: Package) -> bool:
    """Of a package that has a GPU build too."""
    build = known(package.name).gpu_build
    parts = [package, *filter(None, map(environment.package, build.get("by", ())))] if build else []
    has_gpu_part = any("gpu" in part.name or "cuda" in part.name for part in parts)
    return {part.gpu_interface for part in parts} - {None} == {"none"} and not has_gpu_part


def values(context: CheckContext, environment: Environment, package: Package) -> dict[str, Any]:
    build = known(package.name).gpu_build or {}
    if package.installer == "conda":
        # conda's own spelling, such as llama.cpp.
        folder, _, record = package.record.rpartition("/")
        name = record.rsplit("-", 2)[0] if folder else package.name
        return {"cpu_package": name, "build_commands": [f"conda install -c conda-forge '{name}=*=*cuda*'"]}
    newest = max((gpu.capability for gpu in context.gpus), default=0)
    words = {
        "version": package.version,
        "paddle_variant": "cu129" if newest >= BLACKWELL else "cu126",
        "pip_install": pip_command(environment, "install"),
        "pip_uninstall": pip_command(environment, "uninstall"),
    }
    if "install" not in build:
        commands = [line.format(**words) for line in build["commands"]]
        return {"cpu_package": package.name, "build_commands": commands}
    # CUDA 12 runs on the most GPUs and drivers. torch's own CUDA comes first, since the two share NVIDIA's wheels.
    major = "13" if cuda.numbers(environment.torch_cuda)[0] >= 13 else "12"
    wanted = build["install"][major].format(**words)
    # Where another package requires the CPU build, the two share a folder, and the last one installed wins.
    remove = [package.name] if build.get("remove") and not is_needed(environment, package.name) else []
    found = fix_values.install(wanted, [wanted], remove=remove)
    if "==" in wanted:
        found.update(cpu_build=package.name, newer_gpu_build=wanted.replace("==", ">"))
    return found
