"""The nodes of Slurm jobs, through the person's own `srun`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from doctor.places.provider import Flag, OnMachine, Provider

if TYPE_CHECKING:
    from doctor.diagnose.diagnosis import Diagnosis
    from doctor.model.options import Selection
    from doctor.model.snapshot.environment import Environment
    from doctor.model.snapshot.machine import Machine
    from doctor.places.environment import EnvironmentPlace
    from doctor.progress import Progress
    from doctor.transport.base import Transport


class Slurm(Provider):
    flags = (
        Flag("slurm", "PARTITION", "inside a new, short Slurm job"),
        Flag("job", "ID", "inside a running Slurm job, on all its nodes"),
        Flag("srun", "OPTIONS", "with --slurm: more for srun, as in --srun='-A lab'", is_option=True),
        Flag("node", "NODES", "with --slurm or --job: on these nodes", is_option=True),
    )
    is_host = True

    def connect(self, parent: Transport, machine: Machine) -> Transport:
        from doctor.places.slurm.nodes import node_of

        return node_of(machine).transport

    def discover(
        self, parent: Transport, host: Machine, selection: Selection, on_machine: OnMachine
    ) -> list[Machine]:
        from doctor.places.slurm.discovery import scan_jobs

        return scan_jobs(selection, on_machine)

    def place_class(self, machine: Machine, environment: Environment) -> type[EnvironmentPlace]:
        from doctor.places.slurm.place import SharedEnvironment

        return SharedEnvironment

    def smoke_together(self, targets: Sequence[Diagnosis], seconds: float, progress: Progress) -> None:
        from doctor.places.slurm.collective import add_collective

        add_collective(targets, seconds, progress)


PROVIDER = Slurm()
