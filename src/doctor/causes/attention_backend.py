"""The chosen attention kernel does not support this GPU.

FlashAttention 2 needs Ampere or newer, and FlashAttention 3 needs Hopper. xformers 0.0.31 and 0.0.32
pick their Hopper kernel on newer GPUs too, where it fails to launch.

It shows as "FlashAttention only supports Ampere GPUs or newer", as "No operator found for
memory_efficient_attention_forward", or as a CUDA error in `hopper/flash_fwd_launch_template.h`.

Choose a kernel that runs on this GPU. torch's own (SDPA) runs everywhere: `attn_implementation="sdpa"` in
transformers, `--attention-backend triton` in SGLang. Or install a release of the application that supports the
GPU.

`doctor --fix` turns xformers' Hopper kernel off with xformers' own switch, and unsets a variable that forces vLLM
to use one kernel. Where the application already avoids the kernel, nothing is reported.
"""

from collections.abc import Iterator

from doctor.causes import Cause
from doctor.knowledge.gpus import AMPERE
from doctor.model.findings import Finding, Observation, RuledOut, Severity
from doctor.model.snapshot.environment import Environment
from doctor.stack import attention
from doctor.stack.context import CheckContext, JudgedGpu, described, names


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    for misfit in attention.misfits(context, environment):
        package = environment.package(misfit.package)
        assert package is not None
        gpus = described(misfit.gpus)
        vllm = environment.package("vllm") if package.name == "xformers" else None
        if package.name == "xformers":
            summary = f"{package} picks its Hopper kernel on {gpus}, where it cannot run"
            evidence = ["xformers/ops/fmha tries FlashAttention 3 first, also on GPUs newer than Hopper"]
            if vllm:
                evidence.append(f"vLLM {vllm.version} runs vision models, such as MinerU's, on xformers")
            values = {"xformers_version": package.version}
        else:
            summary = f"{package} does not support {gpus}"
            evidence = ["programs such as transformers test only whether it is installed"]
            values = {"attention_package": package.name}
        if misfit.avoided:
            yield RuledOut(summary, misfit.avoided, package.name)
        else:
            severity: Severity = "error" if vllm else "warning"
            yield Finding(severity, f"{summary}.", evidence, package.name, names(misfit.gpus), values)
    yield from _forced_on_vllm(context, environment)


def _forced_on_vllm(context: CheckContext, environment: Environment) -> Iterator[Finding]:
    vllm = environment.applications.vllm
    if vllm is None or not environment.torch_cuda:
        return
    backend = attention.vllm_variable(environment, "VLLM_ATTENTION_BACKEND")
    is_flash = backend.startswith("FLASH_ATTN")
    too_old = [gpu for gpu in context.gpus if gpu.capability < AMPERE]
    if is_flash and too_old and not vllm.replaces_flash_attention:
        yield _forced(environment, "VLLM_ATTENTION_BACKEND", "FlashAttention", too_old)
    elif attention.vllm_variable(environment, "VLLM_FLASH_ATTN_VERSION") == "3" and (is_flash or not backend):
        # As vllm_flash_attn's own test has it. On 10.x, vLLM takes version 2 instead.
        without_fa3 = (86, 89) if vllm.replaces_fa3_on_all_blackwell else (86, 89, 110, 120, 121)
        if failing := [gpu for gpu in context.gpus if gpu.capability in without_fa3]:
            yield _forced(environment, "VLLM_FLASH_ATTN_VERSION", "FlashAttention 3", failing)


def _forced(environment: Environment, variable: str, kernel: str, gpus: list[JudgedGpu]) -> Finding:
    value = environment.variables[variable]
    summary = f"vLLM is told to use {kernel}, which does not support {described(gpus)}."
    evidence = [f"{variable}={value} is set in {environment.variables_source}"]
    values = {"attention_variable": variable, "attention_value": value}
    return Finding("error", summary, evidence, "vllm", names(gpus), values)


CAUSE = Cause(__doc__, check_environment=check_environment)
