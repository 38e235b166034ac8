"""`doctor install FOLDER`: from a checkout to an environment in which it starts."""

import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from doctor.api.fixing import require_consent
from doctor.api.scanning import scan_report
from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.diagnose.merging import merge
from doctor.model.errors import DoctorError, TransportError, UsageError
from doctor.model.findings import Finding, Offer, Unknown
from doctor.model.options import FixOptions, Selection
from doctor.model.results import Applied, Start
from doctor.model.snapshot.environment import Environment
from doctor.model.steps import InstallProject
from doctor.model.text import command_line
from doctor.places.project.checkout import CheckoutPlace
from doctor.progress import Progress
from doctor.projects.checkouts.checkout import Checkout
from doctor.projects.checkouts.code import Entry
from doctor.projects.checkouts.dated import DatedSet, Present
from doctor.projects.checkouts.interpreters import make_environment
from doctor.projects.checkouts.lock import write_lock
from doctor.projects.checkouts.planning import change_for, plan_lines
from doctor.projects.checkouts.replay import Replay
from doctor.projects.pythons import pythons_for, with_most_wheels
from doctor.projects.resolving import Pin, Resolver, resolver_for
from doctor.remote.system import interpreters
from doctor.repair.change import Change, StepContext
from doctor.repair.place import Plan
from doctor.repair.runner import repair
from doctor.repair.wheels.fetch import UnresolvableError
from doctor.repair.wheels.installing import AlreadyInstalledError
from doctor.stack.context import Assumptions, CheckContext
from doctor.stack.fix_values import hardware_of
from doctor.stack.torch_choice import choices

_ID = "install-project"
_MOST_DOUBTS = 8
_NOTHING_TO_DO = "All of it is installed already."


def install_checkout(
    given: Sequence[str], selection: Selection, assumed: Assumptions, options: FixOptions, progress: Progress
) -> Report:
    if selection.hosts or selection.names_inner_places or selection.snapshots or selection.pythons[1:]:
        raise UsageError(
            "A project is installed into one environment of this machine. Name it with --python."
        )
    if platform.system() != "Linux":
        raise UsageError("`doctor install` needs Linux. Install with uv or pip, and then run `doctor --fix`.")
    checkout = Checkout(given, selection.as_of, platform.machine())
    try:
        return _Installation(checkout, selection, assumed, options, progress).run()
    except UnresolvableError as error:
        raise UsageError(f"{checkout.declared.file} cannot be resolved. {error}") from None


