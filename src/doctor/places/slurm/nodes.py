"""The nodes that this run of doctor has scanned, with the job that reaches each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from doctor.model.address import Address
from doctor.model.errors import TransportError, UsageError
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.machine import Machine
from doctor.places.slurm.jobs import Job
from doctor.places.slurm.steps import StepTransport
from doctor.transport.fan_out import fan_out
from doctor.transport.probe_request import PROBE_ENTRY
from doctor.transport.probing import with_facts

AT_ONCE = 16


@dataclass(eq=False)
class Node:
    name: str
    job: Job
    machine: Machine
    pythons: Sequence[str] = ()
    # By each environment's name. Equal on two nodes that have the same files there.
    identities: dict[str, str] = field(default_factory=dict)

    @property
    def transport(self) -> StepTransport:
        return StepTransport(self.job, [self.name], self.pythons)

    def take(self, reply: Any) -> Machine | UsageError:
        """The UsageError says that it lacks what was named."""
        try:
            if isinstance(reply, TransportError):
                raise reply
            # A job gets no containers of the node's, unless they are named.
            self.machine = replace(with_facts(self.machine, reply), has_containers=False)
            self.identities |= {each.name: each.identity for each in self.machine.environments}
        except TransportError as error:
            return replace(self.machine, unreachable=str(error), environments=[])
        except UsageError as error:
            return error
        return self.machine


# A later scan of a node replaces an earlier one.
_known: dict[Address, Node] = {}
_missed: dict[tuple[str | None, str | None], list[str]] = {}


def register(node: Node) -> Node:
    _known[node.machine.address] = node
    return node


def node_of(machine: Machine) -> Node:
    if machine.address not in _known:
        raise TransportError(machine.unreachable or f"{machine.name} has not been scanned.")
    return _known[machine.address]


def sharing(node: Node, environment: Environment) -> list[Node]:
    """The nodes that have the same files, this one among them, in the same order for each."""
    identity = node.identities.get(environment.name)
    found = [each for each in _known.values() if each.identities.get(environment.name) == identity]
    return sorted(found, key=lambda each: each.machine.id) if identity and node in found else [node]


def note_scan(machines: Sequence[Machine]) -> None:
    """The nodes of the same partitions and jobs that this scan did not get are forgotten."""
    missed = [machine for machine in machines if machine.kind == "job" and machine.unreachable]
    for origin in {_origin(machine.address) for machine in machines}:
        _missed[origin] = [machine.id for machine in missed if _origin(machine.address) == origin]
        for address in _known.keys() - {machine.address for machine in machines}:
            if _origin(address) == origin:
                del _known[address]


def missed_beside(node: Node) -> list[str]:
    """The nodes of its partition or job that could not be scanned."""
    return _missed.get(_origin(node.machine.address), [])


def _origin(address: Address) -> tuple[str | None, str | None]:
    return address.name("slurm"), address.name("job")


def probe_all(nodes: Sequence[Node], request: dict[str, Any]) -> dict[Node, Machine | UsageError]:
    """In one step for each job."""
    of_job: dict[Job, list[Node]] = defaultdict(list)
    for node in nodes:
        of_job[node.job].append(node)

    def probe_job(members: list[Node]) -> dict[Node, Machine | UsageError]:
        step = StepTransport(members[0].job, [node.name for node in members], members[0].pythons)
        replies = step.call_all(PROBE_ENTRY, request, request["seconds"])
        return {node: node.take(replies[node.name]) for node in members}

    probed = {n: m for each in fan_out(probe_job, list(of_job.values()), AT_ONCE) for n, m in each.items()}
    return {node: probed[node] for node in nodes}
