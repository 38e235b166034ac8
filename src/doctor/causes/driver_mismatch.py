"""The loaded kernel module and the driver's libraries differ.

An update, often an unattended one, replaced the driver's files while the old kernel module kept running. Programs
that were already running continue. Every new program fails with "Driver/library version mismatch" or CUDA error
803 or 804.

Reboot, or reload the NVIDIA modules once nothing uses the GPU. No Python package is the cause.
"""

from collections.abc import Iterator

from doctor.causes import Cause
from doctor.model.findings import Finding, Observation
from doctor.stack import drivers
from doctor.stack.context import CheckContext

_NVML_MISMATCH = 18
# A GeForce gives the second when libcuda is the newer of the two: pytorch/pytorch#40671.
_CUDA_MISMATCHES = (803, 804)


def check_machine(context: CheckContext) -> Iterator[Observation]:
    driver = context.machine.driver
    if not context.judges_host:
        return
    # libcuda gives the same errors for a compat library, which is `compat-library`.
    foreign = drivers.is_forward_compatible(driver.libcuda, context)
    by_nvml = driver.nvml.status == _NVML_MISMATCH
    if not by_nvml and (driver.libcuda.status not in _CUDA_MISMATCHES or foreign):
        return
    library = driver.nvml if by_nvml else driver.libcuda
    evidence = [f"{'NVML' if by_nvml else 'libcuda'} answers: {library.message or library.status}"]
    if driver.module_version:
        evidence.append(f"the loaded kernel module is {driver.module_version}")
    if library.version:
        evidence.append(f"{library.path} is {library.version}")
    # With a stray libnvidia-ml, CUDA itself can still work.
    yield Finding(
        "warning" if driver.libcuda.works else "error",
        "The loaded NVIDIA kernel module and the driver's libraries are different versions.",
        evidence,
        subject="driver",
        values={"reload_commands": drivers.on_the_host(context, _reload(context))},
    )


def _reload(context: CheckContext) -> list[str]:
    platform, driver = context.host.platform, context.host.driver
    # The screen holds the modules, and so does the Fabric Manager.
    is_held = driver.fabric or platform.product not in (None, "cloud")
    if is_held or platform.system == "Windows" or platform.in_kubernetes:
        return drivers.reboot(context)
    return [
        "sudo reboot",
        "Or, on a machine with no screen and no NVSwitch, once nothing uses the GPU:",
        "sudo systemctl stop nvidia-persistenced",
        "sudo modprobe -r nvidia_uvm nvidia_drm nvidia_modeset nvidia && sudo modprobe nvidia_uvm",
    ]


CAUSE = Cause(
    __doc__,
    explains=("driver-too-old", "gpu-hidden", "container-toolkit"),
    is_about_hardware=True,
    check_machine=check_machine,
)
