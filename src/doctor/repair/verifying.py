"""Scans a place again after a change, and judges whether the change cured its fault and did no harm."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement

from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.diagnose.engine import diagnose
from doctor.diagnose.merging import adopt_shown
from doctor.knowledge.gpus import generations
from doctor.model.checks import Check
from doctor.model.findings import Finding
from doctor.model.results import Proof, StageResult
from doctor.model.snapshot.machine import Snapshot
from doctor.progress import Progress
from doctor.repair.place import Place, Plan
from doctor.smoke import importing
from doctor.smoke.run import findings_in

Found = list[tuple[Diagnosis, Finding]]


@dataclass
class State:
    """The place at one moment."""

    report: Report
    # Judged against the GPUs that are really there, where another is assumed.
    real: Report | None
    smoke: list[StageResult] | None = None
    # The checks that have been run, with the status of each.
    checks: list[tuple[Check, str]] = field(default_factory=list)
    # By environment: the modules that a check has imported; and the packages that were tried, with their errors.
    imported: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    import_errors: dict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))


class Verifier:
    def __init__(self, place: Place, report: Report, smoke_command: str | None, progress: Progress) -> None:
        self._place, self._smoke_command, self._progress = place, smoke_command, progress
        self._assumed = report.assumed
        self.first = State(report, self._on_real_gpus(_snapshot(report)))
        # The checks that have shown findings, by environment; and the keys of the findings that the smoke test has.
        self._checks = [(target.id, f.check, f) for target, f in self.findings(report) if f.check]
        self._guards = [(target.id, f.guard) for target, f in self.findings(report) if f.guard][:1]
        self._from_smoke: set[tuple[str, str]] = set()
        # By environment: the packages that a change may break, and whether each imported before it, if that was tried.
        self._imported: dict[str, dict[str, bool | None]] = {}

    def findings(self, report: Report) -> Found:
        return [
            (target, finding) for target in self._place.own_targets(report) for finding in target.findings
        ]

    def errors(self, report: Report) -> Found:
        return [(target, finding) for target, finding in self.findings(report) if finding.severity == "error"]

    def new_errors(self, before: Report, after: Report) -> Found:
        known = {finding.key for _, finding in self.errors(before)}
        return [(target, finding) for target, finding in self.errors(after) if finding.key not in known]

    def scan_again(self) -> State:
        """What only a run has shown is looked for by repeating its check."""
        self._progress.step("Scanning again")
        snapshot = self._place.scan()
        state = State(diagnose(snapshot, self._assumed), self._on_real_gpus(snapshot))
        targets = self._place.own_targets(state.report)
        # This run is still open, and the scan takes it for an interrupted one.
        for target in targets:
            target.note_interruption(None)
        for target_id, check, finding in reversed(self._checks):
            # A plug-in's finding says more than a new reading of its check could.
            is_still_there = (
                finding.guard
                and check.question
                and not self._passes(Check.asking(check.question), target_id, state)
            )
            if is_still_there and (shown_in := state.report.target(target_id)):
                shown_in.adopt([finding])
            else:
                self._status(check, target_id, state, adopts=True)
        if self._from_smoke:
            adopt_shown(targets, (f for stage in self.smoke(state) for f in stage.findings), self._from_smoke)
        self._progress.scanned(state.report)
        return state

    def smoke(self, state: State, title: str = "Smoke test") -> list[StageResult]:
        if not self._place.can_run:
            return []
        if state.smoke is None:
            self._progress.step(title)
            state.smoke = self._place.smoke(state.report, self._smoke_command, self._progress)
            state.imported[self._place.id].update(name for stage in state.smoke for name in stage.imported)
        return state.smoke

    def smoke_shows_more(self, state: State) -> bool:
        """Adds the errors that only the smoke test shows to the state's report."""
        known = {finding.key for _, finding in self.errors(state.report)}
        shown = [f for stage in self.smoke(state) for f in stage.findings if f.key not in known]
        adopt_shown(self._place.own_targets(state.report), shown)
        new = {finding.key for _, finding in self.errors(state.report)} - known
        self._from_smoke |= new
        return bool(new)

    def note_affected(self, target: Diagnosis, plan: Plan) -> None:
        """Before a plan moves packages: those that it may break."""
        if (moved := _moved_by(plan)) and self._place.can_run and target.environment:
            with self._place.interpreter(target, self._progress) as interpreter:
                names = importing.affected_by(moved, interpreter)
            self._imported[target.id] = dict.fromkeys(names) | self._imported.get(target.id, {})

    def catch_up(self, target: Diagnosis, before: State, after: State) -> None:
        """Makes the tests that were put off, as far as what fails in `after` needs them."""
        if self.new_errors(before.report, after.report):
            self.smoke(before, "Smoke test before any change")
            self.note_imports(target, before)
            return
        for stage in (stage for stage in self.smoke(after) if stage.status == "failed"):
            # A stage has not passed before if the part that fails now has not.
            parts = [finding.check for finding in stage.findings if finding.check]
            if not any(self._status(part, target.id, before) == "failed" for part in parts):
                self.smoke(before, "Smoke test before any change")
        if any(after.import_errors[target.id].values()):
            self.note_imports(target, before)

    def note_imports(self, target: Diagnosis, before: State) -> None:
        """Which of the affected packages can be imported now."""
        imported = self._imported.get(target.id, {})
        if names := {name for name, did_import in imported.items() if did_import is None}:
            self._progress.step("Importing the packages that this may affect")
            with self._place.interpreter(target, self._progress) as interpreter:
                errors = importing.import_errors(names, interpreter, before.imported[target.id])
            imported |= {name: errors.get(name) == "" for name in names}

    def forget_imports(self) -> None:
        self._imported.clear()

    def why_unfixed(self, plan: Plan, before: State, after: State) -> str:
        left = self.left_of(plan, after)
        if left and not (plan.offer.works_around and all(finding.severity == "warning" for finding in left)):
            return f"It did not help: {left[0].summary}"
        # A finding that went away because its facts can no longer be read is not cured.
        was_unknown = self._needed_unknowns(before)
        lost = [
            f"{fact}: {why}" for fact, why in self._needed_unknowns(after).items() if fact not in was_unknown
        ]
        return f"After the fix, this could not be read. {lost[0]}" if lost else ""

    def left_of(self, plan: Plan, after: State) -> list[Finding]:
        return [finding for _, finding in self.findings(after.report) if finding.key == plan.finding.key]

    def is_proved(self, plan: Plan, target: Diagnosis, after: State) -> bool:
        """A fault that a check has shown is gone only when that check, or the fault's own question, succeeds."""
        check = plan.finding.check
        if check is None or self._passes(check, target.id, after):
            return True
        return check.question is not None and self._passes(Check.asking(check.question), target.id, after)

    def needs_comparing(self, plan: Plan, before: State, after: State) -> bool:
        """Whether something fails that the first scan had not foretold."""
        if self.new_errors(before.report, after.report):
            return True
        then, still = ({f.cause for _, f in self.errors(state.report)} for state in (before, after))
        # Other packages may fail a stage for the same cause as an old error.
        foretold = set() if _moved_by(plan) else (then & still) - {plan.finding.cause}
        failed = [stage for stage in self.smoke(after) if stage.status == "failed"]
        if self.broken_import([plan], after):
            return True
        return not all(stage.findings and {f.cause for f in stage.findings} <= foretold for stage in failed)

    def harm(self, plans: list[Plan], before: State, after: State) -> str:
        """What worked before these plans and does not now. Empty where there is nothing."""
        if before.real and after.real and (broken := self.new_errors(before.real, after.real)):
            return f"It would break a GPU in this machine: {broken[0][1].summary}"
        for check, status in after.checks:
            if status != "passed" and (check, "passed") in before.checks:
                return f"It would break {check}, which passed before."
        if why := self._broken_guard(after) or self.broken_import(plans, after):
            return why
        passed = {stage.stage for stage in before.smoke or () if stage.status == "passed"}
        for stage in self.smoke(after):
            if stage.stage in passed and stage.status == "failed":
                return f"The smoke stage `{stage.stage}` passed before, and then failed: {stage.detail}"
        return ""

    def _broken_guard(self, after: State) -> str:
        for target_id, guard in self._guards:
            target = after.report.target(target_id)
            if not (target and target.environment):
                continue
            for owner, wanted in guard.requirements:
                requirement = Requirement(wanted)
                package = target.environment.package(requirement.name)
                if not (package and requirement.specifier.contains(package.version, prereleases=True)):
                    return f"It would break {owner}, which requires {wanted}."
            if not self._passes(guard.check, target_id, after):
                return f"It would break {guard.check}."
        return ""

    def broken_import(self, plans: list[Plan], after: State) -> str:
        given_up = {name for plan in plans for change in plan.changes for name in change.gives_up}
        for target_id, imported in self._imported.items():
            target = after.report.target(target_id)
            if not (target and target.environment):
                continue
            names = {name for name, did_import in imported.items() if did_import is not False} - given_up
            errors = after.import_errors[target_id]
            if untried := names - errors.keys():
                self._progress.step("Importing the packages that this may have affected")
                with self._place.interpreter(target, self._progress) as interpreter:
                    errors |= dict.fromkeys(untried, "")
                    errors |= importing.import_errors(untried, interpreter, after.imported[target_id])
            for name in filter(errors.get, sorted(names)):
                package = target.environment.package(name)
                return f"It would break {package}, which could be imported before: {errors[name]}"
        return ""

    def other_gpu_broken(self, before: State, after: State) -> str | None:
        """The first error that a GPU of another generation would have, and had not."""
        for capability in generations():
            assumed = replace(self._assumed, gpu=f"sm_{capability}", driver=None)
            then, now = (diagnose(_snapshot(state.report), assumed) for state in (before, after))
            if not any(f.gpus for _, f in self.errors(then)) and (broken := self.new_errors(then, now)):
                return broken[0][1].summary
        return None

    def _passes(self, check: Check, target_id: str, state: State) -> bool:
        return self._status(check, target_id, state) == "passed"

    def _status(self, check: Check, target_id: str, state: State, adopts: bool = False) -> str:
        for known, status in state.checks:
            if known == check:
                return status
        target = state.report.target(target_id)
        if not (target and target.context and target.environment) or target.environment.unreadable:
            return "skipped"
        if not adopts and any((s.stage, s.status) == (check.stage, "passed") for s in state.smoke or ()):
            return "passed"
        self._progress.step(f"Running {check}")
        with self._place.interpreter(target, self._progress) as interpreter:
            result = interpreter.run(check)
            if adopts:
                adopt_shown(self._place.own_targets(state.report), findings_in(result, check, interpreter))
        state.imported[target_id].update(result.imported)
        state.checks.append((check, result.status))
        return result.status

    def _needed_unknowns(self, state: State) -> dict[str, str]:
        unknowns = (u for target in self._place.own_targets(state.report) for u in target.unknowns)
        return {unknown.fact: unknown.why for unknown in unknowns if unknown.needed}

    def _on_real_gpus(self, snapshot: Snapshot) -> Report | None:
        real = replace(self._assumed, gpu=None, driver=None)
        return None if real == self._assumed else diagnose(snapshot, real)


def proof(smoke: list[StageResult], cause: str) -> Proof:
    """The strongest kind of check that a fix for this cause has passed."""
    if any(stage.on_gpu for stage in smoke if stage.status == "passed"):
        return "gpu"
    for stage in (stage for stage in smoke if stage.stage == "compile"):
        # Triton and NVRTC compile in one stage, and each has faults of its own.
        others_failed = stage.findings and all(finding.cause != cause for finding in stage.findings)
        if stage.status == "passed" or (stage.passed_in_part and others_failed):
            return "compile"
    return "scan"


def _moved_by(plan: Plan) -> set[str]:
    resolutions = [change.resolution for change in plan.changes if change.resolution]
    return {name for each in resolutions for name in (*each.install, *each.remove)}


def _snapshot(report: Report) -> Snapshot:
    return Snapshot(
        list({t.context.machine.id: t.context.machine for t in report.targets if t.context}.values())
    )
