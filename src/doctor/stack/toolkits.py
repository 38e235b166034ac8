"""What compiles CUDA code while it runs, which toolkit it will find, and which toolkit would suit it."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from doctor.knowledge import cuda, table
from doctor.knowledge.cuda import numbers
from doctor.knowledge.gpus import BLACKWELL, HOPPER
from doctor.model.snapshot.environment import Compiler, Environment, Package, Toolkit
from doctor.stack.attention import vllm_variable
from doctor.stack.context import CheckContext, JudgedGpu

OLDEST_GPU_OF_FLASHINFER = 75
# As FlashInfer, SGLang and torch.utils.cpp_extension search.
_SEARCH_ORDER = ("CUDA_HOME", "CUDA_PATH", "PATH", "default")
_OTHER_BUILDERS = {"deepspeed": "DeepSpeed", "deep-gemm": "DeepGEMM", "gsplat": "gsplat", "pycuda": "PyCUDA"}


class Builder(NamedTuple):
    """A package that runs nvcc when a kernel is first used."""

    package: str
    title: str
    gpus: list[JudgedGpu]
    # Why normal use of the environment comes to it; empty when only some use does.
    needed: str = ""
    # Whether it brings compiled kernels, and so can do without nvcc.
    prebuilt: bool = False
    # Whether it was installed or chosen on purpose, and did not just come with an application.
    chosen: bool = False


def builders(context: CheckContext, environment: Environment) -> Iterator[Builder]:
    if not (environment.torch_cuda and context.gpus):
        return
    flashinfer = environment.applications.flashinfer
    package = environment.package("flashinfer-python") or environment.package("flashinfer")
    gpus = [gpu for gpu in context.gpus if gpu.capability >= OLDEST_GPU_OF_FLASHINFER]
    if flashinfer and package and gpus and "FLASHINFER_NVCC" not in environment.variables:
        needed, chosen = _reliance_on_flashinfer(environment, package, gpus)
        yield Builder(package.name, "FlashInfer", gpus, needed, flashinfer.prebuilt, chosen)
    sglang = environment.applications.sglang
    if sglang and sglang.compiles_rope and (in_use(environment) or not sglang.finds_toolkit_wheels):
        needed = "nearly every model uses its rotary embedding, which is compiled"
        yield Builder("sglang", "SGLang", context.gpus, needed, chosen=True)
    for name, title in _OTHER_BUILDERS.items():
        if (other := environment.package(name)) and not any(library.kernels for library in other.libraries):
            yield Builder(name, title, context.gpus)


def _reliance_on_flashinfer(
    environment: Environment, package: Package, gpus: list[JudgedGpu]
) -> tuple[str, bool]:
    vllm, variables = environment.applications.vllm, environment.variables
    if vllm:
        backend = vllm_variable(environment, "VLLM_ATTENTION_BACKEND")
        sampler = variables.get("VLLM_USE_FLASHINFER_SAMPLER")
        if backend.startswith("FLASHINFER"):
            return f"VLLM_ATTENTION_BACKEND={backend} makes vLLM use it", True
        if sampler == "1" or (sampler is None and vllm.samples_with_flashinfer):
            return "vLLM samples with it", sampler == "1"
        if not backend and any(gpu.capability == BLACKWELL for gpu in gpus):
            return "it is vLLM's attention backend on this GPU", False
    if environment.package("sglang"):
        on_hopper = all(gpu.capability == HOPPER for gpu in gpus)
        return "" if on_hopper else "it is SGLang's attention backend on this GPU", False
    requirements = (line for other in environment.packages if other is not package for line in other.requires)
    if vllm or any(line.lower().startswith("flashinfer") for line in requirements):
        return "", False
    return "every kernel is compiled on first use", True


def in_use(environment: Environment) -> Toolkit | None:
    # Activating a conda environment puts its own nvcc first on PATH.
    own = [t for t in environment.toolkits if environment.kind == "conda" and t.home == environment.prefix]
    for how in _SEARCH_ORDER:
        found = [toolkit for toolkit in environment.toolkits if how in toolkit.found_by]
        if candidates := (own + found if how == "PATH" else found):
            return candidates[0]
    return None


def origin(environment: Environment, toolkit: Toolkit) -> str:
    """A line of evidence."""
    named = [name for name in _SEARCH_ORDER[:3] if name in toolkit.found_by]
    how = f" (found through {named[0]}, as set in {environment.variables_source})" if named else ""
    if not toolkit.nvcc:
        return f"{toolkit.home} has no bin/nvcc{how}"
    return f"{toolkit.nvcc} is release {toolkit.release}{how}"


def floor(environment: Environment, capability: int) -> str | None:
    """The oldest toolkit that will do. FlashInfer can ask for more than the GPU does."""
    flashinfer = environment.applications.flashinfer
    floors = [cuda.first_toolkit(capability), flashinfer and flashinfer.toolkit_floors.get(str(capability))]
    return max((release for release in floors if isinstance(release, str)), key=numbers, default=None)


def too_old_for(environment: Environment, release: str, gpus: list[JudgedGpu]) -> list[JudgedGpu]:
    return [gpu for gpu in gpus if numbers(release) < numbers(floor(environment, gpu.capability) or "")]


def compiler(environment: Environment, *names: str) -> Compiler | None:
    """The first of these that is there."""
    return next((found for name in names for found in environment.compilers if found.name == name), None)


def rejected_compiler(environment: Environment, toolkit: Toolkit) -> Compiler | None:
    """The gcc that this nvcc will be given and will refuse."""
    variables = environment.variables
    flags = variables.get("NVCC_PREPEND_FLAGS", "") + variables.get("NVCC_APPEND_FLAGS", "")
    if "NVCC_CCBIN" in variables or re.search("ccbin|compiler-bindir|allow-unsupported", flags):
        return None
    given = compiler(environment, "CC") or (None if toolkit.has_compiler else compiler(environment, "gcc"))
    if given is None or toolkit.newest_gcc is None:
        return None
    return given if numbers(given.version or "")[0] > toolkit.newest_gcc else None


def toolkit_fix(context: CheckContext, environment: Environment) -> dict[str, Any]:
    """The values for fixes/use-toolkit.toml and fixes/cuda-toolkit.toml; empty when no release suits."""
    if not (built_for := environment.torch_cuda):
        return {}
    values: dict[str, Any] = {}
    for toolkit in environment.toolkits:
        usable = toolkit.has_headers and toolkit.links_runtime and not rejected_compiler(environment, toolkit)
        if usable and toolkit.home != environment.prefix and _suits(context, environment, toolkit.release):
            values = {"toolkit_home": toolkit.home, "toolkit_found": toolkit.release}
    newest_gcc: dict[str, int] = table("toolkits")["newest_gcc"]
    # torch's own release comes first, and then the nearest above it.
    releases = [r for r in {built_for, *newest_gcc} if numbers(r) >= max(numbers(built_for), (12, 0))]
    if release := min((r for r in releases if _suits(context, environment, r)), key=numbers, default=None):
        gcc = compiler(environment, "gcc") if compiler(environment, "g++") else None
        limit = newest_gcc.get(release, max(newest_gcc.values()))
        with_compiler = gcc is None or numbers(gcc.version or "")[0] > limit
        values.update(toolkit_release=release, toolkit_with_compiler=with_compiler)
    return values


def _suits(context: CheckContext, environment: Environment, release: str | None) -> bool:
    """The same major version as torch's CUDA also settles the driver: kernels are built as cubins, not PTX."""
    if not release or numbers(release)[0] != numbers(environment.torch_cuda)[0]:
        return False
    gpus = context.gpus_to_suit
    knows = all(cuda.toolkit_knows(release, gpu.capability) is not False for gpu in gpus)
    return knows and not too_old_for(environment, release, gpus)
