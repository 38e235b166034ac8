"""What Triton asks of ptxas."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from doctor.knowledge import cuda
from doctor.model.snapshot.environment import Assembler, Environment, Triton
from doctor.stack.context import CheckContext, JudgedGpu
from doctor.stack.link_faults import short


class UsedPtxas(NamedTuple):
    triton: Triton
    ptxas: Assembler
    # The GPUs that it is judged against.
    gpus: list[JudgedGpu]
    # The values that put a better one in its place.
    fix: dict[str, str]

    @property
    def origin(self) -> str:
        """A line of evidence."""
        how = f" (set by {self.ptxas.variable})" if self.ptxas.from_variable else ""
        return f"{short(self.ptxas.path or '')} is release {self.ptxas.release}{how}"


def used_ptxas(context: CheckContext, environment: Environment) -> Iterator[UsedPtxas]:
    """Each ptxas that Triton takes for one of the GPUs. Under a torch for another maker's GPU it takes none."""
    triton, torch = environment.triton, environment.torch
    if triton is None or (torch and (torch.hip or torch.xpu)):
        return
    for ptxas in triton.assemblers:
        served = [gpu for gpu in context.gpus_to_suit if triton.ptxas_for(gpu.capability) is ptxas]
        if gpus := [gpu for gpu in context.gpus if gpu in served]:
            capabilities = [gpu.capability for gpu in served]
            fix = ptxas_fix(triton, ptxas, capabilities, context.driver_cuda(environment))
            yield UsedPtxas(triton, ptxas, gpus, fix)


def triton_target(capability: int) -> str:
    return f"sm_{capability}a" if capability >= 90 else f"sm_{capability}"


def assembles_for(ptxas: Assembler, capability: int) -> bool | None:
    """By the targets that the program lists; by its release where it could not be run."""
    if ptxas.targets:
        return triton_target(capability) in ptxas.targets
    return cuda.toolkit_knows(ptxas.release, capability) if ptxas.release else None


def ptxas_fix(
    triton: Triton, ptxas: Assembler, capabilities: Iterable[int], offered: str | None
) -> dict[str, str]:
    """The values for fixes/triton-ptxas.toml; empty when no ptxas suits the GPUs, this Triton and the driver.

    `offered` is the driver's CUDA. It loads code from any ptxas of its major version.
    """
    limits = [triton.newest_ptxas, offered and f"{cuda.numbers(offered)[0]}.99"]
    wheel = cuda.choose_ptxas(capabilities, min(filter(None, limits), key=cuda.numbers, default=None))
    if wheel is None:
        return {}
    return {
        "ptxas_release": wheel.release,
        "ptxas_requirement": wheel.requirement,
        "ptxas_path": wheel.path,
        "ptxas_variable": ptxas.variable,
        "triton_package": triton.package,
    }


def as_released(version: tuple[int, ...]) -> Triton:
    """What a scan reads in the wheel of this version, for a log that gives only the number. (0,): not known."""
    assemblers = [Assembler("TRITON_PTXAS_PATH")]
    if version == (3, 3):
        assemblers.append(Assembler("TRITON_PTXAS-BLACKWELL_PATH", 100))
    elif version >= (3, 6):
        assemblers.append(Assembler("TRITON_PTXAS_BLACKWELL_PATH", 100))
    newest = None if version == (0,) or version >= (3, 5) else "12.9" if version >= (3, 3) else "12.6"
    return Triton("triton", assemblers, newest)
