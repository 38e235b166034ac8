"""`/dev/shm` is too small.

DataLoader workers, NCCL and vLLM pass data between processes through shared memory. Docker and
Kubernetes give a container only 64 MiB of it.

It shows as "Bus error", as "No space left on device" although the disk has room, or as NCCL's "Error
while creating shared memory segment".

Start the container with `--shm-size=8g` or `--ipc=host` (`shm_size` or `ipc: host` in Compose). In
Kubernetes, mount an `emptyDir` with `medium: Memory` at `/dev/shm`.
"""

import re
from collections.abc import Iterator

from doctor.advice.patches import patch_commands, patch_values
from doctor.advice.run_command import run_command
from doctor.causes import Cause
from doctor.model.findings import Finding, Observation
from doctor.model.snapshot.container import DEFAULT_SHM_BYTES, Container
from doctor.model.snapshot.machine import Machine
from doctor.model.snapshot.pod import Pod
from doctor.model.text import byte_size
from doctor.stack.context import CheckContext

_AMPLE_GIB = 8
_SEVERAL_GPUS = (
    r"(?:^| )(?:--(?:tensor|pipeline)[-_]parallel[-_]size|--tp(?:-size)?|-tp|-pp)[= ](?:[2-9]|\d\d)"
)
_WHO_NEEDS_IT = "DataLoader workers and NCCL pass their data through /dev/shm"


def check_machine(context: CheckContext) -> Iterator[Observation]:
    """For doctor inside a container. Under `--gpu` that is a builder, whose size says nothing of the real one."""
    platform, size = context.machine.platform, context.machine.platform.shm_bytes
    is_inside = context.judges_host and platform.in_container and not context.machine.pod
    if is_inside and context.has_gpu and size and _is_tight(context.machine, size):
        commands = [
            f"On the host, not in this container: create it again with --shm-size={_AMPLE_GIB}g.",
            "In Kubernetes, mount an emptyDir with `medium: Memory` at /dev/shm.",
        ]
        yield Finding("warning", _summary(size), [_WHO_NEEDS_IT], values={"shm_commands": commands})


def check_container(context: CheckContext, container: Container) -> Iterator[Observation]:
    size, ran_out = container.shm_bytes, "shared-memory" in context.logged_errors
    uses_gpu = context.has_gpu and container.is_meant_for_gpu
    if not size or not (ran_out or (uses_gpu and _is_tight(context.machine, size))):
        return
    evidence = [_WHO_NEEDS_IT]
    if re.search(_SEVERAL_GPUS, " ".join(container.command)):
        evidence = ["its command spreads the model over several GPUs, whose workers share data in /dev/shm"]
    wanted = max(_AMPLE_GIB, 2 * size // 2**30)
    if container.service:
        values: dict[str, object] = {"shm_service": container.service.name, "shm_size": f"{wanted}gb"}
    else:
        commands = run_command(container, ["--shm-size", f"{wanted}g"], without=["--shm-size"])
        values = {"shm_commands": commands}
    # How much NCCL takes depends on how the GPUs are linked, so only a log makes it certain.
    yield Finding("error" if ran_out else "warning", _summary(size), evidence, values=values)


def _is_tight(machine: Machine, size: int) -> bool:
    return size <= DEFAULT_SHM_BYTES and any(each.torch_cuda for each in machine.environments)


def _summary(size: int) -> str:
    return f"The container's /dev/shm holds only {byte_size(size)}."


def check_pod(context: CheckContext, pod: Pod) -> Iterator[Observation]:
    size, ran_out = pod.shm_bytes, "shared-memory" in context.logged_errors
    uses_gpu = context.has_gpu or pod.gpus or pod.has_claim
    if not size or not (ran_out or (uses_gpu and _is_tight(context.machine, size))):
        return
    wanted, name = f"{max(_AMPLE_GIB, 2 * size // 2**30)}Gi", pod.shm_volume or "doctor-shm"
    mount = None if pod.shm_volume else {"volumeMounts": [{"name": name, "mountPath": "/dev/shm"}]}
    volume = {"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": wanted}}
    why = f"the volume {name} limits it" if pod.shm_volume else "no volume is mounted there"
    values = patch_values(
        f"Mount {wanted} of memory at /dev/shm.", patch_commands(pod, mount, volumes=[volume])
    )
    summary = f"The pod's /dev/shm holds only {byte_size(size)}."
    yield Finding("error" if ran_out else "warning", summary, [why, _WHO_NEEDS_IT], values=values)


CAUSE = Cause(__doc__, check_machine=check_machine, check_container=check_container, check_pod=check_pod)
