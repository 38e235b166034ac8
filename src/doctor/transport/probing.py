"""Runs the probe through a transport, and checks its reply."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from doctor.model.codec import ShapeError, decode
from doctor.model.errors import TransportError, UsageError
from doctor.model.options import Selection
from doctor.model.snapshot.machine import Machine
from doctor.transport import payload
from doctor.transport.base import Transport
from doctor.transport.probe_request import PROBE_ENTRY, request_for

_NOT_FROM_THE_PROBE = ("kind", "parent", "address", "container", "pod", "log")


def probe(
    transport: Transport, machine: Machine, pythons: Sequence[str], seconds: float, **more: Any
) -> Machine:
    """`machine` with its facts filled in, or with the reason why it could not be probed."""
    return probe_with(transport, machine, request_for(pythons, seconds, **more))


def probe_named(transport: Transport, machine: Machine, selection: Selection) -> Machine:
    return probe(transport, machine, selection.pythons, selection.seconds, programs=selection.programs)


def probe_with(transport: Transport, machine: Machine, request: dict[str, Any]) -> Machine:
    try:
        return with_facts(machine, payload.call(transport, PROBE_ENTRY, request, request["seconds"] + 2))
    except TransportError as error:
        return replace(machine, unreachable=str(error))


def with_facts(machine: Machine, reply: Any) -> Machine:
    """A reply gives only facts: it never says what the machine is or how it is reached."""
    if not isinstance(reply, dict):
        raise TransportError("The probe's reply is not an object.")
    if "refused" in reply:
        raise UsageError(str(reply["refused"]))
    own = {key: getattr(machine, key) for key in _NOT_FROM_THE_PROBE}
    facts = {key: value for key, value in reply.items() if key not in own}
    try:
        probed = decode(Machine, {**facts, "id": machine.id, "name": machine.name}, strict=True)
    except ShapeError as error:
        raise TransportError(f"The probe's reply is damaged: {error}.") from error
    return replace(probed, **own, mounts=machine.mounts or probed.mounts)
