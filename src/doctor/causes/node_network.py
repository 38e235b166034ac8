"""Ranks on different machines cannot reach each other: the wrong interface, address or fabric setting.

NCCL and Gloo each choose a network interface by themselves, and may take the loopback, Docker's bridge or a
management network. A firewall, or the wrong GID on RoCE, causes the same errors.

It shows as "Gloo connectFullMesh failed", as NCCL's "socketStartConnect" or "Got completion with error 12", or as a
rendezvous that times out.

On every machine, set `NCCL_SOCKET_IFNAME` and `GLOO_SOCKET_IFNAME` to the interface that joins them, and let all TCP
ports through between them. On RoCE, set `NCCL_IB_GID_INDEX`.

`doctor --fix` unsets a `NCCL_SOCKET_IFNAME` or `GLOO_SOCKET_IFNAME` that names no interface of this machine.
"""

from collections.abc import Iterator

from doctor.causes import Cause
from doctor.model.findings import Finding, Observation
from doctor.model.snapshot.environment import Environment
from doctor.model.text import listed
from doctor.stack.context import CheckContext


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    limits, container = context.machine.limits, context.machine.container
    # A builder, or a container that is not running, has other interfaces than the job will have.
    if not (limits and limits.interfaces and environment.torch and context.judges_real_gpu):
        return
    if container and container.state != "running":
        return
    for name in ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"):
        value = environment.variables.get(name)
        if value and not _chooses_any(name, value, limits.interfaces):
            # Both servers set up their process groups even for one GPU.
            is_used = environment.server and (len(context.devices) > 1 or name.startswith("GLOO"))
            summary = f"{name} names no network interface of this machine."
            evidence = [
                f"{name}={value} (from {environment.variables_source})",
                f"the interfaces are {listed(limits.interfaces[:8])}",
            ]
            values = {"interface_variable": name, "interface_value": value}
            yield Finding("error" if is_used else "warning", summary, evidence, name, values=values)


def _chooses_any(variable: str, value: str, interfaces: list[str]) -> bool:
    """Gloo takes whole names. NCCL takes beginnings, or whole names after `=`, and `^` excludes."""
    if variable.startswith("GLOO"):
        return set(value.split(",")) <= set(interfaces)
    excludes, is_exact = value.startswith("^"), value.removeprefix("^").startswith("=")
    names = [name.partition(":")[0] for name in value.lstrip("^=").split(",") if name]
    return any(
        any(each == name if is_exact else each.startswith(name) for name in names) != excludes
        for each in interfaces
    )


CAUSE = Cause(__doc__, check_environment=check_environment)
