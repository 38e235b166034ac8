"""From the places that a person names to a snapshot and a report."""

import os
import threading
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

from doctor.model.address import Address
from doctor.model.errors import UsageError
from doctor.model.options import Selection
from doctor.model.snapshot.machine import Machine, Snapshot
from doctor.places.provider import OnMachine
from doctor.places.registry import provider_for, providers
from doctor.places.scanning import scan_host
from doctor.remote.runtime import secrets
from doctor.transport.local import LocalTransport

if TYPE_CHECKING:
    from doctor.diagnose.diagnosis import Report
    from doctor.stack.context import Assumptions


def scan(selection: Selection, on_machine: OnMachine = lambda _: None) -> Snapshot:
    if selection.snapshots:
        machines = _saved(selection)
        for machine in machines:
            on_machine(machine)
        return Snapshot(machines)
    if selection.hosts and not LocalTransport.is_posix:
        raise UsageError("From Windows, doctor cannot reach other hosts. Run the same command inside WSL.")
    scan_all = provider_for(selection.host_kind).discover if selection.hosts else scan_host
    here = Machine(LocalTransport.name, LocalTransport.name)
    return Snapshot(scan_all(LocalTransport(), here, selection, on_machine))


def scan_report(
    selection: Selection, assumed: "Assumptions", on_machine: OnMachine = lambda _: None
) -> "Report":
    # Loading the checks takes a third of a scan's time, which is otherwise spent waiting for the probe.
    loading = threading.Thread(target=_load_checks)
    loading.start()
    try:
        snapshot = scan(selection, on_machine)
    finally:
        loading.join()
    from doctor.diagnose.engine import diagnose

    return diagnose(snapshot, assumed)


def _load_checks() -> None:
    from doctor.advice.recipes import all_recipes
    from doctor.causes import all_causes

    all_causes()
    all_recipes()
    secrets.known_values()
    for name in ("api.request", "diagnose.engine", "model.steps", "places.docker.engine", "report.as_text"):
        import_module(f"doctor.{name}")


def hosts_of(selection: Selection) -> list[str]:
    """None of a cluster's are known before it is asked. Raises UsageError for what cannot be read."""
    from doctor.transport.host_ranges import expand

    return expand(selection.hosts, selection.groups) if selection.host_kind == "ssh" else []


def waiting_hosts(selection: Selection) -> list[Machine]:
    """What stands for each host until it answers."""
    addresses = {name: Address().inside(selection.host_kind, name) for name in hosts_of(selection)}
    why = "It has not answered yet."
    return [Machine(name, name, address=address, unreachable=why) for name, address in addresses.items()]


def wants_login(selection: Selection) -> bool:
    """Whether the one SSH host has asked for a password or a confirmation."""
    from doctor.places.ssh.hosts import only_connection

    connection = only_connection(selection)
    return bool(connection and connection.wants_prompt)


def log_in(selection: Selection) -> None:
    """Lets ssh prompt on the terminal. Call it while nothing else uses that."""
    if selection.hosts and LocalTransport.is_posix:
        from doctor.places.ssh.hosts import connect_on_terminal

        connect_on_terminal(selection)


def _saved(selection: Selection) -> list[Machine]:
    from doctor.model.snapshot import files

    machines: list[Machine] = []
    for path in selection.snapshots:
        loaded = files.load(path).machines
        if {machine.id for machine in loaded} & {machine.id for machine in machines}:
            # Every machine calls itself localhost.
            for machine in loaded:
                machine.id, machine.name = f"{path}:{machine.id}", f"{machine.name} ({path})"
                machine.parent = machine.parent and f"{path}:{machine.parent}"
        machines += loaded
    if selection.hosts:
        machines = _on_hosts(machines, selection)
    if selection.names_inner_places:
        machines = _narrowed(machines, selection)
    wanted = {os.path.normpath(path) for path in (*selection.pythons, *selection.programs)}
    if wanted:
        for machine in machines:
            machine.environments = [e for e in machine.environments if wanted & {e.name, e.python}]
            machine.programs = [program for program in machine.programs if program.name in wanted]
        held = {name for m in machines for e in (*m.environments, *m.programs) for name in (e.name, e.python)}
        if missing := sorted(wanted - held):
            raise UsageError(f"The snapshot holds no environment {missing[0]}.")
    return machines


def _on_hosts(machines: list[Machine], selection: Selection) -> list[Machine]:
    wanted, kind = set(hosts_of(selection) or selection.hosts), selection.host_kind
    if missing := sorted(wanted - {machine.address.name(kind) for machine in machines}):
        raise UsageError(f"The snapshot holds no host {missing[0]}.")
    return [machine for machine in machines if machine.address.name(kind) in wanted]


def _narrowed(machines: list[Machine], selection: Selection) -> list[Machine]:
    """The saved inner places that are named, and their hosts."""
    narrowing = {flag.kind for provider in providers() for flag in provider.flags if flag.needs}
    wanted = {(kind, name) for kind in selection.inner.keys() - narrowing for name in selection.named(kind)}
    if missing := sorted(wanted.difference(*(machine.address.path for machine in machines))):
        raise UsageError(f"The snapshot holds no {missing[0][1]}.")
    inner = [machine for machine in machines if wanted.intersection(machine.address.path)]
    for kind in filter(selection.named, narrowing):
        inner = [machine for machine in inner if machine.address.name(kind) in (None, *selection.named(kind))]
    parents = {machine.parent for machine in inner}
    hosts = [replace(machine, environments=[], programs=[]) for machine in machines if machine.id in parents]
    return hosts + inner
