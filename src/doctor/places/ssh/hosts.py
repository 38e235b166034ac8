"""Connects to the hosts of a selection, and scans each as if doctor ran there."""

import sys
import time

from doctor.model.address import Address
from doctor.model.errors import DoctorError, UsageError
from doctor.model.options import Selection
from doctor.model.snapshot.machine import Machine
from doctor.places.provider import OnMachine
from doctor.places.scanning import scan_host
from doctor.transport.host_ranges import expand
from doctor.transport.ssh import ssh_transport
from doctor.transport.ssh_connection import CONNECT_SECONDS, Connection


def only_connection(selection: Selection) -> Connection | None:
    """Where --ssh names one host, which may be a cluster's login node."""
    typed = selection.hosts if selection.host_kind == "ssh" else selection.host_flags.get("ssh", ())
    names = expand(typed, selection.groups)
    return ssh_transport(names[0]).connection if len(names) == 1 else None


def connect_on_terminal(selection: Selection) -> None:
    """Where one host is named and there is a terminal, lets ssh prompt on it. The scan then tells of any failure.

    Call it while nothing else uses the terminal.
    """
    if selection.snapshots or not all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
        return
    if connection := only_connection(selection):
        connection.open_on_terminal(_seconds_to_connect(selection))


def scan_hosts(selection: Selection, on_machine: OnMachine) -> list[Machine]:
    names = expand(selection.hosts, selection.groups)
    if not selection.names_inner_places:
        for transport in map(ssh_transport, names):
            transport.pythons = list(dict.fromkeys([*transport.pythons, *selection.pythons]))
    if len(names) > 1:
        from doctor.places.ssh.fleet import FleetScan

        return FleetScan(names, selection, on_machine, _seconds_to_connect(selection)).run()
    (name,), started = names, time.monotonic()
    transport, host = ssh_transport(name), Machine(name, name, address=Address().inside("ssh", name))
    try:
        transport.open(_seconds_to_connect(selection))
        left = max(selection.seconds - int(time.monotonic() - started), min(selection.seconds, 1))
        return scan_host(transport, host, selection._replace(seconds=left), on_machine)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from error
    except DoctorError as error:
        host.unreachable = str(error)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        host.unreachable = f"doctor cannot read its reply: {error!r}."
    on_machine(host)
    return [host]


def _seconds_to_connect(selection: Selection) -> float:
    return min(selection.seconds, max(CONNECT_SECONDS, selection.seconds / 4))
