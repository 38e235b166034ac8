"""Which smoke stages apply to an environment, and what they are told."""

import re
from typing import Any

from doctor.knowledge.packages import gpu_packages, known
from doctor.model.checks import Check
from doctor.model.snapshot.environment import Environment, Package
from doctor.stack import attention, nvrtc, toolkits, workarounds
from doctor.stack.context import CheckContext
from doctor.stack.gpu_builds import is_cpu_build
from doctor.stack.requirements import Installed
from doctor.stack.use import Use

# A CUDA context with cuBLAS takes about half of this.
_NEEDED_GPU_MEMORY = 3 * 2**29
_ATTENTION_PACKAGES = ("xformers", "flash-attn", "flash-attn-3", "vllm")
# NCCL takes up to half a minute to find its way among eight GPUs.
COLLECTIVE = {"backend": "nccl", "seconds": 90}


def parts(context: CheckContext, environment: Environment, command: str | None) -> list[Check]:
    """In the order in which they run."""
    use, frameworks = Use(environment), _other_frameworks(environment)
    optional = {each.name for each in frameworks if not (each.is_running or use.is_needed(each.name))}
    needed = {known(each.name).module for each in frameworks if each.name not in optional}
    modules = dict.fromkeys(filter(None, (known(each.name).module for each in frameworks)))
    computations = _computations(context, environment)
    found = [Check("import", 300, "imports")] if _modules(environment) or not modules else []
    # Frameworks can crash when they share a process.
    found += [Check("import", 300, "imports", module, is_optional=module not in needed) for module in modules]
    found += [Check("import", 300, "entry_points", name) for name in _asked_for(environment)]
    found += _compiling(context, environment)
    if environment.package("torch") or not computations:
        found.append(Check("inference", 300, "inference"))
    found += [_computing(name, each["why_cpu"], name in optional) for name, each in computations.items()]
    found += [*_attention(context, environment), *_collective(context, environment)]
    found += [Check("load", 600, "loading", name) for name in _in_use(environment)]
    return found + ([Check.of_the_person(command)] if command else _applications(context, environment))


def inputs(context: CheckContext, environment: Environment) -> dict[str, Any]:
    """What every stage is told."""
    packages = gpu_packages(environment)
    return {
        "packages": {package.name: package.version for package in packages},
        "modules": _modules(environment),
        "workers": {name: list(known(name).workers) for name in _in_use(environment)},
        "computations": _computations(context, environment),
        "attention_packages": _attention_packages(context, environment)[0],
        "capabilities": sorted({gpu.capability for gpu in context.gpus}),
        # Empty when a GPU must be used.
        "why_cpu": _why_cpu(context),
        "busy_gpus": [uuid for uuid in _busy_gpus(context) if uuid],
        "free_memory": {gpu.uuid: gpu.memory_free for gpu in context.driver.gpus if gpu.uuid},
        # Some packages make a CUDA context as they are imported.
        "gpus_are_tight": any(
            gpu.exclusive or (gpu.memory_free is not None and gpu.memory_free < 4 * _NEEDED_GPU_MEMORY)
            for gpu in context.driver.gpus
        ),
        "why_no_launch": _why_no_launch(environment),
        "collective": {**COLLECTIVE, "gpus": _peers(context)},
    }


def _modules(environment: Environment) -> list[str]:
    """Those that are imported together with torch."""
    rows = map(known, _not_bypassed(environment))
    modules = (row.module for row in rows if row.role != "framework" or row.module == "torch")
    return list(dict.fromkeys(filter(None, modules)))


def _other_frameworks(environment: Environment) -> list[Package]:
    return [p for p in gpu_packages(environment) if known(p.name).role == "framework" and p.name != "torch"]


def _computations(context: CheckContext, environment: Environment) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    for package in _other_frameworks(environment):
        row = known(package.name)
        source = known(row.computation_of).computation if row.computation_of else row.computation
        # Two builds of one framework share a folder.
        if source and not (row.computation_of and environment.package(row.computation_of)):
            why_cpu = "it is a CPU-only build" if is_cpu_build(environment, package) else _why_cpu(context)
            found[package.name] = {"source": source, "why_cpu": why_cpu}
    return found


def _compiling(context: CheckContext, environment: Environment) -> list[Check]:
    if workarounds.is_in_force(environment):
        return [Check("compile", why_skipped=f"{workarounds.WITHOUT_ENGINE}, and so without Triton")]
    if context.gpus and (compiler := nvrtc.of_torch(environment)):
        return [Check("compile", 300, "kernel"), Check("compile", 300, "nvrtc", compiler.path)]
    return [Check("compile", 300, "kernel")]


def _computing(name: str, why_cpu: str, is_optional: bool) -> Check:
    if why_cpu and known(name).needs_gpu:
        return Check("inference", why_skipped=f"{name} needs a GPU, and {why_cpu}")
    return Check("inference", 300, "computation", name, is_optional=is_optional)


def _in_use(environment: Environment) -> list[str]:
    return [name for name in _not_bypassed(environment) if known(name).workers]


def _not_bypassed(environment: Environment) -> list[str]:
    bypassed = workarounds.ENGINE_PACKAGES if workarounds.is_in_force(environment) else ()
    return [package.name for package in gpu_packages(environment) if package.name not in bypassed]


