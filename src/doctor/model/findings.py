"""What a check or the log reader can say."""

from dataclasses import field, replace
from typing import TYPE_CHECKING, Any, Literal

from doctor.model.checks import Check, Guard
from doctor.model.instructions import Instruction
from doctor.model.structs import Frozen

if TYPE_CHECKING:
    from doctor.model.steps import Step

Severity = Literal["error", "warning"]
Status = Literal["ok", "warning", "error", "unknown"]
Safety = Literal["safe", "disruptive", "manual"]


class Offer(Frozen):
    """A recipe from fixes/, filled in with a finding's values."""

    id: str
    safety: Safety
    summary: str
    steps: list["Step"] = field(default_factory=list)
    works_around: bool = False
    # What the person has to do themselves. For a log's finding, the whole fix as commands.
    instructions: list[str] = field(default_factory=list)
    # The same before it is printed, so that it can be printed again for the shell and the place of a log.
    by_hand: list[Instruction] = field(default_factory=list)


class ShownByRun(Frozen):
    """Where a finding comes from something that ran, and not from a scan."""

    # The name of the environment that it ran in.
    environment: str
    # Whether the failure was traced to a package that lacks something, which no scan can know.
    is_blamed: bool = False
    # What `doctor --fix` must be given to meet the failure again.
    arguments: tuple[str, ...] = ()


class Finding(Frozen):
    severity: Severity
    summary: str
    evidence: list[str] = field(default_factory=list)
    # The tree line that it hangs under: a package name, "driver", a GPU's name, or "" for the target.
    subject: str = ""
    gpus: list[str] = field(default_factory=list)
    # A recipe is offered when these fill every one of its placeholders.
    values: dict[str, Any] = field(default_factory=dict)
    # The person may have set it up this way on purpose, so no fix for it is safe.
    may_be_intended: bool = False
    # The engine adds these.
    cause: str = ""
    caused_by: str | None = None
    fixes: list[Offer] = field(default_factory=list)
    # Where a log shows it.
    line_number: int | None = None
    line: str | None = None
    # The id of the known failure that the log has matched, and that record's file where it is not doctor's own.
    record: str = ""
    origin: str = ""
    run: ShownByRun | None = None
    # Where a run has shown it: a check that fails in the same way, and that its fix must pass.
    check: Check | None = None
    guard: Guard | None = None

    @property
    def key(self) -> tuple[str, str]:
        """The same for the same fault in two scans of one place."""
        return self.cause, self.subject

    @property
    def can_be_searched(self) -> bool:
        """Whether one of its fixes is a search for versions."""
        return any(step.kind() == "search" for offer in self.fixes for step in offer.steps)

    def with_evidence(self, *lines: str) -> "Finding":
        return replace(self, evidence=[*self.evidence, *lines])

    def with_values(self, values: dict[str, Any]) -> "Finding":
        return replace(self, values=self.values | values)

    def mitigated(self, why: str) -> "Finding":
        """A warning, because something keeps normal use from meeting the fault."""
        return replace(self.with_evidence(why), severity="warning")


class RuledOut(Frozen):
    """Something that looks alarming and is not the cause."""

    text: str
    why: str
    subject: str = ""
    # Where a log shows it.
    line_number: int | None = None
    # It is a finding, which the person has asked to leave out.
    is_ignored: bool = False


class Unknown(Frozen):
    fact: str
    why: str
    subject: str = ""
    # Whether the verdict needs it: a target with such an unknown is never "ok".
    needed: bool = True

    def __str__(self) -> str:
        return f"{self.fact} could not be determined. {self.why}"


Observation = Finding | RuledOut | Unknown
