"""Whether another host is at work, or shares an environment with one that is."""

from collections.abc import Sequence

from doctor.api.choosing import connect
from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.model.options import DEFAULT_SECONDS, Selection
from doctor.model.snapshot.machine import Machine
from doctor.model.text import byte_size
from doctor.stack.context import short_name
from doctor.transport.fan_out import fan_out
from doctor.transport.probing import probe

# More than a desktop and the driver's own reserve take. It tells of processes that NVML does not show.
_BUSY_BYTES = 2 * 2**30


def why_busy(report: Report) -> str | None:
    """`report` is on one host."""
    return next(filter(None, (_in_use(t.context.machine) for t in report.targets if t.context)), None)


class BusyHosts:
    def __init__(self, report: Report, selection: Selection) -> None:
        is_ssh = selection.host_kind == "ssh"
        self._fanout, self._is_elsewhere = selection.fanout, is_ssh or report.is_fleet
        # The SSH hosts that have each environment, by its identity.
        self._hosts: dict[str, dict[str, Machine]] = {}
        for target in report.targets:
            if is_ssh and target.context and target.environment and target.environment.identity:
                self._hosts.setdefault(target.environment.identity, {})[target.host_id] = target.context.host
        self._answers: dict[str, str | None] = {}

    def why(self, report: Report, targets: Sequence[Diagnosis]) -> str | None:
        """Why these targets are not to be changed now. The person sees what their own machine or job is doing."""
        is_remote = any(target.context and target.context.host.address.host for target in targets)
        if not (self._is_elsewhere and is_remote):
            return None
        return why_busy(report.with_ancestors(targets)) or self._beside(targets)

    def _beside(self, targets: Sequence[Diagnosis]) -> str | None:
        """Why a host that shares one of these environments keeps it from being changed.

        The hosts are asked when the environment's turn first comes, and not again for each that shares it.
        """
        for identity in (target.environment.identity for target in targets if target.environment):
            hosts = list(self._hosts.get(identity, {}).values())
            if len(hosts) > 1 and identity not in self._answers:
                self._answers[identity] = next(filter(None, fan_out(_ask, hosts, self._fanout)), None)
            if self._answers.get(identity):
                return self._answers[identity]
        return None


def _ask(host: Machine) -> str | None:
    now = probe(connect(host), host, (), DEFAULT_SECONDS, discover=False)
    why = now.unreachable or _in_use(now)
    return f"{host.name} shares this environment. {why}" if why else None


def _in_use(machine: Machine) -> str | None:
    for gpu in machine.driver.gpus:
        name = short_name(gpu.name)
        if gpu.processes:
            return f"Its {name} is in use by {gpu.processes[0].name or 'process'} {gpu.processes[0].pid}."
        if gpu.memory_total is None or gpu.memory_free is None:
            continue
        if (used := gpu.memory_total - gpu.memory_free) > max(_BUSY_BYTES, gpu.memory_total // 20):
            return f"{byte_size(used)} of its {name} are in use."
    return None
