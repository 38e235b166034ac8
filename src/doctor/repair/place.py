"""Somewhere that can be repaired. The runner knows a place only by this interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace

from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.model.findings import Finding, Offer, Safety
from doctor.model.results import Applied, Outcome, PastRun, StageResult
from doctor.model.snapshot.machine import Snapshot
from doctor.progress import Progress
from doctor.repair.change import Change
from doctor.smoke.asking import Interpreter
from doctor.transport.base import Transport


@dataclass
class Plan:
    finding: Finding
    offer: Offer
    changes: list[Change]
    make_it_last: str | None = field(default=None, kw_only=True)

    @property
    def disruptions(self) -> list[str]:
        return [change.disruptive for change in self.changes if change.disruptive]

    @property
    def safety(self) -> Safety:
        return "disruptive" if self.disruptions and self.offer.safety == "safe" else self.offer.safety

    @property
    def download_bytes(self) -> int | None:
        sizes = [change.download_bytes for change in self.changes]
        return None if None in sizes else sum(size or 0 for size in sizes)

    @property
    def notes(self) -> list[str]:
        return list(
            dict.fromkeys(note for change in self.changes for note in (*change.notes, *change.reverts))
        )

    def proposed(self) -> Applied:
        """As it is shown when consent is asked."""
        return replace(self.as_applied("planned"), detail=" ".join(self.disruptions))

    def as_applied(self, outcome: Outcome) -> Applied:
        entry = Applied(self.offer.id, self.finding.cause, outcome, self.offer.summary, self.safety)
        entry.changes, entry.notes = [line for change in self.changes for line in change.lines], self.notes
        entry.download_bytes, entry.make_it_last = self.download_bytes, self.make_it_last
        for resolution in filter(None, (change.resolution for change in self.changes)):
            entry.packages |= {**dict.fromkeys(resolution.remove), **resolution.install}
        return entry


@dataclass
class Lasting:
    """What keeps the next install from undoing a plan. It needs consent of its own."""

    change: Change
    # What makes that change later.
    command: str | None = None


class Transaction(ABC):
    """One run of fixes. When it ends, what was applied and not committed is rolled back."""

    @abstractmethod
    def prepare(self, plan: Plan) -> None:
        """Fetches and builds all that `apply` needs, and affects nothing."""

    @abstractmethod
    def apply(self, plan: Plan) -> str:
        """Journals the prepared plan, carries it out whole or not at all, and gives the run's name."""

    @abstractmethod
    def rollback_last(self) -> None: ...

    @abstractmethod
    def commit(self) -> None:
        """All that was applied has been verified."""


class Place(ABC):
    # The id of its entry in a report.
    id: str
    # False where nothing is installed, and so there is no smoke test.
    can_run = True
    # Journalled with each change, so that a fleet's undo finds the runs that belong together.
    rollout = ""

    def own_targets(self, report: Report) -> list[Diagnosis]:
        """The entries whose findings are repaired here, its own first."""
        return [target for target in report.targets if target.id == self.id]

    def can_redo(self, plan: Plan) -> bool:
        """Whether applying this, rolling it back and applying it again is quick, and disturbs nothing."""
        return False

    @abstractmethod
    def scan(self) -> Snapshot:
        """It and what holds it, as they are now."""

    @abstractmethod
    def reach(self) -> AbstractContextManager[Transport]:
        """What runs a command in it, as it is now."""

    @contextmanager
    def interpreter(self, target: Diagnosis, progress: Progress) -> Iterator[Interpreter]:
        """The Python of one of its environments."""
        assert target.context and target.environment
        with self.reach() as transport:
            yield Interpreter(transport, target.context, target.environment, progress)

    def redactor(self) -> Callable[[str], str]:
        """What hides the secrets that only this place knows of. Every report is redacted besides."""
        return lambda text: text

    @abstractmethod
    def smoke(self, report: Report, command: str | None, progress: Progress) -> list[StageResult]: ...

    @abstractmethod
    def plan(self, target: Diagnosis, finding: Finding, offer: Offer, progress: Progress) -> Plan:
        """Changes nothing. Raises NotApplicableError with the reason."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[Transaction]: ...

    @abstractmethod
    def history(self) -> list[PastRun]:
        """The runs that can be undone, oldest first."""

    def free(self, run: str | None) -> list[PastRun]:
        """Dismisses the named run, or all, and deletes their backups. The place stays as it is."""
        return []

    @abstractmethod
    def undo(self, run: str | None) -> PastRun | None:
        """Takes back the named run, or the last. None when there is no such run."""