@dataclass
class _Installation:
    checkout: Checkout
    selection: Selection
    assumed: Assumptions
    options: FixOptions
    progress: Progress

    def __post_init__(self) -> None:
        checkout = self.checkout
        self._prefix = checkout.folder / ".venv"
        self._title = f"{checkout.folder.name} as of {checkout.day:%Y-%m-%d}"
        step = InstallProject(checkout.given, checkout.day.isoformat(), [], replaces_stack=self.options.yes)
        self._offer = Offer(_ID, "safe", f"Install {self._title}.", [step])
        self._lines = [f"The date is {checkout.day:%Y-%m-%d}, from {checkout.why_that_day}."]

    def run(self) -> Report:
        named = next(iter(self.selection.pythons), None) or interpreters.active()
        # A dry run does not start a program that lies in the project.
        python = named or (None if self.options.dry_run else interpreters.python_in(str(self._prefix)))
        if python:
            return self._into(python, None)
        report = scan_report(self.selection._replace(pythons=[], host_only=True), self.assumed)
        context = report.targets[0].context
        assert context
        dated = self._for_a_new_environment(context)
        if self.options.dry_run:
            return self._described(report, dated)
        if os.path.lexists(self._prefix):
            raise DoctorError(
                f"{self._prefix} holds no working Python. Move it away, or name another with --python."
            )
        self._show([*self._lines, *dated.given_way()])
        make_environment(dated.resolver.step_context, dated.resolver.python, self._prefix)
        return self._into(str(self._prefix), dated)

    def _for_a_new_environment(self, context: CheckContext) -> DatedSet:
        checkout, asked = self.checkout, self.selection.python_version
        blank = Environment("", "", "", machine=context.machine.platform.machine)
        hardware, named = hardware_of(context, blank), checkout.declared.python
        pythons = [asked] if asked else pythons_for(checkout.declared, checkout.day)
        with_torch = [each for each in pythons if choices(replace(blank, python_version=each), hardware)]
        pythons = [pythons[0]] if named and pythons[0] in with_torch else with_torch or pythons
        resolver = resolver_for(context, replace(blank, python_version=pythons[0]), self.progress)
        self.progress.step(f"Resolving {self._title}")
        if (day := checkout.day_on(resolver)) is None:
            self._lines = ["The index gives no upload times, so the newest releases are taken."]
        sets: dict[str, DatedSet] = {}

        def as_written(each: Resolver) -> dict[str, Pin]:
            sets[each.python] = DatedSet(checkout.wished, day, each, hardware, Present())
            return sets[each.python].as_written()

        dated = sets[with_most_wheels(resolver, pythons, as_written)[0].python]
        dated.suit_the_gpu()
        python, said = dated.resolver.python, named or checkout.declared.hinted_python
        if asked:
            why = "as --python-version says"
        elif said and said.version not in with_torch:
            why = f"since no torch for this GPU exists for the {said.version} of {said.where}"
        elif said and said.version == python:
            why = f"as {said.where} says"
        else:
            why = "for which its packages have wheels"
        self._lines.append(f"Python is {python}, {why}.")
        return dated

    def _described(self, report: Report, dated: DatedSet) -> Report:
        pins, sources = dated.pins.values(), self.checkout.wished.sources
        changes = [*self._lines, *dated.given_way()]
        if os.path.lexists(self._prefix):
            changes.append(
                f"{self._prefix} was not read. To see only what would move in it, name it with --python."
            )
        else:
            changes.append(f"Make {self._prefix}")
        changes += plan_lines(dated.resolver.step_context, dated)
        entry = Applied(_ID, _ID, "planned", self._offer.summary, changes=changes)
        entry.download_bytes = sum(pin.size or 0 for pin in pins) or None
        if sources or not all(pin.url for pin in pins):
            entry.notes.append("A package that is built may require more.")
        report.targets[0].applied = [entry]
        report.targets[0].unknowns += self._unread()
        return report

    def _into(self, python: str, dated: DatedSet | None) -> Report:
        report = scan_report(self.selection._replace(pythons=[python]), self.assumed)
        target = report.targets[-1]
        environment, asked = target.environment, self.selection.python_version
        if not (environment and target.context) or environment.unreadable:
            raise TransportError((environment and environment.unreadable) or f"{python} cannot be read.")
        if target.is_blocked:
            raise DoctorError(str(target.interruption))
        if asked and not f"{environment.python_version}.".startswith(f"{asked}."):
            raise UsageError(f"{environment.name} has Python {environment.python_version}, and not {asked}.")
        place = CheckoutPlace(target, self.checkout, self.selection.seconds)
        plan = self._plan(place, target, dated)
        if self.options.dry_run:
            entry = Applied(_ID, _ID, "planned", self._offer.summary, detail=_NOTHING_TO_DO)
            target.applied = [plan.proposed() if plan else entry]
            return report
        if plan:
            require_consent(plan, self.options, self.progress)
        report = repair(place, report, self.options, self.progress, first=[plan] if plan else None)
        own = place.own_targets(report)[0]
        if not own.smoke:
            raise DoctorError(f"Nothing was installed. {(own.applied or [])[0].detail}")
        self._conclude(own, place.replays[id(own.smoke[0])][1])
        return report

    def _plan(self, place: CheckoutPlace, target: Diagnosis, dated: DatedSet | None) -> Plan | None:
        assert target.context and target.environment
        finding = Finding("error", self._offer.summary, cause=_ID)
        try:
            if dated:
                at = StepContext(place.transport, target.context, target.environment, finding, self.progress)
                plan = Plan(finding, self._offer, [change_for(at, dated, self.checkout)])
            else:
                self.progress.step(f"Resolving {self._title}")
                plan = place.plan(target, finding, self._offer, self.progress)
                remarks = [line for line in plan.changes[0].lines if not line.startswith("Install ")]
                self._show([*self._lines, *remarks])
        except AlreadyInstalledError:
            return None
        plan.changes.insert(0, Change(self._lines))
        return plan

    def _show(self, lines: list[str]) -> None:
        if not self.options.dry_run:
            for line in lines:
                self.progress.output(line)

    def _conclude(self, target: Diagnosis, replay: Replay) -> None:
        """A fault that only another start has is a warning. It ends with how to start, and the lock."""
        assert target.environment and target.smoke is not None
        stage, entries = target.smoke[0], self.checkout.code.entries
        if stage.status == "passed":
            keys = {finding.key for finding in stage.findings}
            target.adopt(
                each.mitigated("another of its programs starts without it") for each in stage.findings
            )
            target.findings.sort(key=lambda each: each.key in keys)
        else:
            target.adopt([each for each in stage.findings if not merge(each, [target], "a check")])
        if stage.status == "skipped":
            target.unknowns.append(
                Unknown("Whether the project starts", f"{stage.detail[0].upper()}{stage.detail[1:]}.")
            )
        target.unknowns += [replace(each, needed=False) for each in self._unread()]
        starting = [each for each in entries if each.words and not (each.unread or replay.failure_of(each))]
        doubts = list({use.top: f"{use} ({use.where})" for use in replay.doubts}.values())[:_MOST_DOUBTS]
        runs = [entry.run for entry in target.applied or () if entry.run]
        lock = write_lock(target.environment, runs[-1]) if runs else None
        target.start = Start([self._command(target.environment, each) for each in starting], lock, doubts)
        if not runs:
            skipped = Applied(_ID, _ID, "skipped", self._offer.summary, detail=_NOTHING_TO_DO)
            target.applied = [*(target.applied or ()), skipped]

    def _command(self, environment: Environment, entry: Entry) -> str:
        folder = self.checkout.code.folder
        programs = Path(os.path.abspath(environment.python)).parent
        shown = (
            Path(os.path.relpath(programs, folder)) if self.checkout.folder in programs.parents else programs
        )
        own = next((each for each in environment.packages if each.origin == folder.as_uri()), None)
        module = ".".join(entry.file.relative_to(folder).with_suffix("").parts)
        words = [str(shown / "python"), *(["-m", module] if entry.is_command else entry.words)]
        if entry.is_command and (programs / entry.words[0]).is_file():
            words = [str(shown / entry.words[0])]
        # In its folder, the source would hide the copy that has the compiled library.
        if own and not own.editable and entry.is_library:
            return command_line([str(programs / "python"), *entry.words])
        path = f"PYTHONPATH={entry.path.relative_to(folder)} " if entry.path and not own else ""
        change = "" if folder == Path.cwd() else f"{command_line(['cd', str(folder)])} && "
        return change + path + command_line(words)

    def _unread(self) -> list[Unknown]:
        return [
            Unknown(f"What {each.where} installs", each.why, needed=not each.is_minor)
            for each in self.checkout.declared.unread
        ]
