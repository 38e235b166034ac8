"""The installed build is for another maker's GPU.

torch and other frameworks come in one build for each maker: CUDA for NVIDIA, ROCm for AMD, XPU for
Intel. A build sees only its own maker's GPUs. The version tells which one you have: `2.8.0+cu128`,
`2.8.0+rocm6.4` or `2.8.0+xpu`.

A ROCm build on an NVIDIA machine says "No HIP GPUs are available". A CUDA build on an AMD machine says
that it found no NVIDIA driver.

Install the build for the GPU that you have, and take the other maker's index out of your requirements.
"""

from collections.abc import Iterator

from doctor.advice.shell import shared_by_hand
from doctor.causes import Cause
from doctor.model.findings import Finding, Observation
from doctor.model.snapshot.environment import Environment, Torch
from doctor.model.snapshot.machine import Platform
from doctor.stack import fix_values
from doctor.stack.context import CheckContext, names

_BUILDS = {"AMD": "ROCm", "Intel": "XPU"}


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    torch = environment.torch
    if torch is None:
        return
    has_amd_gpu = context.judges_hardware and context.machine.platform.amd_compute
    if (torch.hip or torch.xpu) and context.has_gpu:
        maker, key = ("AMD's ROCm", "hip") if torch.hip else ("Intel's XPU", "xpu")
        summary = f"torch {torch.version} is built for {maker}, and cannot use an NVIDIA GPU."
        evidence = [f"torch/version.py has {key} = {torch.hip or torch.xpu!r}"]
        values = fix_values.another_torch(context, environment)
        finding = Finding("error", summary, evidence, "torch", names(context.gpus), values)
        # A machine may hold both makers' GPUs, with an environment for each.
        is_meant = torch.hip and has_amd_gpu
        yield finding.mitigated("an AMD GPU is here too, so this may be intended") if is_meant else finding
    elif context.judges_hardware and not context.has_gpu:
        yield from _on_another_makers(torch, context.machine.platform)


def _on_another_makers(torch: Torch, platform: Platform) -> Iterator[Finding]:
    """Warnings, since the person may mean to run on the CPU."""
    maker = platform.other_maker or ("AMD" if platform.amd_compute else None)
    if torch.hip and maker == "AMD" and not (platform.amd_compute or platform.wsl):
        summary = "torch is built for ROCm, and ROCm's device /dev/kfd is not here."
        yield Finding(
            "warning", summary, [], "torch", fixes=[shared_by_hand("wrong-vendor-build", "amd-device")]
        )
    elif maker in _BUILDS and not (torch.hip if maker == "AMD" else torch.xpu):
        other = "another maker's GPU" if torch.hip or torch.xpu else "the CPU alone"
        built = "NVIDIA's CUDA" if torch.cuda else other
        summary = f"torch {torch.version} is built for {built}, and this machine's GPU is {maker}'s."
        evidence = [f"this machine has an {maker} GPU, and no NVIDIA GPU"]
        yield Finding("warning", summary, evidence, "torch", values={"other_maker": _BUILDS[maker]})


CAUSE = Cause(
    __doc__,
    explains=("missing-kernels", "ptxas-too-old", "cuda-library-missing", "abi-mismatch", "system-library"),
    check_environment=check_environment,
)
