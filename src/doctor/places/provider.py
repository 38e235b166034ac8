"""What a kind of place must supply. A new kind is one module of this package, with a `PROVIDER` in it.

The command line imports every provider for its flags, so what a provider needs for its work is imported then.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from doctor.diagnose.diagnosis import Diagnosis
    from doctor.model.options import Selection
    from doctor.model.snapshot.environment import Environment
    from doctor.model.snapshot.machine import Machine
    from doctor.places.environment import EnvironmentPlace
    from doctor.progress import Progress
    from doctor.repair.place import Place
    from doctor.stack.context import CheckContext
    from doctor.transport.base import Transport

# Hears of each machine as it answers, perhaps from another thread.
OnMachine = Callable[["Machine"], None]


class Flag(NamedTuple):
    # The flag without its dashes, and the kind of a step in an address.
    kind: str
    metavar: str
    help: str
    # The flag that it narrows.
    needs: str | None = None
    # Whether it only modifies the provider's other flags, and names no place by itself.
    is_option: bool = False


class Provider:
    """A provider with one flag and `connect` can be scanned, smoke-tested, fixed and undone."""

    flags: Sequence[Flag] = ()
    # Whether its places are hosts with GPUs of their own, in which other places can lie.
    is_host = False

    def claims(self, kind: str, name: str) -> bool:
        """Whether this value of another provider's flag is one of its own places."""
        return False

    def connect(self, parent: Transport, machine: Machine) -> Transport:
        """How to run commands in one of its machines, from the machine around it."""
        return parent

    def read_log(self, parent: Transport, machine: Machine) -> str:
        return ""

    def discover(
        self, parent: Transport, host: Machine, selection: Selection, on_machine: OnMachine
    ) -> list[Machine]:
        """Its machines on `host` that the selection asks for, each probed."""
        machines = []
        for kind, names in selection.inner.items():
            for name in dict.fromkeys(names):
                machine = self.probe(parent, host.inner(kind, name), selection)
                add_log(machine, host, self.read_log(parent, machine))
                on_machine(machine)
                machines.append(machine)
        return machines

    def probe(self, parent: Transport, machine: Machine, selection: Selection) -> Machine:
        from doctor.transport.probing import probe_named

        return probe_named(self.connect(parent, machine), machine, selection)

    def place(
        self, parent: Transport, context: CheckContext, environment: Environment | None, seconds: float
    ) -> Place | None:
        """What runs smoke tests and transactions there. None where nothing can be run."""
        if environment is None or environment.unreadable or environment.is_program:
            return None
        transport = self.connect(parent, context.machine)
        return self.place_class(context.machine, environment)(transport, context, environment, seconds)

    def place_class(self, machine: Machine, environment: Environment) -> type[EnvironmentPlace]:
        from doctor.places.environment import EnvironmentPlace

        return EnvironmentPlace

    def smoke_together(self, targets: Sequence[Diagnosis], seconds: float, progress: Progress) -> None:
        """Adds the stages that span several of its hosts, to environments whose own smoke tests have run."""


def add_log(machine: Machine, host: Machine, text: str) -> None:
    if text.strip():
        from doctor.logs.reader import excerpt
        from doctor.stack.context import CheckContext

        machine.log = excerpt(text, CheckContext(machine, host))
