"""A running container has lost the GPU that it had.

If systemd manages Docker's cgroups, `systemctl daemon-reload` on the host removes the device access that NVIDIA's
hook granted. Any package update may run that command.

Hours or days after its start, `nvidia-smi` in the container says "Failed to initialize NVML: Unknown
Error", while it works on the host.

Restart the container. To keep it from happening again, grant the GPU through CDI
(`--device nvidia.com/gpu=all`), or also pass each `/dev/nvidia*` node with `--device`.
"""

from collections.abc import Iterator

from doctor.causes import Cause
from doctor.model.findings import Finding, Observation
from doctor.stack.context import CheckContext

_UNKNOWN_ERROR = 999


def check_machine(context: CheckContext) -> Iterator[Observation]:
    machine, container = context.machine, context.machine.container
    if not context.judges_hardware or machine.driver.nvml.status != _UNKNOWN_ERROR:
        return
    evidence = [f"NVML in the container answers: {machine.driver.nvml.message}"]
    lasting = "To prevent this, give the container the GPU through CDI: --device nvidia.com/gpu=all"
    if container and container.state == "running" and context.host.driver.nvml.works:
        evidence.append("NVML works on the host")
        if container.engine.cgroup_driver == "systemd":
            evidence.append("systemd manages the engine's cgroups")
        commands = [f"{container.engine.program} restart {container.name}", lasting]
        if container.auto_remove:
            commands.insert(1, "Use `restart`, not `stop`: it was started with --rm, so stopping deletes it.")
    elif not container and machine.platform.in_container:
        commands = ["On the host, or in your provider's console: restart this container.", lasting]
    else:
        return
    yield Finding("error", "The container has lost its GPU.", evidence, values={"restart_commands": commands})


CAUSE = Cause(__doc__, is_about_hardware=True, check_machine=check_machine)
