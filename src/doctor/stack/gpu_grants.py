"""The ways of giving a container the GPU, as `docker inspect` and a Compose file spell them.

https://docs.nvidia.com/datacenter/cloud-native/container-toolkit/latest/docker-specialized.html
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from doctor.model.snapshot.container import Document, Engine, Grant
from doctor.model.snapshot.pod import Pod
from doctor.stack.context import CheckContext

_CDI = "nvidia.com/"
_NODES = ("/dev/nvidia", "/dev/dxg")
_NVIDIA_CAPABILITIES = {"gpu", "nvidia", "compute", "utility"}
Granted = tuple[Grant | None, list[str]]


class _Request(NamedTuple):
    driver: str | None
    capabilities: Sequence[str]
    ids: Sequence[str]
    number: Any


def of_container(document: Document, variables: Mapping[str, str]) -> Granted:
    """How it is given the GPU, and the flags that would do the same for another container."""
    settings = document["HostConfig"]
    requests = []
    for each in settings.get("DeviceRequests") or ():
        capabilities = [name for group in each.get("Capabilities") or () for name in group]
        requests.append(
            _Request(each.get("Driver"), capabilities, each.get("DeviceIDs") or [], each.get("Count"))
        )
    devices = [device["PathOnHost"] for device in settings.get("Devices") or ()]
    # Podman shows a CDI name only in the command that made the container.
    devices += [word.rpartition("--device=")[2] for word in document["Config"].get("CreateCommand") or ()]
    return _granted(requests, devices, settings.get("Runtime") or "", variables)


def of_service(service: Document, variables: Mapping[str, str], engine: Engine) -> Granted:
    reserved = ((service.get("deploy") or {}).get("resources") or {}).get("reservations") or {}
    # `gpus: all` is short for one entry with no limit.
    gpus = [{}] if isinstance(service.get("gpus"), str) and service["gpus"] else service.get("gpus") or []
    requests = [
        _Request(e.get("driver"), e.get("capabilities") or [], e.get("device_ids") or [], e.get("count"))
        for e in [*(reserved.get("devices") or ()), *({"capabilities": ["gpu"], **entry} for entry in gpus)]
    ]
    mapped = service.get("devices") or ()
    devices = [each["source"] if isinstance(each, dict) else each.partition(":")[0] for each in mapped]
    return _granted(requests, devices, service.get("runtime") or engine.default_runtime, variables)


def all_gpus(engine: Engine) -> list[str]:
    """The flags that give a container every GPU on this engine."""
    if engine.program == "podman" or (engine.has_cdi and not engine.has_hook):
        return ["--device", f"{_CDI}gpu=all"]
    return ["--gpus", "all"]


def _granted(
    requests: list[_Request], devices: list[str], runtime: str, variables: Mapping[str, str]
) -> Granted:
    named = [*devices, *(name for request in requests for name in request.ids)]
    if names := [name for name in named if name.startswith(_CDI)]:
        return "cdi", [word for name in dict.fromkeys(names) for word in ("--device", name)]
    for driver, capabilities, ids, count in requests:
        if driver == "nvidia" or (not driver and _NVIDIA_CAPABILITIES & set(capabilities)):
            some = str(count) if isinstance(count, int) and count > 0 else "all"
            return "request", ["--gpus", f'"device={",".join(ids)}"' if ids else some]
    is_visible = variables.get("NVIDIA_VISIBLE_DEVICES", "") not in ("", "void", "none")
    if runtime.startswith("nvidia") and is_visible:
        return "runtime", ["--runtime", runtime]
    if nodes := [device for device in dict.fromkeys(devices) if device.startswith(_NODES)]:
        return "devices", [word for node in nodes for word in ("--device", node)]
    return None, []


def has_no_driver(context: CheckContext) -> bool:
    """Where NVML is there and fails, the GPU was given in some other way, and the fault is another."""
    driver = context.machine.driver
    return bool(context.machine.unreachable) or (driver.nvml.absent and not driver.gpus)


def runtime_class(pod: Pod) -> dict[str, Any]:
    is_needed = not pod.runtime_class and "nvidia" in (pod.runtime_classes or ())
    return {"runtimeClassName": "nvidia"} if is_needed else {}
