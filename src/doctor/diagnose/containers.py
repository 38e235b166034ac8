"""What a container adds to the findings of the checks: how it was started, and how a fix reaches it."""

from collections.abc import Sequence
from dataclasses import replace

from doctor.diagnose.diagnosis import Diagnosis
from doctor.model.findings import Finding, Unknown
from doctor.model.snapshot.container import Service
from doctor.stack.context import CheckContext

_SETTING_OF = {
    "shared-memory": ("shm_size",),
    "container-no-gpu": (),
    "container-toolkit": ("deploy", "gpus", "runtime", "devices"),
}


def complete(context: CheckContext, own: Diagnosis, environments: Sequence[Diagnosis]) -> None:
    container, libcuda = context.machine.container, context.machine.driver.libcuda
    if container is None:
        if context.machine.kind in ("pod", "image"):
            _print_fixes(environments)
        return
    if container.base_rebuilt:
        why = (
            f"{container.image} was derived from an earlier build of it, and has none of its changes. "
            "Run `doctor undo`, and then `doctor --fix` again."
        )
        own.unknowns.append(
            Unknown(f"Whether the rebuilt {container.base} needs the same fix", why, needed=False)
        )
    should_work = context.judges_hardware and container.probed_with_gpu and context.host.driver.libcuda.works
    if should_work and libcuda.status and not own.errors:
        why = f"libcuda works on the host, and answers here: {libcuda.message or f'error {libcuda.status}'}"
        own.unknowns.append(Unknown("Whether CUDA can use the GPU in it", why))
    if container.service and container.service.lines:
        for target in (own, *environments):
            is_mounted = bool(target.environment and container.is_mounted(target.environment.site))
            target.findings = [_in_a_service(container.service, each, is_mounted) for each in target.findings]


def _print_fixes(environments: Sequence[Diagnosis]) -> None:
    """In a pod or a .sif, which doctor does not change, a fix becomes the lines that the person applies."""
    from doctor.advice.rebuilds import as_lines

    for target in environments:
        assert target.context and target.environment
        target.findings = [
            replace(
                finding,
                fixes=[as_lines(offer, target.context, target.environment) for offer in finding.fixes],
            )
            for finding in target.findings
        ]


def _in_a_service(service: Service, finding: Finding, is_mounted: bool) -> Finding:
    """Says where the service is written. Outside a mount, a fix edits that file and recreates the container."""
    if not is_mounted:
        fixes = [replace(o, safety="disruptive") if o.safety == "safe" else o for o in finding.fixes]
        finding = replace(finding, fixes=fixes)
    profiles = f" (profile {', '.join(service.profiles)})" if service.profiles else ""
    for key in (*_SETTING_OF.get(finding.cause, ("image", "build")), ""):
        if line := service.lines.get(key):
            verb = f"sets `{key}` for" if key else "defines"
            return finding.with_evidence(f"{line} {verb} the service {service.name}{profiles}")
    return finding
