"""The CUDA toolkit in use is older than the GPU.

`nvcc` and NVRTC compile only for GPUs that they know. Hopper and Ada need CUDA 11.8, the RTX 50 series and the
B200 need 12.8, and the GB10 and the B300 need 12.9. The toolkit is separate from the driver and from torch's own
CUDA version, and a distribution's package is often years older than both.

It shows as "Unsupported gpu architecture 'compute_120'", as NVRTC's "invalid value for
--gpu-architecture", or as FlashInfer's "SM 12.x requires CUDA >= 12.9".

Install a newer toolkit and point `CUDA_HOME` at it. NVRTC comes with torch, so there the fix is a newer
NVRTC of the same major version, or a newer torch build.

`doctor --fix` points `CUDA_HOME` at a suitable toolkit on the machine, or else puts a complete one beside
the environment. That needs no root. A newer NVRTC also goes beside the environment, and is loaded before torch's.
"""

from collections.abc import Iterator

from doctor.causes import Cause
from doctor.knowledge.cuda import first_toolkit, numbers
from doctor.knowledge.packages import package_support
from doctor.model.findings import Finding, Observation, Unknown
from doctor.model.snapshot.environment import Environment
from doctor.stack import nvrtc, toolkits
from doctor.stack.context import CheckContext, described, names
from doctor.stack.link_faults import short


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    yield from _nvrtc(context, environment)
    toolkit = toolkits.in_use(environment)
    for builder in toolkits.builders(context, environment):
        if toolkit and toolkit.release:
            release, evidence = toolkit.release, [toolkits.origin(environment, toolkit)]
        elif toolkit and toolkit.nvcc:
            why = f"{toolkit.nvcc} does not say which release it is."
            yield Unknown(f"Whether {builder.title} can compile", why, builder.package, bool(builder.needed))
            continue
        elif builder.prebuilt and environment.torch_cuda:
            release, evidence = environment.torch_cuda, ["there is no nvcc, so torch's CUDA version counts"]
        else:
            continue
        failing = toolkits.too_old_for(environment, release, builder.gpus)
        flashinfer = environment.applications.flashinfer
        if builder.prebuilt and flashinfer:
            # It compiles nothing, and still refuses the GPUs that it has a demand for.
            failing = [gpu for gpu in failing if str(gpu.capability) in flashinfer.toolkit_floors]
        if not failing:
            continue
        evidence += [f"{gpu.target} needs {toolkits.floor(environment, gpu.capability)}" for gpu in failing]
        yield Finding(
            "error" if builder.needed else "warning",
            f"{builder.title} finds CUDA {release}, which is too old for {described(failing)}.",
            [*evidence, *filter(None, [builder.needed])],
            subject=builder.package,
            gpus=names(failing),
            values=toolkits.toolkit_fix(context, environment),
        )


def _nvrtc(context: CheckContext, environment: Environment) -> Iterator[Finding]:
    runtime, torch = nvrtc.of_torch(environment), environment.package("torch")
    if not (runtime and runtime.release and torch):
        return
    # Where torch has no code for the GPU either, another torch brings another NVRTC.
    gpus = [gpu for gpu in context.gpus if package_support(torch, gpu.capability)]
    floors = {gpu: first_toolkit(gpu.capability) or "" for gpu in gpus}
    if failing := [gpu for gpu, floor in floors.items() if numbers(runtime.release) < numbers(floor)]:
        yield Finding(
            "error",
            f"torch's NVRTC {runtime.release} cannot compile for {described(failing)}.",
            [
                f"{short(runtime.path)} is release {runtime.release}",
                *(f"{gpu.target} needs {floors[gpu]}" for gpu in failing),
                "torch compiles `prod` and similar operations with it when they are first used",
            ],
            subject=runtime.owner if runtime.owner and runtime.owner != "torch" else "NVRTC",
            gpus=names(failing),
            values=nvrtc.newer(context, environment, runtime.release),
        )


CAUSE = Cause(__doc__, check_environment=check_environment)
