"""What a person can ask for: where to look, and how to fix.

These are needed before the probe can start, so they do without `dataclasses`, which is slow to import.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from datetime import datetime

DEFAULT_SECONDS = 60.0
DEFAULT_FANOUT = 64


class Selection(NamedTuple):
    """Where to look. With nothing named: this host, and what it holds."""

    pythons: Sequence[str] = ()
    snapshots: Sequence[str] = ()
    # How long one machine may take to answer.
    seconds: float = DEFAULT_SECONDS
    # Places inside a host, by kind: {"container": ["api"]}. `pythons` are then inside those.
    inner: Mapping[str, Sequence[str]] = {}
    # Other hosts, as typed after the flag `host_kind`. All of the above is then looked for on each of them.
    hosts: Sequence[str] = ()
    host_kind: str = "ssh"
    # What `@name` stands for in them, from the config file.
    groups: Mapping[str, Sequence[str]] = {}
    # How many hosts are worked on at once.
    fanout: int = DEFAULT_FANOUT
    # Programs that are not Python. They are looked for wherever `pythons` are.
    programs: Sequence[str] = ()
    # All flags that lead to hosts, by kind: {"ssh": ["login"], "slurm": ["gpu"], "node": ["n1"]}.
    host_flags: Mapping[str, Sequence[str]] = {}
    # The GPUs that a project is resolved for. None: only its journal is wanted, which needs no network.
    gpus: Sequence[str] | None = ()
    # The Python that a project is judged or installed for, and the day that its requirements were meant for.
    python_version: str | None = None
    as_of: "datetime | None" = None
    # Nothing that the host holds is looked for.
    host_only: bool = False

    def named(self, kind: str) -> Sequence[str]:
        return self.inner.get(kind, ())

    @property
    def names_inner_places(self) -> bool:
        """The host's own environments are then left out."""
        return any(self.inner.values())

    @property
    def pythons_are_inside(self) -> bool:
        """A project holds no environment, so one that is named beside it is the host's."""
        holders = [names for kind, names in self.inner.items() if kind != "project" or not self.pythons]
        return self.host_only or any(holders)

    @property
    def names_a_place(self) -> bool:
        return bool(self.pythons or self.programs) or self.names_inner_places


class FixOptions(NamedTuple):
    # Consent to disruptive fixes.
    yes: bool = False
    dry_run: bool = False
    # Fix ids and cause ids. Naming one also selects warnings.
    only: Sequence[str] = ()
    smoke_command: str | None = None
    # In a fleet, also fix hosts whose GPUs are in use.
    include_busy: bool = False
