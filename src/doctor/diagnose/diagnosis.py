"""The verdict on each target, and the report that holds them all."""

from collections.abc import Iterable
from dataclasses import field

from doctor.diagnose.interruptions import Interruption
from doctor.knowledge.packages import gpu_packages
from doctor.model.address import HOST_KINDS
from doctor.model.differences import LastWorked
from doctor.model.errors import ExitCode
from doctor.model.findings import Finding, RuledOut, Status, Unknown
from doctor.model.results import Applied, StageResult, Start
from doctor.model.snapshot.environment import Environment
from doctor.model.structs import Struct
from doctor.stack.commands import place_arguments
from doctor.stack.context import Assumptions, CheckContext


class Diagnosis(Struct):
    """The verdict on one target: an entry of the JSON report's `targets`."""

    id: str
    # host, environment or log, or a kind that a provider has: container, image, service.
    kind: str
    name: str
    parent: str | None = None
    findings: list[Finding] = field(default_factory=list)
    ruled_out: list[RuledOut] = field(default_factory=list)
    unknowns: list[Unknown] = field(default_factory=list)
    # None until they have run.
    applied: list[Applied] | None = None
    smoke: list[StageResult] | None = None
    start: Start | None = None
    # The facts behind it; a log has none.
    context: CheckContext | None = None
    environment: Environment | None = None
    interruption: Interruption | None = None
    # Only for an environment that fails now.
    last_worked: LastWorked | None = None
    # What remote/probe/details.py has read for a bug report.
    details: dict[str, str] = field(default_factory=dict)

    def note_interruption(self, interruption: Interruption | None) -> None:
        self.interruption = interruption
        self.unknowns = [unknown for unknown in self.unknowns if unknown.subject != "journal"]
        if interruption:
            unknown = Unknown("How a fix ended", str(interruption), "journal", interruption.blocks)
            self.unknowns.append(unknown)

    def adopt(self, findings: Iterable[Finding]) -> None:
        """Adds what a run has shown, before and in place of what the scan says on the same subject."""
        shown = {finding.key: finding for finding in findings}
        self.findings = [*shown.values(), *(own for own in self.findings if own.key not in shown)]

    @property
    def host_id(self) -> str:
        return self.context.host.id if self.context else self.id

    def arguments(self, assumed: bool = True) -> list[str]:
        """The flags that name it."""
        return place_arguments(self.context, self.environment, assumed) if self.context else []

    @property
    def is_blocked(self) -> bool:
        """Whether an interrupted run must be ended before any fix."""
        return self.interruption is not None and self.interruption.blocks

    @property
    def was_fixed(self) -> bool:
        """A new scan has then borne the fix out, even where no smoke stage applies."""
        return any(entry.outcome == "fixed" for entry in self.applied or ())

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def status(self) -> Status:
        if any(stage.status == "failed" for stage in self.smoke or ()):
            return "error"
        return status_of(self.findings, self.unknowns)


class Report(Struct):
    targets: list[Diagnosis]
    assumed: Assumptions = field(default_factory=Assumptions)

    @property
    def is_fleet(self) -> bool:
        """Whether it is on several SSH hosts, nodes or pods."""
        return len({target.context.host.address.host for target in self.targets if target.context} - {()}) > 1

    def target(self, target_id: str) -> Diagnosis | None:
        return next((target for target in self.targets if target.id == target_id), None)

    def by_host(self) -> dict[str, "Report"]:
        """A report for each host, with the host's own entry first."""
        hosts = {target.id: Report([], self.assumed) for target in self.targets if target.kind in HOST_KINDS}
        for target in sorted(self.targets, key=lambda target: target.kind not in HOST_KINDS):
            if target.host_id in hosts:
                hosts[target.host_id].targets.append(target)
        return hosts

    def children_of(self, parent: Diagnosis) -> list[Diagnosis]:
        return [target for target in self.targets if target.parent == parent.id]

    def with_ancestors(self, targets: Iterable[Diagnosis]) -> "Report":
        """These targets and what holds them, and nothing else."""
        kept: set[str | None] = set()
        for target in targets:
            current: Diagnosis | None = target
            while current and current.id not in kept:
                kept.add(current.id)
                current = self.target(current.parent) if current.parent else None
        return Report([target for target in self.targets if target.id in kept], self.assumed)

    def updated(self, newer: "Report") -> "Report":
        """With the entries of a newer report on some of the same targets."""
        targets = {target.id: target for target in [*self.targets, *newer.targets]}
        return Report(list(targets.values()), self.assumed)

    @property
    def has_judged(self) -> bool:
        """Whether some GPU software was held against some GPU."""
        return any(
            t.context and t.context.gpus and t.environment and gpu_packages(t.environment)
            for t in self.targets
        )

    @property
    def exit_code(self) -> ExitCode:
        statuses = {target.status for target in self.targets}
        if "error" in statuses:
            return ExitCode.ERROR
        if self.assumed.strict and any(target.findings for target in self.targets):
            return ExitCode.ERROR
        if self.assumed.strict and not self.has_judged:
            return ExitCode.NO_VERDICT
        smokes = [t.smoke for t in self.targets if t.smoke is not None and not t.was_fixed]
        nothing_ran = any(all(stage.status == "skipped" for stage in smoke) for smoke in smokes)
        return ExitCode.NO_VERDICT if "unknown" in statuses or nothing_ran else ExitCode.OK


def status_of(findings: list[Finding], unknowns: list[Unknown]) -> Status:
    if any(finding.severity == "error" for finding in findings):
        return "error"
    if any(unknown.needed for unknown in unknowns):
        return "unknown"
    return "warning" if findings else "ok"
