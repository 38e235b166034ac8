"""Owns consent, order, committing and rolling back.

A fix stays only if its own fault is gone or worked around, and all that worked before still works. It is then
committed by itself, so that neither a second fault nor an interrupt takes it back.

A fix may bring a new error with it, as a new torch does for an old extension, so fixes form chains. A chain that fails
is rolled back link by link, and at each link the next recipe is tried.

What worked before matters only where something fails afterwards. So a fix that is quick to make again is applied first.
It is taken back for those tests only if an import or a stage then fails in a way that the first scan had not foretold.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.model.errors import DoctorError, TransportError
from doctor.model.findings import Finding, Offer
from doctor.model.options import FixOptions
from doctor.model.results import Applied, Outcome
from doctor.progress import Progress
from doctor.repair.change import Change, NotApplicableError, UnsuitableError
from doctor.repair.place import Lasting, Place, Plan
from doctor.repair.scratch import shared_bytecode
from doctor.repair.verifying import Found, State, Verifier, proof

_LONGEST_CHAIN = 6
# A finding's key, and the summary of a fix for it.
_Attempt = tuple[tuple[str, str], str]


MakeLast = Callable[[Diagnosis, Plan], Lasting | None]


@shared_bytecode()
def repair(
    place: Place,
    report: Report,
    fix_options: FixOptions,
    progress: Progress,
    make_last: MakeLast = lambda *_: None,
    first: Iterable[Plan] | None = None,
) -> Report:
    """The report on this place and its host afterwards, with `applied` and, unless it is a dry run, `smoke`.

    Of the plans in `first`, the first that can be prepared is applied before any fix, in the same run.
    """
    own = report.with_ancestors(place.own_targets(report))
    return _Repair(place, own, fix_options, progress, make_last).run(first)


@dataclass
class _Cure:
    """A chain of fixes that held."""

    before: State
    entries: list[Applied]
    tried: set[_Attempt]
    # The error that it would give another GPU. It is kept only if this GPU then works.
    breaks: str | None


class _Repair:
    def __init__(
        self, place: Place, report: Report, fix_options: FixOptions, progress: Progress, make_last: MakeLast
    ) -> None:
        self._make_last = make_last
        self._place = place
        self._options = fix_options
        self._progress = progress
        self._verifier = Verifier(place, report, fix_options.smoke_command, progress)
        self._state = self._verifier.first
        self._uncommitted: list[_Cure] = []
        self._needs_consent = False
        # Why the last plan could not be applied.
        self._error: DoctorError | None = None
        self._applied: list[Applied] = []
        self._tried: set[_Attempt] = set()

    def run(self, first: Iterable[Plan] | None) -> Report:
        if blocked := [t for t in self._place.own_targets(self._state.report) if t.is_blocked]:
            for _, finding in self._selected():
                for offer in finding.fixes[:1]:
                    self._skip(finding, offer, str(blocked[0].interruption))
        elif self._options.dry_run:
            self._plan_only()
        else:
            self._fix_all(first)
        report = self._state.report
        remaining = {(f.cause, offer.id) for _, f in self._verifier.findings(report) for offer in f.fixes}
        own = self._place.own_targets(report)[0]
        own.applied = [a for a in self._applied if a.outcome != "skipped" or (a.cause, a.fix) in remaining]
        own.smoke = self._state.smoke
        return report

    def _fix_all(self, first: Iterable[Plan] | None) -> None:
        with self._place.transaction() as self._transaction:
            if first is not None and not any(map(self._install, first)):
                return
            while self._fix_one() or self._drop_half_fix() or self._smoke_shows_more():
                pass
            for entry in self._applied:
                # A stage that a later fix has mended proves the earlier fixes too.
                entry.proof = entry.proof and proof(self._state.smoke or [], entry.cause)
            if any(entry.run for entry in self._applied):
                self._commit()

    def _commit(self) -> None:
        self._progress.checkpoint()
        self._transaction.commit()
        self._uncommitted.clear()

    def _install(self, plan: Plan) -> bool:
        entry, target = self._note(plan, "failed"), self._place.own_targets(self._state.report)[0]

        def test_before() -> None:
            self._verifier.note_affected(target, plan)
            self._verifier.note_imports(target, self._state)

        if not self._apply(plan, entry, test_before):
            return False
        after = self._verifier.scan_again()
        broken = self._verifier.broken_import([plan], after)
        self._verifier.forget_imports()
        if broken and not self._options.yes:
            entry.detail = f"{broken.rstrip('.')}. {self._progress.refused_without('--yes')}"
            self._roll_back(entry)
            return False
        entry.outcome, entry.proof, self._state = "fixed", "scan", after
        if broken:
            entry.notes.append(broken.replace("would break", "has broken"))
        return True

    def _apply(self, plan: Plan, entry: Applied, before: Callable[[], object]) -> bool:
        try:
            self._transaction.prepare(plan)
            entry.notes = plan.notes
            before()
            self._progress.checkpoint()
            self._progress.step(f"Applying: {plan.offer.summary}")
            entry.run = self._transaction.apply(plan)
        except TransportError:
            raise
        except DoctorError as error:
            entry.detail, self._error = str(error), error
            return False
        for change in plan.changes:
            change.finish()
        return True

    def _roll_back(self, entry: Applied) -> None:
        self._progress.step(f"Rolling it back: {entry.detail}")
        self._transaction.rollback_last()
        self._progress.scanned(self._state.report)
        entry.outcome, entry.run, entry.proof = "rolled-back", None, None

    def _smoke_shows_more(self) -> bool:
        # While a fix waits for consent and nothing has changed, a smoke test would tell nothing new.
        if self._needs_consent and not any(entry.run for entry in self._applied):
            return False
        return self._verifier.smoke_shows_more(self._state)

    def _plan_only(self) -> None:
        planned: set[str | None] = set()
        for target, finding in self._selected():
            # Curing the root may cure this too, or change what it needs.
            if finding.caused_by not in planned and (plan := next(self._plans(target, finding), None)):
                self._note(plan, "planned").detail = " ".join(plan.disruptions)
                planned.add(finding.cause)

    def _fix_one(self) -> bool:
        for target, finding in self._selected():
            noted, before = len(self._applied), self._state
            if after := self._fix(target, finding, []):
                self._state = after
                self._verifier.forget_imports()
                entries = [entry for entry in self._applied[noted:] if entry.run]
                is_half = bool(self._gpu_errors())
                breaks = self._verifier.other_gpu_broken(before, after) if is_half else None
                self._uncommitted.append(_Cure(before, entries, set(self._tried), breaks))
                if not (is_half and any(cure.breaks for cure in self._uncommitted)):
                    self._commit()
                return True
        return False

    def _gpu_errors(self) -> list[Finding]:
        only, errors = set(self._options.only), self._verifier.errors(self._state.report)
        return [finding for _, finding in errors if finding.gpus and (not only or finding.cause in only)]

    def _drop_half_fix(self) -> bool:
        """While the GPU still cannot work, a cure that breaks another GPU is only a loss, and is rolled back."""
        if not (self._uncommitted and (left := self._gpu_errors())):
            return False
        first, *_ = dropped = self._uncommitted
        # The cures after it are tried again.
        self._state, self._tried, self._uncommitted = first.before, first.tried, []
        why = f"The {left[0].gpus[0]} still cannot work, and this would break another GPU: {first.breaks}"
        for cure in reversed(dropped):
            for entry in reversed(cure.entries):
                entry.detail = why if cure is first else "It came after a fix that was rolled back."
                self._roll_back(entry)
        return True

    def _fix(self, target: Diagnosis, finding: Finding, chain: list[Plan]) -> State | None:
        """Tries each recipe in turn. None when none held, and the place is then as it was."""
        with closing(self._plans(target, finding, follows=bool(chain))) as plans:
            for plan in plans:
                entry = self._note(plan, "failed")
                if not (scanned := self._apply_and_scan(target, plan, entry)):
                    continue
                if after := self._verify(target, [*chain, plan], entry, scanned):
                    return after
                self._roll_back(entry)
        if not chain:
            self._verifier.forget_imports()
        return None

    def _apply_and_scan(self, target: Diagnosis, plan: Plan, entry: Applied) -> State | None:
        """None when it could not be applied."""
        verifier, before = self._verifier, self._state

        is_put_off = before.smoke is None and self._place.can_redo(plan)

        def test_before() -> None:
            verifier.note_affected(target, plan)
            if not is_put_off:
                verifier.smoke(before, "Smoke test before any change")
                verifier.note_imports(target, before)

        if not self._apply(plan, entry, test_before):
            return None
        after = verifier.scan_again()
        if (
            is_put_off
            and not verifier.why_unfixed(plan, before, after)
            and verifier.needs_comparing(plan, before, after)
        ):
            self._progress.step("Undoing it for a moment, to see what worked before")
            self._transaction.rollback_last()
            entry.run = None
            return (
                after if self._apply(plan, entry, partial(verifier.catch_up, target, before, after)) else None
            )
        return after

    def _verify(self, target: Diagnosis, chain: list[Plan], entry: Applied, after: State) -> State | None:
        """The state at the end of the chain. None where it does not hold, with the reason in `entry`."""
        verifier, plan = self._verifier, chain[-1]
        entry.detail = verifier.why_unfixed(plan, self._state, after)
        if entry.detail:
            return None
        is_proved, new = (
            verifier.is_proved(plan, target, after),
            verifier.new_errors(self._state.report, after.report),
        )
        # What a check shows once this fault is gone is a second fault, which lay behind it.
        if brought := [(each, finding) for each, finding in new if not (is_proved and finding.check)]:
            entry.detail = f"It led to an error that could not be fixed: {brought[0][1].summary}"
            ended = self._fix(*brought[0], chain) if len(chain) < _LONGEST_CHAIN else None
        elif not is_proved:
            entry.detail, ended = f"It did not help: {plan.finding.check} still does not pass.", None
        else:
            entry.detail = verifier.harm(chain, self._state, after)
            ended = None if entry.detail else after
        if ended:
            entry.outcome, entry.detail = "worked-around" if verifier.left_of(plan, after) else "fixed", ""
            entry.proof = proof(ended.smoke or [], entry.cause)
        return ended

    def _plans(
        self, target: Diagnosis, finding: Finding, follows: bool = False
    ) -> Generator[Plan, None, None]:
        """The plans that may be applied, best first. Those that may not are noted as skipped."""
        only = self._options.only
        for offer in finding.fixes:
            attempt = (finding.key, offer.summary)
            if not follows and (
                attempt in self._tried or (only and not {offer.id, finding.cause} & set(only))
            ):
                continue
            self._tried.add(attempt)
            self._progress.checkpoint()
            if offer.safety == "manual":
                self._skip(finding, offer, "doctor cannot do this for you.").notes = offer.instructions
                continue
            self._progress.step(f"Planning: {offer.summary}")
            try:
                for plan in filter(self._is_allowed, self._planned(target, finding, offer)):
                    yield self._lasting(target, plan)
            except TransportError:
                raise
            except DoctorError as error:
                entry = self._skip(finding, offer, str(error))
                entry.outcome = "skipped" if isinstance(error, NotApplicableError) else "failed"
                entry.notes = error.notes

    def _planned(self, target: Diagnosis, finding: Finding, offer: Offer) -> Iterator[Plan]:
        """The offer's plan; or, for a search, the plan of each fix that it finds."""
        plan = self._place.plan(target, finding, offer, self._progress)
        change = next((change for change in plan.changes if change.search), None)
        if change and self._options.dry_run:
            change.lines += change.preview()
        if not (change and change.search) or self._options.dry_run:
            yield plan
        elif self._is_allowed(plan):
            with closing(change.search(offer)) as offers:
                for found in offers:
                    noted = len(self._applied)
                    yield self._place.plan(
                        target, replace(finding, check=change.check), found, self._progress
                    )
                    # Another version is no answer to a missing consent, a full disk or another doctor.
                    outcome = self._applied[noted].outcome
                    if outcome == "skipped" or (
                        outcome == "failed" and not isinstance(self._error, UnsuitableError)
                    ):
                        return

    def _lasting(self, target: Diagnosis, plan: Plan) -> Plan:
        """Without consent to edit the project's files, the fix is applied alone."""
        if not (lasting := self._make_last(target, plan)):
            return plan
        changes = [replace(change, reverts=[]) for change in plan.changes]
        whole = replace(plan, changes=[*changes, lasting.change])
        if not lasting.change.disruptive or not self._objection(whole):
            return whole
        notes = ["The project's files would bring the fault back. This change makes the fix last:"]
        change = Change([], notes=[*notes, *(f"  {line}" for line in lasting.change.lines)])
        return replace(plan, changes=[*changes, change], make_it_last=lasting.command)

    def _objection(self, plan: Plan) -> str | None:
        if plan.safety != "disruptive" or self._options.yes:
            return None
        return self._progress.objection(plan.proposed())

    def _is_allowed(self, plan: Plan) -> bool:
        if objection := self._objection(plan):
            self._needs_consent = True
            self._note(plan, "skipped").detail = " ".join([*plan.disruptions, objection])
        return not objection

    def _selected(self) -> Found:
        return (self._verifier.findings if self._options.only else self._verifier.errors)(self._state.report)

    def _skip(self, finding: Finding, offer: Offer, why: str) -> Applied:
        entry = self._note(Plan(finding, offer, []), "skipped")
        entry.detail = why
        return entry

    def _note(self, plan: Plan, outcome: Outcome) -> Applied:
        self._applied.append(plan.as_applied(outcome))
        return self._applied[-1]
