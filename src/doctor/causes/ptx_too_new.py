"""The driver cannot compile PTX that a newer toolkit produced.

When a library has no machine code for a GPU, the driver compiles the library's PTX at run time. Machine code runs
on any driver of the same major CUDA version, but PTX needs a driver as new as the toolkit that made it: 550 for
CUDA 12.4, 570 for 12.8, 580 for 13.0.

It shows as "the provided PTX was compiled with an unsupported toolchain" (CUDA error 222).

Triton makes machine code while the model runs, with its own `ptxas`. That `ptxas` can be from CUDA 13 although
torch is for CUDA 12. An older driver then says "device kernel image is invalid".

Update the driver, or use a build made with a CUDA version no newer than the one `nvidia-smi` prints. A build that
holds machine code for this GPU needs no PTX at all.
"""

import posixpath
from collections.abc import Iterator

from doctor.causes import Cause
from doctor.knowledge import cuda, packages
from doctor.knowledge.kernels import Support, library_support
from doctor.model.findings import Finding, Observation
from doctor.model.snapshot.environment import Environment, Library, Package
from doctor.stack import attention
from doctor.stack.context import CheckContext, JudgedGpu, described, names
from doctor.stack.drivers import driver_for
from doctor.stack.triton import used_ptxas
from doctor.stack.use import Use


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    offered = context.driver_cuda(environment)
    if offered is None:
        return
    yield from _from_tritons_ptxas(context, environment, offered)
    for package in packages.gpu_packages(environment):
        too_new = {
            gpu: [lib for lib in _ptx_only(package, gpu) if _is_too_new(context, lib, offered)]
            for gpu in context.gpus
        }
        gpus = [gpu for gpu, libraries in too_new.items() if libraries]
        if not gpus:
            continue
        library = too_new[gpus[0]][0]
        essential = any(lib in packages.deciding_libraries(package) for lib in too_new[gpus[0]])
        essential = essential and Use(environment).needs_kernels(package)
        what, values = package.name if essential else f"part of {package.name}", {}
        by_default = [
            lib
            for gpu in gpus
            for lib in too_new[gpu]
            if attention.is_default_attention(context, environment, lib.path, gpu)
        ]
        if by_default and not essential:
            library, essential, what = by_default[0], True, f"the default attention of {package.name}"
            values = attention.other_attention(environment)
        toolkit = cuda.toolkit_of_ptx(library.ptx or "")
        summary = f"For {described(gpus)}, {what} has only PTX that the driver cannot compile."
        evidence = [
            f"{library.path} holds PTX {library.ptx}, from CUDA {toolkit}",
            f"the driver compiles PTX up to CUDA {offered}",
        ]
        values |= driver_for(context, toolkit, cuda.toolkit_driver(toolkit))
        yield Finding(
            "error" if essential else "warning", summary, evidence, package.name, names(gpus), values
        )


def _from_tritons_ptxas(context: CheckContext, environment: Environment, offered: str) -> Iterator[Finding]:
    major = cuda.numbers(offered)[0]
    if environment.torch and not 0 < cuda.numbers(environment.torch_cuda)[0] <= major:
        return
    for used in used_ptxas(context, environment):
        gpus = [gpu for gpu in used.gpus if gpu.capability >= cuda.OLDEST_GPU_OF_CUDA_13]
        if gpus and (release := used.ptxas.release) and cuda.numbers(release)[0] > major:
            summary = (
                f"Triton's ptxas {release} makes code for {described(gpus)} that this driver cannot load."
            )
            evidence = [used.origin, f"the driver loads code from CUDA {major}.x at most"]
            values = used.fix | driver_for(context, release, cuda.runtime_driver(release))
            yield Finding("error", summary, evidence, used.triton.package, names(gpus), values)


def _ptx_only(package: Package, gpu: JudgedGpu) -> list[Library]:
    """Without those that have a neighbour with finished code: vLLM takes FlashAttention 3 where that fits, not 2."""
    levels = [
        (lib, library_support(lib.kernels, gpu.capability)) for lib in packages.kernel_libraries(package)
    ]
    essential = packages.essential_libraries(package)
    if not essential and packages.package_support(package, gpu.capability) is Support.NATIVE:
        return []
    served = {posixpath.dirname(lib.path) for lib, level in levels if level is Support.NATIVE}
    return [
        lib
        for lib, level in levels
        if level is Support.PTX
        and not attention.is_replaced_on(lib.path, gpu)
        and (lib in essential or lib.is_main or posixpath.dirname(lib.path) not in served)
    ]


def _is_too_new(context: CheckContext, library: Library, offered: str) -> bool:
    if library.ptx is None:
        return False
    toolkit = cuda.toolkit_of_ptx(library.ptx)
    # An assumed driver's reach comes from a table, which may end before this toolkit.
    known = not context.assumed.driver or cuda.toolkit_driver(toolkit) is not None
    return known and cuda.numbers(toolkit) > cuda.numbers(offered)[:2]


CAUSE = Cause(__doc__, check_environment=check_environment)
