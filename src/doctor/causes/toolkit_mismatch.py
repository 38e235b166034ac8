"""The CUDA toolkit does not match the torch, the Triton or the GPU in use.

An extension must be compiled by a toolkit of the same major version as torch's CUDA. A toolkit can also
be too new: CUDA 13 no longer compiles for Maxwell, Pascal or Volta, and Triton 3.4 and older reject its
`ptxas`.

It shows as "The detected CUDA version mismatches the version that was used to compile PyTorch", or as
"Unsupported gpu architecture" for an old GPU. A difference in the minor version is harmless.

Point `CUDA_HOME` at a toolkit of the version in `torch.version.cuda`, or install the torch build that
goes with your toolkit.

`doctor --fix` gives Triton a `ptxas` that it accepts, and FlashInfer a toolkit of torch's version.
"""

from collections.abc import Iterator

from doctor.causes import Cause
from doctor.knowledge import cuda
from doctor.knowledge.cuda import numbers
from doctor.model.findings import Finding, Observation, RuledOut, Severity
from doctor.model.snapshot.environment import Environment
from doctor.stack import toolkits
from doctor.stack.context import CheckContext, described, names
from doctor.stack.triton import assembles_for, used_ptxas

_OLDEST_GPU_OF_TRITON = 70


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    yield from _tritons_ptxas(context, environment)
    toolkit = toolkits.in_use(environment)
    release, built_for = toolkit and toolkit.release, environment.torch_cuda
    if not (toolkit and release and built_for) or numbers(release)[0] == numbers(built_for)[0]:
        return
    difference = f"nvcc is CUDA {release}, and torch was built with CUDA {built_for}"
    builders = [builder for builder in toolkits.builders(context, environment) if not builder.prebuilt]
    if not builders:
        yield RuledOut(difference, "That matters only when an extension is built from source.", "torch")
    driver = context.driver_cuda(environment)
    outruns_driver = driver is not None and numbers(driver)[0] < numbers(release)[0]
    for builder in builders:
        if toolkits.too_old_for(environment, release, builder.gpus):
            continue
        evidence = [toolkits.origin(environment, toolkit)]
        if outruns_driver:
            evidence.append(
                f"what it builds needs driver {cuda.runtime_driver(release) or 'newer than this'}"
            )
        dropped = [gpu for gpu in builder.gpus if cuda.toolkit_knows(release, gpu.capability) is False]
        evidence += [f"it no longer compiles for {gpu.target}" for gpu in dropped]
        severity: Severity = "error" if builder.needed and outruns_driver else "warning"
        summary, values = f"{builder.title}'s {difference}.", toolkits.toolkit_fix(context, environment)
        yield Finding(severity, summary, evidence, builder.package, names(dropped), values)


def _tritons_ptxas(context: CheckContext, environment: Environment) -> Iterator[Finding]:
    for used in used_ptxas(context, environment):
        ptxas, newest, evidence = used.ptxas, used.triton.newest_ptxas, [used.origin]
        gpus = [gpu for gpu in used.gpus if gpu.capability >= _OLDEST_GPU_OF_TRITON]
        if ptxas.from_variable and newest and numbers(ptxas.release or "") > numbers(newest):
            summary = f"Triton does not accept the ptxas {ptxas.release} that {ptxas.variable} names."
            evidence.append(f"this Triton takes no ptxas newer than {newest}, on any GPU")
        else:
            old = (gpu for gpu in gpus if gpu.capability < cuda.OLDEST_GPU_OF_CUDA_13)
            gpus = [gpu for gpu in old if assembles_for(ptxas, gpu.capability) is False]
            summary = f"Triton's ptxas {ptxas.release} no longer assembles for {described(gpus)}."
        if gpus and ptxas.release:
            yield Finding("error", summary, evidence, used.triton.package, names(gpus), used.fix)


CAUSE = Cause(__doc__, check_environment=check_environment)
