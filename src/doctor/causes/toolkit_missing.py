"""Something must compile CUDA code and finds no CUDA toolkit.

torch's wheels bring the libraries that run CUDA code, but not `nvcc` and its headers. Building an
extension needs those, and so do FlashInfer, DeepSpeed and CuPy, which compile kernels on first use.

It shows as "CUDA_HOME environment variable is not set", "Could not find nvcc", or a missing header such as
`cuda_runtime.h`. A `runtime` image has no toolkit; a `devel` image has one.

Install a prebuilt wheel so that nothing needs compiling, or install the toolkit of the CUDA version that
torch was built for and point `CUDA_HOME` at it.

`doctor --fix --only toolkit-missing` puts a complete toolkit beside the environment. That needs no root.
"""

from collections.abc import Iterator
from typing import Any

from doctor.causes import Cause
from doctor.knowledge.libraries import wheel_for
from doctor.model.findings import Finding, Observation, RuledOut, Severity
from doctor.model.snapshot.environment import Environment, Toolkit
from doctor.stack import link_faults, toolkits
from doctor.stack.context import CheckContext
from doctor.stack.use import Use

_NO_TOOLKIT = "There is no complete CUDA toolkit"


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    yield from _libcuda_for_triton(context, environment)
    yield from _without_cuda_path(context, environment)
    toolkit = toolkits.in_use(environment)
    lack = _lack(environment, toolkit)
    builders = list(toolkits.builders(context, environment))
    stops_sglang = toolkit is None and environment.applications.sglang_needs_toolkit and context.gpus
    if not (lack and (builders or stops_sglang)):
        return
    values = toolkits.toolkit_fix(context, environment)
    if stops_sglang:
        summary = "SGLang's kernels cannot be imported without a CUDA toolkit."
        why = "this sgl_kernel raises an error when it finds no toolkit's lib folder"
        package = "sgl-kernel" if environment.package("sgl-kernel") else "sglang-kernel"
        yield Finding("error", summary, [lack, why], package, values=values)
    has_nvcc = toolkit and toolkit.nvcc
    for builder in builders:
        package = builder.package
        if package == "deepspeed" and environment.applications.deepspeed_needs_toolkit and not has_nvcc:
            summary = "DeepSpeed cannot be imported on a GPU machine without a CUDA toolkit."
            why = "this release asks nvcc for its version when it is imported"
            yield Finding(Use(environment).severity(package), summary, [lack, why], package, values=values)
        elif builder.prebuilt:
            yield RuledOut(_NO_TOOLKIT, f"{builder.title}'s kernels are prebuilt.", package)
        elif builder.title == "FlashInfer" and not builder.needed and not environment.package("sglang"):
            yield RuledOut(_NO_TOOLKIT, "FlashInfer is not used by default.", package)
        else:
            # An application may never come to it, and a toolkit in parts may be whole through other paths.
            severity: Severity = "error" if builder.chosen and not has_nvcc else "warning"
            summary = f"{builder.title} compiles kernels on first use, and finds no complete CUDA toolkit."
            yield Finding(severity, summary, [lack, *filter(None, [builder.needed])], package, values=values)


def _libcuda_for_triton(context: CheckContext, environment: Environment) -> Iterator[Finding]:
    triton = environment.triton
    if triton and triton.unlinkable_libcuda and context.judges_hardware and context.gpus:
        yield Finding(
            "error" if environment.server else "warning",
            "Triton links a C module with -lcuda on first use, and the linker finds no libcuda.so.",
            [
                f"{triton.unlinkable_libcuda} has no libcuda.so beside it",
                "Triton 3.6 and later do not need it",
            ],
            triton.package,
            values={"numbered_libcuda": triton.unlinkable_libcuda, "triton_package": triton.package},
        )


def _lack(environment: Environment, toolkit: Toolkit | None) -> str:
    if toolkit is None:
        return f"CUDA_HOME is not set in {environment.variables_source}, and no nvcc is on PATH or in /usr/local/cuda"
    if not toolkit.nvcc:
        return toolkits.origin(environment, toolkit)
    if not toolkit.has_headers:
        return f"{toolkit.home} has no include/cuda_runtime.h"
    return "" if toolkit.links_runtime else f"{toolkit.home} has no libcudart.so to link with"


def _without_cuda_path(context: CheckContext, environment: Environment) -> Iterator[Finding]:
    """lmdeploy only wants a folder to search; torch has loaded the DLLs by then."""
    named = environment.variables.get("CUDA_PATH")
    is_there = any("CUDA_PATH" in each.found_by and each.has_programs for each in environment.toolkits)
    if is_there or not context.has_gpu:
        return
    for load in environment.loads:
        if not load.needs_cuda_path:
            continue
        values: dict[str, Any] = {}
        if wheel := wheel_for(f"cudart64_{load.cuda}.dll", load.cuda or ""):
            values = {"package": load.package, "runtime_requirement": wheel.requirement}
            values["runtime_home"] = wheel.path.partition("/bin/")[0]
        yield Finding(
            link_faults.severity(environment, load),
            f"{environment.package(load.package)} cannot load its engine without CUDA_PATH.",
            [
                f"CUDA_PATH is {named}, which has no bin folder" if named else "CUDA_PATH is not set",
                f"this release of {load.package} stops unless it can search CUDA_PATH\\bin for DLLs",
            ],
            load.package,
            values=values,
        )


CAUSE = Cause(__doc__, check_environment=check_environment)
