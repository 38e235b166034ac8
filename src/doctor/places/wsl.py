"""The distributions of WSL, seen from Windows. They use the GPUs and the driver of Windows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from doctor.model.errors import UsageError
from doctor.model.text import did_you_mean
from doctor.places.provider import Flag, OnMachine, Provider

if TYPE_CHECKING:
    from doctor.model.options import Selection
    from doctor.model.snapshot.machine import Machine
    from doctor.transport.base import Transport


class Wsl(Provider):
    flags = (Flag("wsl", "NAME", "from Windows: a distribution of WSL"),)

    def connect(self, parent: Transport, machine: Machine) -> Transport:
        from doctor.transport.wsl import WslTransport

        return WslTransport(parent, machine.name, [each.python for each in machine.environments])

    def discover(
        self, parent: Transport, host: Machine, selection: Selection, on_machine: OnMachine
    ) -> list[Machine]:
        """Where nothing was named, those that are running and hold GPU packages."""
        named = selection.named("wsl")
        if named and parent.is_posix:
            raise UsageError("--wsl works from Windows. Inside a distribution, leave it out.")
        if parent.is_posix or (selection.names_a_place and not named):
            return []
        from doctor.transport import wsl
        from doctor.transport.probing import probe_named

        known = {name.lower(): name for name in wsl.installed()}
        for name in named:
            if name.lower() not in known:
                hint = did_you_mean(name, known.values())
                raise UsageError(f"WSL has no distribution {name}. {hint}".strip())
        machines = []
        for name in [known[name.lower()] for name in named] or wsl.running(parent):
            transport = wsl.WslTransport(parent, name, selection.pythons)
            machine = probe_named(transport, host.inner("wsl", name), selection)
            for environment in machine.environments:
                # What its login script activates is not what the person has activated here.
                environment.active = False
            if named or machine.environments or machine.programs or machine.unreachable:
                machines.append(machine)
                on_machine(machine)
        return machines


PROVIDER = Wsl()
