"""The GPU is there, and the program is not allowed to see it.

`CUDA_VISIBLE_DEVICES` may be empty or name a GPU that does not exist. A GPU in MIG mode cannot be used until it
has an instance. The user may lack permission for `/dev/nvidia*`, or a scheduler may have granted no GPU.

`nvidia-smi` lists the GPU, and the program says "No CUDA GPUs are available" or "invalid device
ordinal".

Unset `CUDA_VISIBLE_DEVICES`, or set it to numbers that `nvidia-smi -L` lists. Inside the program, the GPUs are
numbered from 0 again. Create a MIG instance or turn MIG off. Under Slurm, ask for `--gres=gpu:1`.
"""

from collections.abc import Iterator
from typing import Any

from doctor.advice.shell import Shell
from doctor.causes import Cause
from doctor.knowledge.visibility import visible_gpus
from doctor.model.findings import Finding, Observation, Severity
from doctor.model.snapshot.environment import Environment
from doctor.model.text import counted
from doctor.stack import drivers
from doctor.stack.context import CheckContext

_NO_PERMISSION, _BLOCKED = 4, 17
# Groups that give little besides the GPU.
_GPU_GROUPS = ("video", "render", "vglusers", "nvidia", "gpu")


def check_machine(context: CheckContext) -> Iterator[Observation]:
    driver = context.machine.driver
    if not context.judges_hardware:
        return
    if not context.machine.environments:
        yield from _by_variable(context, context.machine.variables, "the shell")
    if not context.judges_host:
        return
    refused = driver.nvml.status in (_NO_PERMISSION, _BLOCKED)
    refused = refused or any(gpu.error == _NO_PERMISSION for gpu in driver.gpus)
    if (refused or driver.forbidden_devices) and not driver.libcuda.works:
        evidence = [f"{device} cannot be opened" for device in driver.forbidden_devices]
        evidence = evidence or [f"NVML: {driver.nvml.message or 'no permission'}"]
        values = _fix("Get access to the GPU's device files", _getting_access(context))
        yield Finding("error", "This user may not open the GPU.", evidence, "driver", values=values)
    unusable = {i: gpu for i, gpu in enumerate(driver.gpus) if gpu.mig_instances == [] or gpu.prohibited}
    severity: Severity = "error" if len(unusable) == len(driver.gpus) else "warning"
    for index, gpu in unusable.items():
        if gpu.prohibited:
            state, fix = "is in the compute mode Prohibited", "Allow computing"
            commands = [f"sudo nvidia-smi -i {index} -c DEFAULT"]
        else:
            state, fix = "is in MIG mode and has no instance", "Turn MIG off, or create an instance"
            commands = [f"sudo nvidia-smi -i {index} -mig 0", f"Or: sudo nvidia-smi mig -i {index} -cgi 0 -C"]
        evidence = [f"NVML reports this for the {gpu.name}"]
        values = _fix(fix, drivers.on_the_host(context, commands))
        yield Finding(severity, f"GPU {index} {state}.", evidence, f"GPU {index}", values=values)


def _getting_access(context: CheckContext) -> list[str]:
    group = context.machine.driver.device_group
    if group in _GPU_GROUPS and context.machine.platform.in_container:
        return [f"Create the container again with --group-add and the number of the host's group {group}."]
    if group in _GPU_GROUPS:
        return [f'sudo usermod -aG {group} "$USER"   # then log in again']
    return [
        "Under Slurm, ask for a GPU: --gres=gpu:1",
        "Elsewhere, see who may open it, and which setting says so:",
        "ls -l /dev/nvidia*; grep -rs NVreg_DeviceFile /etc/modprobe.d /usr/lib/modprobe.d",
    ]


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    if context.judges_hardware:
        yield from _by_variable(context, environment.variables, environment.variables_source)


def _by_variable(context: CheckContext, variables: dict[str, str], source: str) -> Iterator[Finding]:
    value, driver = variables.get("CUDA_VISIBLE_DEVICES"), context.machine.driver
    if value is None or not driver.gpus:
        return
    visible, stop = visible_gpus(driver, value)
    if stop is None or (visible and stop in ("", "-1")):
        return
    count = len(driver.libcuda.gpus or driver.gpus)
    evidence = [
        f"CUDA_VISIBLE_DEVICES={value} (from {source})",
        f"there {'is' if count == 1 else 'are'} {counted(count, 'GPU')}, numbered from 0",
    ]
    # Never changed for the person: a scheduler uses it to keep jobs off each other's GPUs.
    every = ",".join(map(str, range(count)))
    unset = Shell.of(context.machine.platform.is_windows).setting("CUDA_VISIBLE_DEVICES", "")
    commands = [unset, f"Or, where it is set: CUDA_VISIBLE_DEVICES={every}"]
    values = _fix("Unset CUDA_VISIBLE_DEVICES, or set it to the numbers of GPUs that exist", commands)
    if visible:
        summary = (
            f"CUDA_VISIBLE_DEVICES names {stop!r}, which is no GPU here, so CUDA ignores it and all after it."
        )
        yield Finding("warning", summary, evidence, values=values)
    else:
        yield Finding("error", "CUDA_VISIBLE_DEVICES hides every GPU.", evidence, values=values)


def _fix(summary: str, commands: list[str]) -> dict[str, Any]:
    return {"reveal_fix": summary, "reveal_commands": commands}


CAUSE = Cause(__doc__, check_machine=check_machine, check_environment=check_environment)
