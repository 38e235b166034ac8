"""The installed framework or program has no CUDA support.

The machine has an NVIDIA GPU, but this build cannot use any GPU: `torch.cuda.is_available()` is false,
and extensions cannot find `libtorch_cuda.so`. It happens when a CPU index or a conda CPU package was
used, and on aarch64, where PyPI's older torch wheels have no CUDA. ONNX Runtime, Paddle, JAX and
llama-cpp-python are CPU builds unless another one is asked for.

It is an error only where nothing else in the environment can use the GPU, and never for a package whose name
says CPU. An extension of torch that was built from source without its CUDA code is a warning, and
`doctor --fix --yes --only cpu-only-build` builds it again.

Install a CUDA build. The driver is not the cause.
"""

from collections.abc import Iterator
from dataclasses import replace

from doctor.causes import Cause
from doctor.knowledge.packages import gpu_packages
from doctor.model.findings import Finding, Observation
from doctor.model.snapshot.environment import Environment
from doctor.stack import fix_values, gpu_builds
from doctor.stack.building import rebuild_values
from doctor.stack.context import CheckContext, names
from doctor.stack.use import Use

_NEED_CUDA_TORCH = ("vllm", "sglang", "xformers", "flash-attn")


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    container = context.machine.container
    is_on_cpu = container and context.judges_hardware and not container.is_meant_for_gpu
    if context.has_gpu:
        for find in (_torch, _others, _extensions):
            for finding in find(context, environment):
                yield replace(finding, severity="warning") if is_on_cpu else finding


def _extensions(context: CheckContext, environment: Environment) -> Iterator[Finding]:
    """A setup.py that finds no nvcc, or sees no GPU, often builds only the CPU part and says nothing."""
    if not environment.torch_cuda:
        return
    for package in environment.packages:
        loads = environment.loads_of(package.name) if package.cuda_source else []
        if any(load.links_torch for load in loads) and package.gpu_interface != "cuda":
            summary = f"{package} was built without its CUDA code, so its own GPU operations may fail."
            evidence = [
                f"{package.cuda_source} shows that it has CUDA code",
                "none of its libraries holds GPU code",
            ]
            values = rebuild_values(environment, package)
            yield Finding("warning", summary, evidence, package.name, names(context.gpus), values)


def _others(context: CheckContext, environment: Environment) -> Iterator[Finding]:
    for package in gpu_packages(environment):
        if not gpu_builds.is_cpu_build(environment, package):
            continue
        use = Use(environment)
        others = use.other_gpu_users(package.name)
        # Applications often run a small model on the CPU beside the large one.
        if others and not use.is_asked_for(package.name):
            continue
        yield Finding(
            "warning" if others else use.severity(package.name),
            f"{package} is a CPU-only build, and cannot use the GPU.",
            [
                "none of its libraries holds GPU code or links CUDA",
                *(f"{other} uses the GPU here, so this may be intended" for other in others[:1]),
            ],
            subject=package.name,
            gpus=names(context.gpus),
            values=gpu_builds.values(context, environment, package),
            may_be_intended=bool(others),
        )


def _torch(context: CheckContext, environment: Environment) -> Iterator[Finding]:
    torch = environment.torch
    if torch is None or torch.cuda or torch.hip or torch.xpu:
        return
    evidence = ["torch/version.py has cuda = None"]
    if environment.machine == "aarch64" and "+" not in torch.version.replace("+cpu", ""):
        evidence.append("on aarch64, PyPI's older torch wheels are CPU builds")
    if environment.is_windows:
        evidence.append("on Windows, PyPI's torch has no CUDA; only PyTorch's own index has CUDA builds")
    others = Use(environment).other_gpu_users("torch")
    # People pair JAX with a CPU torch on purpose, for its data loaders.
    deliberate = others and not any(map(environment.package, _NEED_CUDA_TORCH))
    if deliberate:
        evidence.append(f"{others[0]} uses the GPU here, so this may be intended")
    yield Finding(
        "warning" if deliberate else "error",
        f"torch {torch.version} is a CPU-only build, and cannot use the GPU.",
        evidence,
        subject="torch",
        gpus=names(context.gpus),
        values=fix_values.another_torch(context, environment),
    )


CAUSE = Cause(
    __doc__,
    explains=(
        "missing-kernels",
        "ptxas-too-old",
        "cuda-library-missing",
        "abi-mismatch",
        "attention-backend",
    ),
    check_environment=check_environment,
)
