"""A CUDA, cuDNN or NCCL library that a package needs cannot be found.

A package is built for one major version of each library: `libcudart.so.12` cannot replace `libcudart.so.13`, and
cuDNN 9 cannot replace cuDNN 8. torch brings its libraries as `nvidia-*` wheels. ONNX Runtime, CTranslate2 and
TensorFlow may expect them on the loader's path.

It shows as "libcudnn.so.9: cannot open shared object file", or on Windows as "Could not locate
cudnn_ops64_9.dll". The number in the name is the version that is needed.

Install the wheel that holds that library, or the build of the package for the CUDA version that you
have.

`doctor --fix` installs NVIDIA's wheel, and makes the package load it. Where torch has another version of that
library, the new one goes into the environment's `.doctor` folder, and torch keeps its own.
"""

from collections.abc import Iterator
from dataclasses import replace

from doctor.causes import Cause
from doctor.model.findings import Finding, Observation
from doctor.model.snapshot.environment import Environment
from doctor.model.text import command_line, listed
from doctor.stack import cuda_libraries, fix_values, link_faults
from doctor.stack.context import CheckContext
from doctor.stack.link_faults import Fault, lacking, short
from doctor.stack.requirements import Installed


def check_machine(context: CheckContext) -> Iterator[Observation]:
    machine = context.machine
    folder = machine.driver.unsearched_folder
    # An application may have been started with a path of its own.
    finds_it = [bool(each.libcuda and not each.libcuda.absent) for each in machine.environments]
    if folder and context.judges_hardware:
        path = ":".join(filter(None, [folder, machine.variables.get("LD_LIBRARY_PATH")]))
        where = "In the pod's spec:" if machine.platform.in_kubernetes else "Where the program is started:"
        commands = [where, f"export LD_LIBRARY_PATH={command_line([path])}"]
        yield Finding(
            "warning" if finds_it and all(finds_it) else "error",
            f"The driver's libraries are in {folder}, where programs do not look.",
            [f"{folder}/libcuda.so.1 exists, and the loader finds no libcuda.so.1"],
            "driver",
            values={"driver_folder": folder, "path_commands": commands},
        )


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    for fault in link_faults.faults(environment, "cuda-library-missing"):
        # Only torch and its extensions need their CUDA libraries to be imported at all.
        if not context.has_gpu and not fault.load.links_torch:
            continue
        missing = [problem.name for problem in fault.problems]
        more = f" or {len(missing) - 4} more" if missing[4:] else ""
        found = fault.finding(
            f"{fault.package} cannot load {listed(missing[:4])}{more}.",
            [*list(_evidence(fault))[:6], *link_faults.alternatives(fault.load)],
            cuda_libraries.fix_values_for(environment, fault),
        )
        yield replace(found, severity="warning") if _may_be_loaded_for_it(environment, fault) else found
    yield from _bitsandbytes(context, environment)


def _evidence(fault: Fault) -> Iterator[str]:
    for problem in fault.problems:
        needs = f"{short(problem.needed_by)} {'loads' if problem.by_name else 'needs'} {problem.name}"
        needs += " at run time" if problem.by_name else ""
        if problem.kind == "damaged":
            yield f"{needs}, and {problem.found} cannot be loaded: {lacking(problem)}"
        elif problem.own:
            yield f"{needs}; {short(problem.own)} is not on the library path"
        elif problem.owner:
            yield f"{needs}; {problem.owner} lists it, but the file is gone"
        else:
            yield f"{needs}, which is in no wheel here and not on the library path"


def _may_be_loaded_for_it(environment: Environment, fault: Fault) -> bool:
    """Python code can load a wheel's library by its path: an extension's own, or that of a package around it."""
    if fault.package.name == "torch" or not all(
        each.own and each.kind == "missing" for each in fault.problems
    ):
        return False
    installed = Installed(environment)
    required = ({need.name for need in installed.needs(name)} for name in installed.packages)
    both = {fault.package.name, fault.problems[0].owner}
    return fault.load.links_torch or any(both <= each for each in required)


def _bitsandbytes(context: CheckContext, environment: Environment) -> Iterator[Finding]:
    package, major = environment.package("bitsandbytes"), link_faults.torch_cuda_major(environment)
    has_no_library = environment.linking and not environment.loads_of("bitsandbytes")
    if package and major and context.has_gpu and has_no_library:
        yield Finding(
            "warning",
            f"bitsandbytes {package.version} has no library for torch's CUDA {major}.",
            [f"there is no bitsandbytes/libbitsandbytes_cuda{major}*.so"],
            subject=package.name,
            values=fix_values.install("a newer bitsandbytes", [f"bitsandbytes>{package.version}"]),
        )


CAUSE = Cause(
    __doc__,
    explains=("package-conflict",),
    harms_one_package=True,
    check_machine=check_machine,
    check_environment=check_environment,
)
