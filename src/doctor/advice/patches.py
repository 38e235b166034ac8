"""The kubectl commands that change a pod's spec, where that spec comes from. They are only ever printed."""

import json
from typing import Any

from doctor.model.snapshot.pod import Pod
from doctor.model.text import command_line

_TEMPLATE = ("spec", "template", "spec")
# Where a workload that can be patched keeps the spec of its pods.
_SPEC_AT = {
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet"), _TEMPLATE),
    "CronJob": ("spec", "jobTemplate", *_TEMPLATE),
}


def patch_commands(pod: Pod, container: dict[str, Any] | None = None, **spec: Any) -> list[str]:
    """`container` and `spec` are merged into the judged container and into the pod's spec, by name."""
    if container:
        key = "initContainers" if pod.is_init_container else "containers"
        spec[key] = [{"name": pod.container, **container}]
    kind, namespace = pod.owner_kind, ["--namespace", pod.namespace]
    if kind in _SPEC_AT:
        patch = _at(_SPEC_AT[kind], spec)
        return [command_line(["kubectl", "patch", kind.lower(), pod.owner, *namespace, "--patch", patch])]
    if kind == "Pod":
        words = ["kubectl", "patch", "pod", pod.name, *namespace, "--patch", _at(("spec",), spec)]
        return [
            "# A pod's spec cannot be changed, so this deletes the pod and creates it again.",
            f"{command_line(words)} --dry-run=client --output yaml | kubectl replace --force --filename -",
        ]
    if kind == "Job":
        words = ["kubectl", "patch", "--local", "--filename", "JOB.yaml", "--patch", _at(_TEMPLATE, spec)]
        return [
            f"# A job's spec cannot be changed. This prints the manifest to create {pod.owner} again from.",
            f"{command_line(words)} --output yaml",
        ]
    return [f"# Merge this into the pod template of the {kind} {pod.owner}:", _at(("spec",), spec)]


def _at(path: tuple[str, ...], value: Any) -> str:
    for key in reversed(path):
        value = {key: value}
    return json.dumps(value, separators=(",", ":"))


def patch_values(summary: str, commands: list[str]) -> dict[str, Any]:
    return {"patch_summary": summary, "patch_commands": commands}
