"""Apptainer images, run as `apptainer exec --nv` runs them: with the host's driver, variables and home."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from doctor.model.errors import TransportError, UsageError
from doctor.places.provider import Provider

if TYPE_CHECKING:
    from doctor.model.options import Selection
    from doctor.model.snapshot.environment import Environment
    from doctor.model.snapshot.machine import Machine
    from doctor.places.environment import EnvironmentPlace
    from doctor.transport.apptainer import SifTransport
    from doctor.transport.base import Transport

_ENTRY = "doctor.remote.probe.in_image:main"


class Apptainer(Provider):
    def claims(self, kind: str, name: str) -> bool:
        return kind == "image" and name.lower().endswith((".sif", ".simg"))

    def connect(self, parent: Transport, machine: Machine, pythons: Sequence[str] = ()) -> SifTransport:
        from doctor.transport.apptainer import SifTransport

        return SifTransport(parent, machine.name, [*pythons, *(each.python for each in machine.environments)])

    def place_class(self, machine: Machine, environment: Environment) -> type[EnvironmentPlace]:
        from doctor.advice.rebuilds import is_mounted
        from doctor.places.environment import EnvironmentPlace, UnchangedEnvironment

        return EnvironmentPlace if is_mounted(machine, environment) else UnchangedEnvironment

    def probe(self, parent: Transport, machine: Machine, selection: Selection) -> Machine:
        from doctor.transport.probe_request import request_for
        from doctor.transport.probing import with_facts

        transport = self.connect(parent, machine, selection.pythons)
        request = request_for(selection.pythons, selection.seconds, selection.programs)
        try:
            return with_facts(machine, transport.ask(_ENTRY, request, selection.seconds + 2))
        except TransportError as error:
            if transport.is_missing(error) and len(selection.named("image")) == 1:
                raise UsageError(str(error)) from error
            machine.unreachable = str(error)
            return machine
        except UsageError as error:
            raise UsageError(f"In {machine.name}, {error}") from error


PROVIDER = Apptainer()
