"""The fixes that a record names with `compute`, because their versions come from doctor's tables."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from doctor.advice.log_context import LogContext
from doctor.advice.memory import from_the_numbers
from doctor.advice.printing import install_toolkit, install_torch, unpack
from doctor.advice.shell import export, pip, say
from doctor.failures.facts import number
from doctor.failures.record import Computed
from doctor.knowledge import cuda, table
from doctor.knowledge.libraries import debian_package, install_commands, wheel_for
from doctor.knowledge.torch_builds import companions_of
from doctor.model.findings import Offer
from doctor.model.instructions import Instruction
from doctor.model.text import major_minor
from doctor.stack import fix_values
from doctor.stack.drivers import driver_for
from doctor.stack.torch_choice import choices, runs_on, why_none
from doctor.stack.triton import ptxas_fix

# Where the log names no GPU, a build should suit everything from Turing to Blackwell.
_COMMON_GPUS = (75, 120)
_DRIVERS = say("https://www.nvidia.com/drivers")


def computed(name: Computed, log: LogContext) -> Iterator[Offer]:
    is_nvidias = name not in ("companion", "gpu-memory", "system-library")
    return iter(()) if is_nvidias and "maker" in log.facts else _FUNCTIONS[name](log)


def _torch_build(log: LogContext) -> Iterator[Offer]:
    if log.facts.keys().isdisjoint(("uses_torch", "torch")) or "jetson" in log.facts:
        return
    hardware = fix_values.hardware_of(log.context, log.environment)
    # PyPI's torch for Windows has no CUDA.
    builds = [choice.build for choice in choices(log.environment, hardware)]
    builds = [build for build in builds if not (build.on_pypi and "windows" in log.facts)]
    if hardware.driver is None and not log.environment.torch:
        # Nothing says how old the machine is, and CUDA 12 runs on more drivers than 13.
        builds.sort(key=lambda build: cuda.numbers(build.cuda)[0] != 12)
    if not hardware.gpus:
        builds.sort(key=lambda build: not all(runs_on(build, gpu, hardware.driver) for gpu in _COMMON_GPUS))
    if not builds:
        if reason := why_none(log.environment, hardware):
            is_old = cuda.numbers(log.environment.python_version) < (3, 9)
            advice = [say("Make a new environment with a newer Python.")] if is_old else []
            yield log.by_hand(reason, *advice)
        return
    build, torch = builds[0], log.environment.torch
    if torch and (torch.version.partition("+")[0], torch.cuda) == (build.version, build.cuda):
        return
    lines = [install_torch(build)]
    if vllm := log.facts.get("vllm"):
        lines.append(say(f"vLLM {vllm} works with one torch only: it needs its release for this one."))
    if hardware.driver is None:
        floor = cuda.runtime_driver(build.cuda)
        lines.append(say(f"This needs driver {floor} or later; --driver names yours."))
    if not hardware.gpus:
        lines.append(say("The log does not name the GPU; --gpu NAME chooses the build for it."))
    values = {"torch_from_pypi" if build.on_pypi else "torch_variant": str(build), "torch_versions": ""}
    yield log.as_recipe(values, f"Install {build}.", *lines)


def _driver(log: LogContext, floor: int | None = None, release: str = "") -> Iterator[Offer]:
    values = driver_for(log.context, release, floor)
    if not values or "jetson" in log.facts:
        return
    driver = f"{values.get('driver_branch')} or later"
    if "windows_host" in log.facts:
        restart = Instruction("linux", "wsl.exe --shutdown", "and no Linux driver is needed")
        yield log.by_hand(f"In Windows, update the NVIDIA driver to {driver}.", _DRIVERS, restart)
    elif "in_container" in log.facts:
        where = "node" if "kubernetes" in log.facts else "host"
        summary = f"On the {where}, update the NVIDIA driver to {driver}. `doctor` there prints the commands."
        yield log.by_hand(summary)
    elif "slurm" in log.facts:
        yield log.by_hand(f"Ask the cluster's administrators for a node with driver {driver}.")
    elif not log.capability:
        # The open kernel module would leave a GPU from before Turing with no driver.
        summary = f"Install NVIDIA driver {driver}. `doctor` on that machine prints the commands for its GPU."
        yield log.by_hand(summary, _DRIVERS)
    else:
        yield from (offer for offer in log.recipes(values) if offer.safety == "manual")


def _driver_for_runtime(log: LogContext) -> Iterator[Offer]:
    if needed := log.facts.get("needed"):
        yield from _driver(log, cuda.toolkit_driver(needed), needed)
    elif required := log.facts.get("required_driver"):
        yield from _driver(log, int(required))
    else:
        if log.context.driver_version:
            yield from _torch_build(log)
        floor = number(log.facts, "needed_driver") // 100 or cuda.runtime_driver(log.torch_cuda)
        yield from _driver(log, floor, log.torch_cuda)


def _driver_for_ptx(log: LogContext) -> Iterator[Offer]:
    release = max(log.torch_cuda, log.facts.get("toolkit", ""), key=cuda.numbers)
    return _driver(log, cuda.toolkit_driver(release), release)


def _toolkit(log: LogContext) -> Iterator[Offer]:
    if log.cause == "toolkit-mismatch" and 0 < log.capability < cuda.OLDEST_GPU_OF_CUDA_13:
        # CUDA 12 dropped Kepler, and CUDA 13 everything before Turing.
        release = "11.8" if log.capability < 50 else "12.9"
    elif log.cause == "toolkit-too-old":
        floors = (cuda.first_toolkit(log.capability) or "", log.facts.get("needed", ""), log.torch_cuda)
        release = max(floors, key=cuda.numbers)
    else:
        release = log.torch_cuda
    if not (release := major_minor(release)) or "jetson" in log.facts:
        return
    if "windows" in log.facts:
        yield log.by_hand(
            f"Install the CUDA {release} toolkit, and point CUDA_PATH at it.",
            say("https://developer.nvidia.com/cuda-toolkit-archive"),
            export("CUDA_PATH", f"C:\\Program Files\\NVIDIA GPU Computing Toolkit\\CUDA\\v{release}"),
        )
        return
    lines = [
        install_toolkit(release),
        export("CUDA_HOME", f"/usr/local/cuda-{release}"),
        export("PATH", "$CUDA_HOME/bin:$PATH"),
    ]
    if "conda" in log.facts:
        conda = f"conda install -c nvidia/label/cuda-{release}.0 cuda-toolkit"
        lines.append(say(f"Or, without root: {conda}, and CUDA_HOME=$CONDA_PREFIX"))
    # A scan knows that FlashInfer will compile, and cannot know of a build by hand.
    values = {"toolkit_release": release, "toolkit_with_compiler": False} if "flashinfer" in log.facts else {}
    yield log.as_recipe(values, f"Install the CUDA {release} toolkit, and point CUDA_HOME at it.", *lines)


def _ptxas(log: LogContext) -> Iterator[Offer]:
    triton = log.environment.triton
    ptxas = triton.ptxas_for(log.capability) if triton and log.capability else None
    if not (triton and ptxas):
        return
    values = ptxas_fix(triton, ptxas, [log.capability], log.context.driver_cuda())
    if not values:
        yield from _torch_build(log)
    elif "xla" in log.facts and "uses_triton" not in log.facts:
        tool = f"ptxas-{values['ptxas_release']}"
        folder = log.shell.tool_path(f"{tool}/{values['ptxas_path'].removesuffix('/ptxas')}")
        yield log.by_hand(
            f"Put a ptxas {values['ptxas_release']} first on PATH.",
            unpack(log.shell, tool, [values["ptxas_requirement"]]),
            export("PATH", f"{folder}:$PATH"),
        )
    else:
        yield from log.recipes(values)


def _companion(log: LogContext) -> Iterator[Offer]:
    if (package := log.facts.get("package")) in companions_of(log.facts.get("torch_release", "")):
        yield from log.recipes({"companion": package})


def _container_toolkit(log: LogContext) -> Iterator[Offer]:
    install = table("drivers")["container_toolkit"]["fedora" if "red_hat" in log.facts else "debian"]
    engine = [
        Instruction("host", "sudo nvidia-ctk runtime configure --runtime=docker"),
        Instruction("host", "sudo systemctl restart docker", "this stops the running containers"),
        say(
            "`docker info` must not name a snap or Docker Desktop for Linux: those do not see the host's toolkit."
        ),
    ]
    if "podman" in log.facts:
        engine = [Instruction("host", "sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml")]
    summary = "Install the NVIDIA Container Toolkit, and tell the engine about it."
    yield log.by_hand(summary, *(Instruction("host", line) for line in install), *engine)


def _cuda_library(log: LogContext) -> Iterator[Offer]:
    # CTranslate2 lists the names that it tried, the most exact first.
    name = re.sub(r"(libcudnn\w*\.so\.\d+)[.\d]*", r"\1", log.facts.get("library", ""))
    wheel = wheel_for(name, (log.torch_cuda or "12").partition(".")[0])
    if not wheel or "cuda_before_wheels" in log.facts:
        return
    folder = wheel.path.rpartition("/")[0]
    site = "$(python -c 'import site; print(site.getsitepackages()[0])')"
    path = export("LD_LIBRARY_PATH", f"{site}/{folder}:$LD_LIBRARY_PATH")
    if "windows" in log.facts:
        path = say("Add this folder of that Python to PATH: Lib\\site-packages\\" + folder.replace("/", "\\"))
    summary = f"Install {wheel.requirement}, which holds {name}."
    values = fix_values.install(wheel.requirement, [wheel.requirement])
    yield log.as_recipe(values, summary, pip("install", wheel.requirement), path)


def _system_library(log: LogContext) -> Iterator[Offer]:
    if not (name := log.facts.get("system_library")):
        return
    if (package := debian_package(name)) and "red_hat" not in log.facts:
        steps = [Instruction("packages", package)]
    else:
        commands = install_commands([name], log.context.host.platform.families)
        steps = [Instruction("linux", command) for command in commands]
    yield replace(log.by_hand(f"Install {name}.", *steps), id="system-package")


_FUNCTIONS: dict[Computed, Callable[[LogContext], Iterator[Offer]]] = {
    "companion": _companion,
    "container-toolkit": _container_toolkit,
    "cuda-library": _cuda_library,
    "driver": _driver,
    "driver-for-ptx": _driver_for_ptx,
    "driver-for-runtime": _driver_for_runtime,
    "gpu-memory": from_the_numbers,
    "ptxas": _ptxas,
    "system-library": _system_library,
    "toolkit": _toolkit,
    "torch-build": _torch_build,
}
