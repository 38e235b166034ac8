"""Reads a pod's facts from what the API server says of it."""

import re
from datetime import UTC, datetime

from doctor.knowledge.gpus import find_model
from doctor.model.snapshot.container import DEFAULT_SHM_BYTES, Document
from doctor.model.snapshot.pod import Pod

GPU_PREFIX = "nvidia.com/"
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_MOVES_CACHES = ("TRITON_CACHE_DIR", "TRITON_HOME", "XDG_CACHE_HOME", "HF_HOME")
_UNITS = {"": 1, "m": 1e-3} | {
    unit + suffix: base**power
    for power, letter in enumerate("KMGTPE", 1)
    for unit, suffix, base in ((letter, "i", 1024), (letter.replace("K", "k"), "", 1000))
}
# A server that crashes while it loads its model runs for minutes between crashes.
_RECENT_SECONDS = 600


def part(document: Document, *keys: str) -> Document:
    """Empty where a key on the way is missing or null."""
    for key in keys:
        document = document.get(key) or {}
    return document


def container_of(document: Document, wanted: str = "") -> Document | None:
    """The one that is wanted; else one that keeps the pod from starting; else the one with the GPU."""
    spec = document["spec"]
    first, main = spec.get("initContainers") or [], spec["containers"]
    if wanted:
        return next((each for each in (*main, *first) if each["name"] == wanted), None)
    default = (document["metadata"].get("annotations") or {}).get(_DEFAULT_CONTAINER)
    failing = [each for each in first if _has_crashed(status_of(document, each["name"]))]
    with_gpu = [each for each in main if gpus_in(each) or part(each, "resources").get("claims")]
    crashed = [each for each in main if _has_crashed(status_of(document, each["name"]))]
    named = [each for each in main if each["name"] == default]
    chosen: Document = (failing or with_gpu or named or crashed or main)[0]
    return chosen


def status_of(document: Document, container: str) -> Document:
    status = part(document, "status")
    statuses = [*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ())]
    return next((each for each in statuses if each["name"] == container), {})


def gpus_in(container: Document) -> dict[str, int]:
    return gpu_resources(part(container, "resources", "limits"))


def gpu_resources(resources: dict[str, str]) -> dict[str, int]:
    """Sharing schemes and MIG have names of their own: nvidia.com/mig-1g.10gb, aliyun.com/gpu-mem."""
    counts = {name: quantity(value) for name, value in resources.items() if names_a_gpu(name)}
    return {name: count for name, count in counts.items() if count}


def names_a_gpu(name: str) -> bool:
    """Of a resource or a device class. NVIDIA's network cards have names such as nvidia.com/hostdev."""
    own = name.removeprefix(GPU_PREFIX) if name.startswith(GPU_PREFIX) else ""
    return bool(re.search(r"gpu|\bmig\b", name) or any(map(find_model, re.findall(r"[A-Za-z][^\W_]+", own))))


def claims_of(document: Document, container: Document) -> list[str]:
    """The names of its ResourceClaims. One that is still to be made from its template has none."""
    made = part(document, "status").get("resourceClaimStatuses") or ()
    claims = (*document["spec"].get("resourceClaims", ()), *made)
    names = {each["name"]: each.get("resourceClaimName") for each in claims}
    return [names.get(claim["name"]) or "" for claim in container["resources"]["claims"]]


def quantity(text: str) -> int:
    parts = re.fullmatch(r"([\d.]+(?:[eE][+-]?\d+)?)([A-Za-z]*)", str(text))
    return int(float(parts[1]) * _UNITS.get(parts[2], 1)) if parts else 0


def variables_of(container: Document) -> dict[str, str]:
    return {entry["name"]: entry["value"] for entry in container.get("env") or () if "value" in entry}


def pod_of(document: Document, container: Document, named: bool) -> Pod:
    metadata, spec, whole = document["metadata"], document["spec"], part(document, "status")
    status = status_of(document, container["name"])
    state = part(status, "state")
    security = part(spec, "securityContext") | part(container, "securityContext")
    ended = state.get("terminated") or part(status, "lastState", "terminated")
    waits = [c for c in whole.get("conditions", ()) if (c["type"], c["status"]) == ("PodScheduled", "False")]
    mounts = container.get("volumeMounts") or []
    pod = Pod(metadata["namespace"], metadata["name"], container["name"], container.get("image", ""))
    pod.named = named
    pod.is_init_container = container in (spec.get("initContainers") or ())
    pod.is_running, pod.has_crashed = "running" in state, _has_crashed(status)
    own_reason = (state.get("waiting") or state.get("terminated") or {}).get("reason")
    reason = whole.get("reason") or own_reason or whole.get("phase", "Pending")
    pod.state = "Running" if pod.is_running else reason
    if pod.has_crashed:
        pod.last_exit = f"{ended.get('reason', 'Error')}, exit code {ended.get('exitCode')}"
    pod.node, pod.runtime_class = spec.get("nodeName", ""), spec.get("runtimeClassName", "")
    pod.owner_kind, pod.owner = _owner(metadata)
    pod.gpus, pod.has_claim = gpus_in(container), bool(part(container, "resources").get("claims"))
    pod.unschedulable = waits[0].get("message", "") if waits else ""
    pod.shm_bytes, pod.shm_volume = _shared_memory(spec, mounts)
    pod.home, pod.user = variables_of(container).get("HOME", ""), security.get("runAsUser")
    pod.has_read_only_root = bool(security.get("readOnlyRootFilesystem"))
    pod.writable_mounts = [mount["mountPath"] for mount in mounts if not mount.get("readOnly")]
    pod.moves_caches = any(entry["name"] in _MOVES_CACHES for entry in container.get("env") or ())
    return pod


def _has_crashed(status: Document) -> bool:
    state = part(status, "state")
    if "terminated" in state:
        return bool(state["terminated"].get("exitCode"))
    last = part(status, "lastState", "terminated")
    if not last.get("exitCode") or "running" not in state:
        return bool(last.get("exitCode"))
    since = datetime.now(UTC) - datetime.fromisoformat(state["running"]["startedAt"])
    return not status.get("ready") or since.total_seconds() < _RECENT_SECONDS


def _owner(metadata: Document) -> tuple[str, str]:
    owner = next((each for each in metadata.get("ownerReferences") or () if each.get("controller")), None)
    if owner is None:
        return "Pod", metadata["name"]
    template = part(metadata, "labels").get("pod-template-hash")
    if owner["kind"] == "ReplicaSet" and template:
        return "Deployment", owner["name"].removesuffix(f"-{template}")
    return owner["kind"], owner["name"]


def _shared_memory(spec: Document, mounts: list[Document]) -> tuple[int | None, str]:
    name = next((mount["name"] for mount in mounts if mount["mountPath"].rstrip("/") == "/dev/shm"), "")
    if not name:
        return None if spec.get("hostIPC") else DEFAULT_SHM_BYTES, ""
    volume: Document = next((each for each in spec.get("volumes") or () if each["name"] == name), {})
    return quantity(part(volume, "emptyDir").get("sizeLimit", "0")) or None, name
