"""Kubernetes pods, through the person's own `kubectl` and its context."""

from __future__ import annotations

from typing import TYPE_CHECKING

from doctor.places.provider import Flag, OnMachine, Provider

if TYPE_CHECKING:
    from doctor.model.options import Selection
    from doctor.model.snapshot.environment import Environment
    from doctor.model.snapshot.machine import Machine
    from doctor.places.environment import EnvironmentPlace
    from doctor.transport.base import Transport


class Kubernetes(Provider):
    flags = (
        Flag("pod", "[NAMESPACE/]NAME", "in a Kubernetes pod"),
        Flag("pods", "SELECTOR", "in the pods with these labels: app=api"),
        Flag("namespace", "NAME", "with --pod or --pods: not the context's namespace", is_option=True),
    )
    is_host = True

    def connect(self, parent: Transport, machine: Machine) -> Transport:
        from doctor.places.kubernetes.kubectl import PodTransport

        return PodTransport(machine)

    def discover(
        self, parent: Transport, host: Machine, selection: Selection, on_machine: OnMachine
    ) -> list[Machine]:
        from doctor.places.kubernetes.discovery import PodScan

        return PodScan(selection, on_machine).run()

    def place_class(self, machine: Machine, environment: Environment) -> type[EnvironmentPlace]:
        from doctor.places.kubernetes.place import PodPlace

        return PodPlace


PROVIDER = Kubernetes()
