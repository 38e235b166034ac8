"""NVRTC, the library with which torch and others compile kernels while they run."""

from typing import Any

from doctor.knowledge import cuda, table
from doctor.knowledge.cuda import numbers
from doctor.knowledge.libraries import LibraryWheel
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.linking import Runtime
from doctor.stack.context import CheckContext
from doctor.stack.cuda_libraries import beside


def of_torch(environment: Environment) -> Runtime | None:
    """torch's NVRTC, where it is asked to compile for the exact GPU.

    codegenOutputQuery in torch's jit_utils.cpp lowers the target for releases up to 11.0, and from torch 2.0 on for
    those up to 11.7.
    """
    loads = environment.loads_of("torch")
    found = next((each for load in loads for each in load.runtimes if each.name == "NVRTC"), None)
    if not (found and found.release and environment.torch):
        return None
    first_exact = (11, 8) if numbers(environment.torch.version) >= (2,) else (11, 2)
    return found if numbers(found.release) >= first_exact else None


def newer(context: CheckContext, environment: Environment, release: str) -> dict[str, Any]:
    """A later release of the same major version has the same name, and makes code for the same drivers."""
    for row in table("cuda")["nvrtc"]:
        major = numbers(row["release"])[0]
        knows = all(cuda.toolkit_knows(row["release"], gpu.capability) for gpu in context.gpus_to_suit)
        if knows and major == numbers(release)[0]:
            names = (f"libnvrtc-builtins.so.{row['release']}", row["library"])
            libraries = [LibraryWheel(row["requirement"], f"{row['folder']}/{name}") for name in names]
            folder = f"nvrtc-{row['release']}"
            values = beside(environment, folder, [row["requirement"]], libraries, libraries)
            return values | {"module": "torch", "package": "torch"}
    return {}
