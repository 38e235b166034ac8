"""Containers, images and Compose services, through the `docker` or `podman` on their host."""

from __future__ import annotations

from typing import TYPE_CHECKING

from doctor.model.errors import TransportError
from doctor.places.provider import Flag, OnMachine, Provider

if TYPE_CHECKING:
    from doctor.model.options import Selection
    from doctor.model.snapshot.environment import Environment
    from doctor.model.snapshot.machine import Machine
    from doctor.repair.place import Place
    from doctor.stack.context import CheckContext
    from doctor.transport.base import Transport

# The kind of machine that each flag names.
_KINDS = {"container": "container", "image": "image", "compose": "service"}


class Docker(Provider):
    flags = (
        Flag("container", "NAME", "a running or stopped container"),
        Flag("image", "REF", "a local image"),
        Flag("compose", "FILE", "the services of a Compose file"),
        Flag("service", "NAME", "with --compose: only this service", needs="compose"),
    )

    def discover(
        self, parent: Transport, host: Machine, selection: Selection, on_machine: OnMachine
    ) -> list[Machine]:
        """Where nothing was named and the engine does not answer, `host` gains an unknown and is announced again."""
        from doctor.model.findings import Unknown
        from doctor.places.docker.engine import EngineMissingError, connect

        named = [(flag, name) for flag in _KINDS for name in selection.named(flag)]
        if not named and (selection.names_a_place or host.has_containers is False):
            return []
        try:
            client, ids = connect(parent)
            if not (ids or named):
                return []
            from doctor.places.docker.discovery import find_and_probe

            return find_and_probe(client, ids, host, selection, on_machine)
        except TransportError as error:
            machines = [host.inner(_KINDS[key], name, host.address.inside(key, name)) for key, name in named]
            if not named and not isinstance(error, EngineMissingError):
                host.unknowns.append(Unknown("Which containers there are", str(error), needed=False))
                on_machine(host)
            for machine in machines:
                machine.unreachable = str(error)
                on_machine(machine)
            return machines

    def place(
        self, parent: Transport, context: CheckContext, environment: Environment | None, seconds: float
    ) -> Place | None:
        """A container and the environments in it are one place."""
        from doctor.places.docker.place import ContainerPlace

        container = context.machine.container
        # A service's journal is on the host, and can be read whatever has become of the service.
        is_usable = container and (container.service or not context.machine.unreachable)
        return ContainerPlace(parent, context, seconds) if is_usable else None


PROVIDER = Docker()
