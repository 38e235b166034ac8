"""The fields of `vllm collect-env` and `sglang.check_env`, under their names there."""

import re
from collections.abc import Iterator

from doctor.diagnose.diagnosis import Diagnosis
from doctor.knowledge.gpus import dotted
from doctor.model.snapshot.environment import Environment
from doctor.model.text import byte_size, printable
from doctor.stack import toolkits

_NONE = "Could not collect"


def environment_facts(target: Diagnosis) -> str:
    lines = []
    for name, value in _fields(target):
        first, *more = [printable(line.expandtabs()) for line in (value or _NONE).split("\n")]
        lines += [f"{name}:", *(f"  {line}" for line in (first, *more))] if more else [f"{name}: {first}"]
    return "\n".join(lines) + "\n"


def _fields(target: Diagnosis) -> Iterator[tuple[str, str | None]]:
    assert target.context and target.environment
    environment, details, platform = target.environment, target.details, target.context.machine.platform
    torch, variables = environment.torch, environment.variables
    yield "OS", f"{platform.distribution} ({platform.machine})"
    for name, tool in (("GCC", "gcc"), ("Clang", "clang"), ("CMake", "cmake")):
        yield f"{name} version", details.get(tool, "").partition("\n")[0]
    yield "Libc version", platform.glibc and f"glibc-{platform.glibc}"
    yield "Python version", details.get("python", environment.python_version)
    yield "Python platform", details.get("platform", f"{platform.system}-{platform.kernel}")
    yield "PyTorch version", torch.version if torch else "N/A"
    yield "Is debug build", details.get("debug")
    for name, build in (("CUDA", "cuda"), ("ROCM", "hip"), ("XPU", "xpu")):
        yield f"{name} used to build PyTorch", getattr(torch, build, None) or "N/A"
    yield "Is XNNPACK available", details.get("xnnpack")
    yield from _cuda(target, environment)
    for name in ("HIP runtime version", "MIOpen runtime version", "ROCM Version"):
        yield name, torch.hip if torch and torch.hip else "N/A"
    for title in ("vLLM", "SGLang"):
        if package := environment.package(title.lower()):
            yield f"{title} Version", package.version
    archs = variables.get("TORCH_CUDA_ARCH_LIST", "Not Set")
    yield "vLLM Build Flags", f"CUDA Archs: {archs}; ROCm: {'Enabled' if torch and torch.hip else 'Disabled'}"
    yield "GPU Topology", details.get("topology")
    hypervisor = re.search(r"Hypervisor vendor: *(.*)", details.get("lscpu", ""))
    yield "Hypervisor vendor", hypervisor[1] if hypervisor else "none" if details.get("lscpu") else None
    yield "ulimit soft", details.get("open_files")
    yield "CPU Info", details.get("lscpu")
    yield "Environment Variables", "\n".join(f"{name}={value}" for name, value in variables.items())
    yield "Packages", "\n".join(f"{package.name}=={package.version}" for package in environment.packages)
    if details.get("conda"):
        yield "conda packages", details["conda"]


def _cuda(target: Diagnosis, environment: Environment) -> Iterator[tuple[str, str | None]]:
    assert target.context
    driver, torch, toolkit = target.context.driver, environment.torch, toolkits.in_use(environment)
    libcuda = environment.libcuda or target.context.machine.driver.libcuda
    is_stopped = any(finding.cause in ("driver-too-old", "gpu-hidden") for finding in target.errors)
    is_available = bool(torch and torch.cuda and libcuda.works and libcuda.gpus and not is_stopped)
    yield "Is CUDA available", f"{is_available} (judged without importing torch)"
    nvcc = re.search(r"Cuda compilation tools, .*V([\d.]+)", target.details.get("nvcc", ""))
    yield "CUDA_HOME", toolkit.home if toolkit else "None"
    yield "CUDA runtime version", nvcc[1] if nvcc else toolkit.release if toolkit else None
    yield "NVCC", nvcc[0] if nvcc else None
    yield "CUDA_MODULE_LOADING set to", environment.variables.get("CUDA_MODULE_LOADING", "not set")
    cards = (
        f"GPU {index}: {gpu.name}, compute capability {dotted(gpu.capability) if gpu.capability else '?'}"
        + (f", {byte_size(gpu.memory_total)}" if gpu.memory_total else "")
        for index, gpu in enumerate(driver.gpus)
    )
    yield "GPU models and configuration", "\n".join(cards)
    yield "Nvidia driver version", driver.version
    loads = environment.loads
    loaded = (f"{each.path} (loads)" for load in loads for each in load.runtimes if each.name == "cuDNN")
    yield "cuDNN version", "\n".join(filter(None, [*dict.fromkeys(loaded), target.details.get("cudnn")]))
