"""The assembler that Triton or XLA uses does not know this GPU or this PTX.

Triton compiles kernels while the model runs, with a `ptxas` that ships inside its wheel. A GPU that is newer than
that `ptxas` fails at the first Triton kernel, which in vLLM is during start-up. torch's own kernels can be fine,
and the CUDA toolkit on the machine is not used.

Set `TRITON_PTXAS_PATH` to a newer `ptxas`. For XLA, put that `ptxas` first on `PATH`. Use the oldest one that
works: Triton 3.4 and older reject CUDA 13's `ptxas` on every GPU.

`doctor --fix` puts that `ptxas` beside the environment and points Triton at it.
"""

from collections.abc import Iterator

from doctor.causes import Cause
from doctor.knowledge import cuda
from doctor.model.findings import Finding, Observation, Unknown
from doctor.model.snapshot.environment import Environment
from doctor.stack import fix_values
from doctor.stack.context import CheckContext, described, names
from doctor.stack.triton import assembles_for, triton_target, used_ptxas


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    for used in used_ptxas(context, environment):
        triton, ptxas, gpus, values = used
        answers = {gpu: assembles_for(ptxas, gpu.capability) for gpu in gpus}
        if None in answers.values():
            why = ptxas.error or f"ptxas {ptxas.release} cannot run here, and doctor does not know this GPU."
            yield Unknown("Whether Triton's ptxas knows the GPU", why, triton.package)
        # A ptxas that has dropped an old GPU is too new, which is `toolkit-mismatch`.
        failing = [
            gpu for gpu in gpus if answers[gpu] is False and gpu.capability >= cuda.OLDEST_GPU_OF_CUDA_13
        ]
        if not failing:
            continue
        evidence = [used.origin]
        for gpu in failing:
            if first := cuda.first_toolkit(gpu.capability):
                evidence.append(f"{gpu.target} needs {first}")
            if ptxas.targets:
                evidence.append(f"it does not list {triton_target(gpu.capability)} among its targets")
        if not values and (newest := triton.newest_ptxas):
            evidence.append(f"this Triton takes no ptxas newer than {newest}, so Triton must be replaced")
            values = fix_values.newer_triton(context, environment)
        summary = f"Triton's ptxas {ptxas.release} cannot assemble for {described(failing)}."
        yield Finding("error", summary, evidence, triton.package, names(failing), values)


CAUSE = Cause(__doc__, check_environment=check_environment)
