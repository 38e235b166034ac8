"""What the app has been told so far, and the report that follows from it."""

from dataclasses import field, replace

from doctor.api.comparing import note_last_worked
from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.diagnose.engine import diagnose
from doctor.diagnose.merging import adopt_shown
from doctor.knowledge.gpus import model_named
from doctor.model.results import StageResult
from doctor.model.snapshot.machine import Machine, Snapshot
from doctor.model.structs import Frozen
from doctor.report.node import Node
from doctor.report.tree import forest
from doctor.stack.context import Assumptions

Smoke = dict[tuple[str | None, str | None], dict[str, list[StageResult]]]


class State(Frozen):
    """Never changed, so that a thread can judge it while more arrives."""

    assumed: Assumptions
    # False for saved snapshots.
    is_live: bool = True
    machines: dict[str, Machine] = field(default_factory=dict)
    logs: dict[str, Diagnosis] = field(default_factory=dict)
    # By the GPU and the driver that were assumed, and then by target.
    smoke: Smoke = field(default_factory=dict)
    # What a repair has seen since its machine was last scanned whole.
    interim: Report | None = None

    def with_smoke(self, results: dict[str, list[StageResult]], alone: bool = False) -> Smoke:
        """`alone`: a fix has changed things, so what ran under other assumptions no longer counts."""
        return ({} if alone else self.smoke) | {self._key: self.smoke.get(self._key, {}) | results}

    @property
    def _key(self) -> tuple[str | None, str | None]:
        return ",".join(model_named(gpu).name for gpu in self.assumed.gpus) or None, self.assumed.driver

    def judged(self) -> tuple[Report, list[Node]]:
        report = diagnose(Snapshot(list(self.machines.values())), self.assumed)
        if self.interim:
            report = report.updated(self.interim)
        smoke = self.smoke.get(self._key, {})
        targets = [replace(target, smoke=smoke.get(target.id)) for target in report.targets]
        for key, stages in smoke.items():
            inside = [target for target in targets if key in (target.id, target.parent)]
            adopt_shown(inside, (finding for stage in stages for finding in stage.findings))
        report = Report([*self.logs.values(), *targets], self.assumed)
        if self.is_live:
            note_last_worked(report)
        return report, forest(report)
