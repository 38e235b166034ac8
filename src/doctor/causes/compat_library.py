"""A stub or forward-compatibility `libcuda` is loaded instead of the driver's own.

The toolkit's `stubs` folder holds a `libcuda.so` that is only for linking. CUDA images hold another in
`/usr/local/cuda/compat`, which lets a data-centre GPU run a newer CUDA on an older driver. The compat library
fails on GeForce GPUs, and with a driver that is newer than the library.

It shows as CUDA error 34 ("CUDA driver is a stub library"), 803 ("unsupported display driver / cuda
driver combination") or 804 ("forward compatibility was attempted on non supported HW").

Take the `stubs` or `compat` folder out of `LD_LIBRARY_PATH` and `/etc/ld.so.conf.d`, and run `ldconfig`. If
`nvidia-smi` says "Driver/library version mismatch", the cause is a driver update, and a reboot fixes it.
"""

import posixpath
import re
from collections.abc import Iterator

from doctor.causes import Cause
from doctor.knowledge import cuda
from doctor.model.findings import Finding, Observation
from doctor.model.snapshot.container import Container
from doctor.model.snapshot.driver import DriverLibrary
from doctor.model.snapshot.environment import Environment
from doctor.model.text import command_line
from doctor.stack import drivers
from doctor.stack.context import CheckContext, is_consumer_gpu

_STUB, _MISMATCH, _UNSUPPORTED_GPU = 34, 803, 804


def check_machine(context: CheckContext) -> Iterator[Observation]:
    yield from _judge(context, context.machine.driver.libcuda, context.machine.variables, "driver")


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    if environment.libcuda and environment.libcuda.path != context.machine.driver.libcuda.path:
        yield from _judge(context, environment.libcuda, environment.variables, "")


def _sees_the_driver(context: CheckContext) -> bool:
    """In a container without the GPU, whatever libcuda the image holds is the only one, and fails."""
    container = context.machine.container
    has_access = not container or container.probed_with_gpu or context.machine.driver.nvml.works
    return context.judges_hardware and has_access


def _judge(
    context: CheckContext, libcuda: DriverLibrary, variables: dict[str, str], subject: str
) -> Iterator[Finding]:
    if not _sees_the_driver(context) or not context.has_gpu or not libcuda.status:
        return
    folder = posixpath.dirname(libcuda.path or "")
    hides_wsl = False
    if libcuda.status == _STUB:
        summary = "The toolkit's stub libcuda, which is only for linking, is loaded instead of the driver's."
    elif libcuda.status == _UNSUPPORTED_GPU and drivers.is_forward_compatible(libcuda, context):
        summary = "A forward-compatibility libcuda is loaded, and this GPU does not support one."
    elif libcuda.status == _MISMATCH and drivers.is_forward_compatible(libcuda, context):
        summary = f"A forward-compatibility libcuda is loaded, and it does not match driver {context.driver_version}."
    elif context.machine.driver.wsl_library and folder and "/wsl/" not in folder:
        summary, hides_wsl = "A Linux driver's libcuda hides the one that Windows shares with WSL.", True
    else:
        return
    evidence = [f"{libcuda.path or 'libcuda.so.1'} answers error {libcuda.status}: {libcuda.message}"]
    entries = [entry for entry in variables.get("LD_LIBRARY_PATH", "").split(":") if entry]
    # The variable may name the folder through a link, such as /usr/local/cuda.
    kept = [e for e in entries if e.rstrip("/") != folder and not {"compat", "stubs"} & set(e.split("/"))]
    if not hides_wsl and re.search(r"/usr/lib(?:64|/\w+-linux-gnu)?$", folder):
        # Everything else needs that folder.
        package = "the stub" if libcuda.status == _STUB else "the cuda-compat package"
        commands = [f"Remove {package}, which has put {libcuda.path} there.", "sudo ldconfig"]
    elif kept != entries:
        value = command_line([":".join(kept)])
        commands = ["Change LD_LIBRARY_PATH where it is set:", f"export LD_LIBRARY_PATH={value}"]
    elif hides_wsl:
        installation = context.machine.driver.installation
        packages = installation.libcuda_packages if installation else []
        removing = command_line(["sudo", "apt", "purge", *packages])
        commands = [
            removing if packages else f"Remove the package that holds {libcuda.path}.",
            "sudo ldconfig",
        ]
    else:
        line = f"the line for {folder or 'its folder'}"
        commands = [f"Remove {line} from the files in /etc/ld.so.conf.d.", "sudo ldconfig"]
    yield Finding("error", summary, evidence, subject, values={"libcuda_commands": commands})


def check_container(context: CheckContext, container: Container) -> Iterator[Observation]:
    """For a container that was probed without the GPU, so that its libcuda's own answer means nothing."""
    if _sees_the_driver(context):
        return
    library = context.machine.driver.libcuda
    folder = posixpath.dirname(library.path or "")
    entries = container.variables.get("LD_LIBRARY_PATH", "").split(":")
    # What only the loader's cache names, NVIDIA's hook puts right as the container starts.
    kept = [entry for entry in entries if posixpath.basename(entry.rstrip("/")) != posixpath.basename(folder)]
    if not context.has_gpu or not {"compat", "stubs"} & set(folder.split("/")) or kept == entries:
        return
    own, driver = cuda.numbers(library.version or "0"), cuda.numbers(context.driver_version or "0")
    if "stubs" in folder.split("/"):
        why = "is the toolkit's stub, which is only for linking"
    elif not library.version or not context.driver_version or own[: len(driver)] == driver:
        return
    elif own[0] < driver[0]:
        why = f"is older than driver {context.driver_version}"
    elif own[0] > driver[0] and is_consumer_gpu(context):
        why = "is for forward compatibility, which GeForce GPUs do not support"
    else:
        return
    summary = f"The image's own libcuda loads instead of the driver's, and {why}."
    values = {
        "libcuda_commands": [f"Set LD_LIBRARY_PATH={':'.join(kept)} for the container, or in its image."]
    }
    yield Finding("error", summary, [f"LD_LIBRARY_PATH leads to {library.path}"], "driver", values=values)


CAUSE = Cause(
    __doc__,
    explains=("driver-too-old",),
    check_machine=check_machine,
    check_container=check_container,
    check_environment=check_environment,
)
