"""Probes running pods. Replicas whose files are alike share the reading of them, and each has its own driver."""

from collections.abc import Sequence
from dataclasses import replace

from doctor.model.errors import TransportError
from doctor.model.options import Selection
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.machine import Machine
from doctor.model.structs import Frozen
from doctor.places.kubernetes.kubectl import PodTransport
from doctor.transport.probe_request import request_for
from doctor.transport.probing import with_facts

_ENTRY = "doctor.remote.probe.fingerprint:replica"


class Probed(Frozen):
    machine: Machine
    digest: str = ""
    # Its GPU applications, in the order that every replica has them.
    processes: Sequence[int] = ()


def probe_pod(machine: Machine, selection: Selection, like: Probed | None = None) -> Probed:
    """Raises UsageError where it lacks what was named."""
    transport = PodTransport(machine, selection.pythons)
    request = request_for(selection.pythons, selection.seconds, selection.programs, like=like and like.digest)
    try:
        reply = transport.ask(_ENTRY, request, selection.seconds + 2)
        if not isinstance(reply, dict) or not isinstance(reply.get("processes"), list):
            raise TransportError("The probe's reply is damaged.")
        probed = replace(with_facts(machine, reply.get("facts")), has_containers=False)
    except TransportError as error:
        return Probed(replace(machine, unreachable=str(error)))
    if like is None or reply.get("digest") != like.digest:
        # An image's VIRTUAL_ENV is not the environment that the person has activated.
        probed.environments = [replace(e, active=False, started_from="the pod") for e in probed.environments]
        return Probed(probed, str(reply.get("digest")), reply["processes"])
    drivers = [(each.driver.version, each.driver.libcuda.status) for each in (probed, like.machine)]
    if drivers[0] != drivers[1]:
        # What links and loads depends on the driver's libraries.
        return probe_pod(machine, selection)
    process_of = dict(zip(like.processes, reply["processes"], strict=False))
    own = {name: value for name, value in probed.variables.items() if name == "NVIDIA_VISIBLE_DEVICES"}

    def as_here(environment: Environment) -> Environment:
        process = process_of.get(environment.process) if environment.process else None
        return replace(environment, process=process, variables=environment.variables | own)

    environments = list(map(as_here, like.machine.environments))
    return Probed(replace(probed, environments=environments, programs=like.machine.programs))
