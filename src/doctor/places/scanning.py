"""Scans a host and the places in it."""

from dataclasses import replace

from doctor.model.errors import UsageError
from doctor.model.findings import Unknown
from doctor.model.options import Selection
from doctor.model.snapshot.machine import Machine
from doctor.places.provider import OnMachine
from doctor.places.registry import provider_for, providers
from doctor.transport.base import Transport
from doctor.transport.probe_request import host_request
from doctor.transport.probing import probe, probe_with


def scan_host(
    transport: Transport, host: Machine, selection: Selection, on_machine: OnMachine
) -> list[Machine]:
    """The host first."""
    # Over a network, that spares a second round trip on a host without containers.
    request = host_request(selection, asks_engine=not transport.is_local)
    return scan_inside(transport, probe_with(transport, host, request), selection, on_machine)


def scan_inside(
    transport: Transport, host: Machine, selection: Selection, on_machine: OnMachine
) -> list[Machine]:
    """A host that has answered `host_request`, and then the places in it."""
    if selection.pythons_are_inside:
        host = replace(host, environments=[])
    on_machine(host)
    machines = [host]
    for provider in providers():
        own = {
            kind: [name for name in names if provider_for(kind, name) is provider]
            for kind, names in selection.inner.items()
        }
        is_meant = any(own.values()) or not (selection.names_inner_places or selection.host_only)
        if is_meant and not (provider.is_host or host.unreachable):
            machines += provider.discover(transport, host, selection._replace(inner=own), on_machine)
    return machines


def lacking(transport: Transport, host: Machine, selection: Selection, why: str) -> Machine:
    """A host of a fleet that does not hold what was named still has a driver to judge."""
    try:
        host = replace(probe(transport, host, (), selection.seconds, discover=False), environments=[])
    except UsageError:
        return replace(host, unreachable=why)
    host.unknowns.append(Unknown("The state of what was named", why))
    return host
