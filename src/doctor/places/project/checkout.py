"""An environment of this machine together with the checkout that it is for, whose needs are one more smoke stage."""

from dataclasses import replace

from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.model.findings import ShownByRun
from doctor.model.results import StageResult
from doctor.places.environment import EnvironmentPlace
from doctor.progress import Progress
from doctor.projects.checkouts.checkout import Checkout
from doctor.projects.checkouts.replay import STAGE, Replay
from doctor.transport.local import LocalTransport


class CheckoutPlace(EnvironmentPlace):
    def __init__(self, target: Diagnosis, checkout: Checkout, seconds: float) -> None:
        assert target.context and target.environment
        super().__init__(LocalTransport(), target.context, target.environment, seconds)
        self._checkout = checkout
        # Each replay, by the id of its stage's result.
        self.replays: dict[int, tuple[StageResult, Replay]] = {}

    def smoke(self, report: Report, command: str | None, progress: Progress) -> list[StageResult]:
        target = self.own_targets(report)[0]
        progress.stage_begins(STAGE)
        with self.interpreter(target, progress) as at:
            replay = Replay(self._checkout, at)
        progress.stage(result := replay.result())
        self.replays[id(result)] = result, replay
        # A scan only warns of a fault that few programs meet. This one uses that package.
        entries, run = self._checkout.code.entries, ShownByRun(at.environment.name, is_blamed=True)
        used = {use.top for entry in entries for use in (*entry.needs, *entry.may_need)}
        for finding in (each for each in target.findings if each.severity == "warning" and each.gpus):
            has_safe_fix = any(fix.safety == "safe" for fix in finding.fixes)
            if has_safe_fix and finding.subject.replace("-", "_") in used:
                result.findings.append(replace(finding, run=run, severity="error"))
        return [result, *super().smoke(report, command, progress)]