def _asked_for(environment: Environment) -> list[str]:
    """The packages that use the GPU stack and that nothing else needs. uv does not record which were asked for."""
    installed = Installed(environment)
    stack = {name for name in installed.packages if known(name).role in ("framework", "compiler")}

    def uses_stack(name: str) -> bool:
        named = {re.split(r"[^\w.-]", line)[0].lower() for line in installed.packages[name].requires}
        loads = environment.loads_of(name)
        return bool(stack & (named | installed.reachable(name))) or any(load.links_torch for load in loads)

    return [
        name
        for name, package in sorted(installed.packages.items())
        if name not in installed.requirers and not package.editable and uses_stack(name)
        if not known(name).module or name in _in_use(environment)
    ]


def _busy_gpus(context: CheckContext) -> list[str | None]:
    return [
        gpu.uuid
        for gpu in context.driver.gpus
        if (gpu.memory_free is not None and gpu.memory_free < _NEEDED_GPU_MEMORY)
        or (gpu.exclusive and gpu.processes)
    ]


def _why_no_launch(environment: Environment) -> str:
    """Launching a Triton kernel builds a C module. Plain torch does without, and a server does not."""
    if environment.package("vllm") or environment.package("sglang"):
        return ""
    usual = ["gcc", "clang", *(["cl", "tcc"] if environment.is_windows else [])]
    if not toolkits.compiler(environment, *(["CC"] if environment.variables.get("CC") else usual)):
        return "there is no C compiler"
    if environment.triton and environment.triton.unlinkable_libcuda:
        return "there is no libcuda.so to link with"
    return "" if environment.has_python_headers else "there is no Python.h"


def _peers(context: CheckContext) -> list[str]:
    """The idle whole GPUs that programs here may use. NCCL does not work between MIG instances."""
    left_out = {
        *_busy_gpus(context),
        *(gpu.uuid for gpu in context.driver.gpus if gpu.mig_instances is not None),
    }
    usable = (gpu.uuid for gpu in context.devices if not (gpu.error or gpu.prohibited))
    return list(dict.fromkeys(uuid for uuid in usable if uuid and uuid not in left_out))


def _collective(context: CheckContext, environment: Environment) -> list[Check]:
    if not (
        context.judges_hardware and len(context.devices) > 1 and environment.torch and environment.torch.cuda
    ):
        return []
    if environment.is_windows:
        return [Check("collective", why_skipped="torch has no NCCL on Windows")]
    if len(_peers(context)) < 2:
        return [Check("collective", why_skipped="it needs two idle GPUs that are not in MIG mode")]
    return [Check("collective", 900, "collective")]


def _why_cpu(context: CheckContext) -> str:
    if context.assumed.gpu:
        return f"the {context.gpus[0].name} is only simulated"
    if not context.has_gpu:
        return "there is no NVIDIA GPU here"
    return "the GPU's memory is in use" if 0 < len(context.driver.gpus) == len(_busy_gpus(context)) else ""


def _attention_packages(context: CheckContext, environment: Environment) -> tuple[list[str], list[str]]:
    """Those to call, and those whose failure would say nothing, because the application keeps clear of them."""
    avoided = [misfit.package for misfit in attention.misfits(context, environment) if misfit.avoided]
    installed = [name for name in _ATTENTION_PACKAGES if environment.package(name)]
    return [name for name in installed if name not in avoided], avoided


def _attention(context: CheckContext, environment: Environment) -> list[Check]:
    if workarounds.is_in_force(environment):
        return [Check("attention", why_skipped=workarounds.WITHOUT_ENGINE)]
    called, avoided = _attention_packages(context, environment)
    found = [
        Check("attention", why_skipped=f"the application does not use {name} on this GPU") for name in avoided
    ]
    if called and _why_cpu(context):
        found.append(Check("attention", why_skipped=f"attention kernels need a GPU, and {_why_cpu(context)}"))
    elif called:
        found.append(Check("attention", 300, "attention"))
    if environment.applications.flashinfer:
        why_not = _why_not_flashinfer(context, environment)
        found.append(Check("attention", 900, "" if why_not else "flashinfer_kernel", why_skipped=why_not))
    return found or [Check("attention", why_skipped="no attention library is installed")]


def _why_not_flashinfer(context: CheckContext, environment: Environment) -> str:
    builder = next((b for b in toolkits.builders(context, environment) if b.title == "FlashInfer"), None)
    toolkit = toolkits.in_use(environment)
    if builder is None:
        return (
            "FlashInfer is not in use on this GPU" if context.gpus else "FlashInfer has no GPU to build for"
        )
    if not builder.needed:
        return "FlashInfer is not used by default"
    if builder.prebuilt:
        why_cpu = _why_cpu(context)
        return why_cpu and f"FlashInfer's prebuilt kernels need a GPU, and {why_cpu}"
    return "" if builder.chosen or (toolkit and toolkit.nvcc) else "FlashInfer finds no CUDA toolkit"


def _applications(context: CheckContext, environment: Environment) -> list[Check]:
    found = []
    for name in _in_use(environment):
        title = known(name).title
        if known(name).needs_gpu and _why_cpu(context):
            found.append(Check("application", why_skipped=f"{title} needs a GPU, and {_why_cpu(context)}"))
        else:
            found.append(Check("application", 1200, f"{name}_run"))
    return found or [Check("application", why_skipped="none is installed; --smoke-command names your own")]
