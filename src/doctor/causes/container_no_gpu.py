"""The container was started without the GPU.

A container sees a GPU and the driver's libraries only if it was created with them. A `docker build` step never has
a GPU.

NVIDIA's images print "The NVIDIA Driver was not detected". In others, torch says "Found no NVIDIA driver
on your system" or `libcuda.so.1` is missing, while `nvidia-smi` works on the host.

Create the container again with `--gpus all`. In Compose, add a device with `driver: nvidia` and
`capabilities: [gpu]` under `deploy.resources.reservations.devices`. In Kubernetes, ask for
`nvidia.com/gpu`.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from doctor.advice.patches import patch_commands, patch_values
from doctor.advice.run_command import run_command
from doctor.causes import Cause
from doctor.knowledge.packages import gpu_packages
from doctor.model.findings import Finding, Observation, RuledOut, Severity
from doctor.model.snapshot.container import Container
from doctor.model.snapshot.machine import Machine
from doctor.model.snapshot.pod import Pod
from doctor.model.text import listed
from doctor.stack.context import CheckContext
from doctor.stack.gpu_grants import all_gpus, has_no_driver, runtime_class

_GPU = "nvidia.com/gpu"
_NEED_A_GPU = {"vllm", "sglang"}
_NOT_GIVEN = "The container was started without the GPU."


def check_machine(context: CheckContext) -> Iterator[Observation]:
    """For doctor inside a container, which sees its host's cards and kernel module whether or not it may use them."""
    machine, driver = context.machine, context.machine.driver
    on_the_host = (driver.cards or driver.module_version) and not machine.pod
    if not (context.judges_host and machine.platform.in_container and on_the_host and driver.libcuda.absent):
        return
    if (users := _cuda_users(machine)) and not driver.unsearched_folder:
        command = f"On the host, not in this container: create it again with --gpus all, or ask for {_GPU}."
        yield Finding(
            "error" if users & _NEED_A_GPU else "warning",
            _NOT_GIVEN,
            ["the host has an NVIDIA GPU, and libcuda.so.1 is not in this container"],
            "driver",
            values={"gpu_commands": [command]},
        )


def check_container(context: CheckContext, container: Container) -> Iterator[Observation]:
    if not context.judges_real_gpu or container.state == "image":
        return
    driver, users = context.machine.driver, _cuda_users(context.machine)
    if driver.unsearched_folder:
        return
    # Where NVML is there and fails, the GPU was given in some other way, and the fault is another.
    if container.grant is None and users and not driver.gpus and not driver.nvml.status:
        has_failed = container.crashed and "container-no-gpu" in context.logged_errors
        severity: Severity = "error" if container.named or users & _NEED_A_GPU or has_failed else "warning"
        summary = _NOT_GIVEN if container.id else "The service does not ask for the GPU."
        evidence = [
            f"it holds {listed(sorted(users))}",
            "it has no device request, nvidia runtime or NVIDIA device",
        ]
        yield Finding(severity, summary, evidence, values=_grant(container))
    elif container.probed_with_gpu and driver.libcuda.absent and users and context.host.driver.libcuda.works:
        yield _without_libcuda(context, container)


def judge_logged(context: CheckContext, finding: Finding) -> Observation:
    container = context.machine.container
    if not (context.has_gpu or context.machine.pod):
        return RuledOut(finding.summary, "This host has no NVIDIA GPU to give it.")
    is_on_cpu = container and not (container.crashed or container.is_meant_for_gpu)
    return replace(finding, severity="warning") if is_on_cpu else finding


def _without_libcuda(context: CheckContext, container: Container) -> Finding:
    evidence = ["libcuda.so.1 loads on the host, and is not in the container"]
    given = container.variables.get("NVIDIA_DRIVER_CAPABILITIES", "")
    values: dict[str, Any] = {}
    if container.grant in ("request", "runtime") and context.machine.driver.nvml.works:
        evidence.append(f"NVIDIA_DRIVER_CAPABILITIES is {given or 'not set'}, and CUDA needs `compute`")
        wanted = ",".join(dict.fromkeys(["compute", *filter(None, given.split(",")), "utility"]))
        if container.service:
            values = {"capabilities_service": container.service.name, "capabilities": wanted}
        else:
            flags = ["--env", f"NVIDIA_DRIVER_CAPABILITIES={wanted}"]
            values = {"gpu_commands": run_command(container, flags, without=["NVIDIA_DRIVER_CAPABILITIES"])}
    elif container.grant == "devices":
        evidence.append("device nodes alone bring none of the driver's libraries")
        values = _grant(container)
    elif container.engine.program == "podman":
        values = _grant(container)
    summary = "The container has the GPU, but not the driver's CUDA library."
    return Finding("error", summary, evidence, values=values)


def _grant(container: Container) -> dict[str, Any]:
    if container.service is None:
        return {"gpu_commands": run_command(container, all_gpus(container.engine))}
    return {"gpu_service": container.service.name} if container.engine.gives_gpus else {}


def _cuda_users(machine: Machine) -> set[str]:
    return {
        package.name
        for environment in machine.environments
        if environment.torch is None or environment.torch.cuda
        for package in gpu_packages(environment)[:1]
        + [p for p in environment.packages if p.name in _NEED_A_GPU]
    }


def check_pod(context: CheckContext, pod: Pod) -> Iterator[Observation]:
    if not context.judges_hardware or pod.gpus or not has_no_driver(context):
        return
    users, is_logged = _cuda_users(context.machine), "container-no-gpu" in context.logged_errors
    if not (users or is_logged):
        return
    severity: Severity = "error" if is_logged and pod.has_crashed else "warning"
    if pod.has_claim:
        advice = "Check that the claim is allocated a GPU, and that the node's runtime has CDI enabled."
        values = patch_values(advice, [f"kubectl describe resourceclaims --namespace={pod.namespace}"])
        evidence = ["it has a resource claim, and none of the driver's libraries"]
        yield Finding(severity, "The pod's claim brings it no GPU.", evidence, values=values)
        return
    resource = _offered_resource(pod.offered_gpus or {})
    commands = patch_commands(pod, {"resources": {"limits": {resource: "1"}}}, **runtime_class(pod))
    evidence = [f"it holds {listed(sorted(users))}"] if users else []
    yield Finding(
        "error" if pod.named or users & _NEED_A_GPU else severity,
        "The pod does not ask for a GPU.",
        [*evidence, f"{pod.container} has no limit for {resource}"],
        values=patch_values("Ask for a GPU.", commands),
    )


def _offered_resource(offered: dict[str, int]) -> str:
    """NVIDIA's device plugin may offer only shared GPUs or MIG instances. Of those, the largest."""
    own = [name for name in offered if name.startswith("nvidia.com/")]
    if _GPU in own or not own:
        return _GPU
    return max(own, key=lambda name: int(size[1]) if (size := re.search(r"(\d+)gb", name)) else math.inf)


CAUSE = Cause(
    __doc__,
    explains=("gpu-hidden", "driver-missing", "cuda-library-missing"),
    is_about_hardware=True,
    check_machine=check_machine,
    check_container=check_container,
    judge_logged=judge_logged,
    check_pod=check_pod,
)
