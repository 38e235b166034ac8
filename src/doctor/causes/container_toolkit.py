"""The NVIDIA Container Toolkit is missing, or the container engine is not set up to use it.

Docker, Podman and containerd give a GPU to a container through this toolkit. It is a separate package from the
driver, and each engine must be configured to use it.

It shows as `could not select device driver "nvidia"`, "unknown or invalid runtime name: nvidia" or
"unresolvable CDI devices".

Install `nvidia-container-toolkit` on the host, run `sudo nvidia-ctk runtime configure --runtime=docker`,
and restart Docker. For Podman, run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`.
"""

from collections.abc import Iterator

from doctor.advice.patches import patch_commands, patch_values
from doctor.causes import Cause
from doctor.knowledge import table
from doctor.model.findings import Finding, Observation
from doctor.model.snapshot.container import Container
from doctor.model.snapshot.pod import Pod
from doctor.model.text import listed
from doctor.stack.context import CheckContext
from doctor.stack.gpu_grants import has_no_driver, runtime_class

_SEE_DEVICE_PLUGIN = [
    "# Unless an autoscaler is adding a GPU node: NVIDIA's device plugin must run on each one.",
    "kubectl get pods --all-namespaces --output wide | grep nvidia-device-plugin",
]


def check_container(context: CheckContext, container: Container) -> Iterator[Observation]:
    engine = container.engine
    if not context.judges_real_gpu or container.state == "image" or engine.desktop:
        return
    # That it runs shows that the engine could give it what it asked for.
    if container.grant and container.state in ("running", "paused"):
        return
    has_runtime = engine.program != "docker" or container.runtime in engine.runtimes
    machine = context.machine
    would_ask = (
        container.grant is None and container.named and machine.environments and not machine.driver.gpus
    )
    if container.grant == "runtime" and not has_runtime:
        lack = f"docker has no runtime `{container.runtime}`, only {', '.join(engine.runtimes)}"
    elif container.grant == "cdi" and engine.has_cdi is False:
        lack = "no file in /etc/cdi or /var/run/cdi describes nvidia.com/gpu"
    elif not engine.gives_gpus and (container.grant == "request" or would_ask):
        lack = "neither NVIDIA's container hook nor a CDI description of the GPU is on the host"
    else:
        return
    yield Finding(
        "error",
        f"{engine.program} cannot give a container the GPU: the NVIDIA Container Toolkit is not set up for it.",
        [lack],
        values={"toolkit_commands": _commands(context, container)},
    )


def _commands(context: CheckContext, container: Container) -> list[str]:
    commands = []
    if not container.engine.has_hook:
        platform, row = context.host.platform, table("drivers")["container_toolkit"]
        family = next((name for name in platform.families if name in row), None)
        if platform.product in ("jetson", "dgx", "dgx-spark"):
            # Their systems have NVIDIA's repository already.
            commands += row["debian"][-2:]
        else:
            commands += row[family] if family else [f"Install nvidia-container-toolkit: {row['source']}"]
    if container.grant == "cdi" or container.engine.program == "podman":
        return [*commands, "sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml"]
    restart = "sudo systemctl restart docker   # this stops the running containers"
    return [*commands, "sudo nvidia-ctk runtime configure --runtime=docker", restart]


def check_pod(context: CheckContext, pod: Pod) -> Iterator[Observation]:
    if not context.judges_hardware:
        return
    if pod.unschedulable and pod.offered_gpus is not None:
        yield from _not_offered(pod, pod.offered_gpus)
        return
    machine = context.machine
    is_nvidias = pod.gpus and all(name.startswith("nvidia.com/") for name in pod.gpus)
    is_seen = not machine.unreachable or "container-no-gpu" in context.logged_errors
    if not (is_nvidias and is_seen and has_no_driver(context)) or machine.driver.unsearched_folder:
        return
    asked = f"it asks for {listed(pod.gpus)}, and has none of the driver's libraries"
    if spec := runtime_class(pod):
        summary = "The pod was given a GPU, but runs without the NVIDIA runtime."
        evidence = [asked, "it has no runtimeClassName, and the cluster has the class nvidia"]
        values = patch_values("Name the runtime class.", patch_commands(pod, **spec))
        yield Finding("error", summary, evidence, values=values)
    elif not machine.unreachable:
        summary = "The pod was given a GPU, but its node's runtime brings no driver into it."
        evidence = [asked, f"its runtime class is {pod.runtime_class or 'the default'}"]
        commands = [
            f"# On the node {pod.node}, with the NVIDIA Container Toolkit installed:",
            "sudo nvidia-ctk runtime configure --runtime=containerd --set-as-default",
            "sudo systemctl restart containerd",
        ]
        yield Finding("error", summary, evidence, values={"toolkit_commands": commands})


def _not_offered(pod: Pod, offered: dict[str, int]) -> Iterator[Finding]:
    """GPUs that are only taken, or that an autoscaler has yet to bring, look the same for a while."""
    said = f"the scheduler says: {pod.unschedulable}"
    for name, count in pod.gpus.items():
        if name not in offered and f"Insufficient {name}" in pod.unschedulable:
            summary = f"The pod asks for {name}, which no node offers."
            evidence = [said, f"the nodes offer {listed(offered)}"] if offered else [said]
            yield Finding("error", summary, evidence, values={"toolkit_commands": _SEE_DEVICE_PLUGIN})
        elif count > offered.get(name, count):
            summary = f"The pod asks for {count} of {name}, and no node has more than {offered[name]}."
            resources = {key: {name: str(offered[name])} for key in ("limits", "requests")}
            commands = patch_commands(pod, {"resources": resources})
            yield Finding(
                "error", summary, [said], values=patch_values("Ask for as many as a node has.", commands)
            )


CAUSE = Cause(
    __doc__,
    explains=("container-no-gpu",),
    is_about_hardware=True,
    check_container=check_container,
    check_pod=check_pod,
)
