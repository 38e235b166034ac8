"""`doctor run` after a failure: the cause from the output and a scan together, the repair, and the next run."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from doctor.api import history
from doctor.api.choosing import environment_in, place_of
from doctor.api.commands import OnOutput, Runner, needs_a_diagnosis, read_output, relayed
from doctor.api.comparing import note_last_worked
from doctor.api.dating import suspected_skew
from doctor.api.fixing import fix, fix_targets
from doctor.api.interpreter import python_of
from doctor.api.remembering import note_failure
from doctor.api.scanning import scan_report
from doctor.diagnose.command import CommandReport
from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.diagnose.engine import record
from doctor.diagnose.merging import merge
from doctor.logs.outside import outside_findings
from doctor.logs.reader import known_facts
from doctor.logs.reading import Reading
from doctor.model.errors import UsageError
from doctor.model.findings import Finding, ShownByRun, Unknown
from doctor.model.options import FixOptions, Selection
from doctor.model.results import Applied
from doctor.model.runs import ProcessExit
from doctor.progress import Progress
from doctor.repair.scratch import shared_bytecode
from doctor.smoke.failures import questioned
from doctor.smoke.plugins import plugin_findings
from doctor.stack.context import Assumptions
from doctor.tracebacks.missing_names import importing
from doctor.transport.local import LocalTransport

_MOST_REPAIRS = 6
_NO_CHECK = (
    "doctor tries other versions only on a check that is safe to repeat, and found none that fails in this way. "
    "Name one with --smoke-command."
)
_OF_THE_GPU = re.compile(
    r"(?i)cuda|cudnn|cublas|nccl|nvidia|nvml|nvrtc|triton|ptx|gpu|device|driver|kernel|\bsm_?\d|\.so\b|\bdll\b|symbol"
)


def runner_in(
    words: Sequence[str],
    selection: Selection,
    assumed: Assumptions,
    on_output: OnOutput,
    progress: Progress,
) -> Runner:
    """For a host or a container that is named, and for the app, which has the terminal to itself."""
    if not (selection.hosts or selection.names_a_place):
        return lambda: relayed(LocalTransport(), None, words, on_output, progress.checkpoint)

    def run() -> ProcessExit:
        target = environment_in(scan_report(selection, assumed), selection)
        place = place_of(target, selection) if target else None
        if not (target and target.environment and place):
            raise UsageError("There is no environment there to run it in. Name one with --python PATH.")
        python, hide = target.environment.python, place.redactor()
        with place.reach() as transport:
            return relayed(transport, python, words, on_output, progress.checkpoint, hide)

    return run


@shared_bytecode()
def after_failure(
    words: Sequence[str],
    ending: ProcessExit,
    runner: Runner,
    selection: Selection,
    assumed: Assumptions,
    options: FixOptions | None,
    progress: Progress,
) -> CommandReport:
    """Without `options`, nothing is repaired."""
    output = ending.transcript.end.decode(errors="replace")
    if not (selection.hosts or selection.names_a_place) and (python := python_of(words, output)):
        selection = selection._replace(pythons=[python])
    return _Chain(CommandReport(list(words), ending), runner, selection, assumed, progress).follow(options)


@dataclass
class _Chain:
    result: CommandReport
    runner: Runner
    selection: Selection
    assumed: Assumptions
    progress: Progress

    def __post_init__(self) -> None:
        self._applied: list[Applied] = []
        self._target: Diagnosis | None = None
        # The id of what was repaired. Where the command's environment is not known, `fix` has chosen it.
        self._repaired = ""
        # The errors that the output shows; or, where it shows none, those of the scan that may lie behind it.
        self._suspects: list[Finding] = []
        # A skew that nothing has proved. It is searched for like an error, and reported as an unknown.
        self._unproved: Finding | None = None
        self._began = time.monotonic() - self.result.ending.seconds

    def follow(self, options: FixOptions | None) -> CommandReport:
        result = self.result
        self._diagnose(options)
        while options and self._suspects and result.runs <= _MOST_REPAIRS:
            causes, error_before = {finding.cause for finding in self._suspects}, result.last_error
            keys, made = {finding.key for finding in self._suspects}, self._repair(options)
            left = {finding.key for target in result.report.targets for finding in target.errors}
            result.repaired_plugins = [
                key[1] for key in keys - left if made and key[1] in result.failed_plugins
            ]
            # A run that must fail again, or that has done its work, would only repeat its side effects.
            is_done = result.ending.worked and (
                result.ending.stopped_by or not result.ending.transcript.is_ready
            )
            if not made or keys <= left or is_done:
                break
            if self._unproved and self._unproved.key not in left:
                result.cause, self._unproved = self._unproved.summary, None
            if why := result.ending.why_only_once:
                result.cause = (
                    f"It was not run again, because it {why}. The fix is in place: run the command again."
                )
                break
            self.progress.step("Running the command again")
            self._began, result.failed_plugins, result.repaired_plugins = time.monotonic(), [], []
            result.ending, result.runs = self.runner(), result.runs + 1
            if not needs_a_diagnosis(result.ending):
                result.cause = result.last_error = ""
                if result.ending.worked:
                    for entry in made:
                        entry.detail = "The command works with it."
                break
            self._diagnose(options)
            if result.ending.worked and any(f.check for f in self._suspects):
                continue
            if {finding.key for finding in self._suspects} <= keys and result.last_error == error_before:
                if not result.ending.worked and any(entry.cause in causes for entry in made):
                    self._undo(made, causes, options)
                break
        self._demote_the_unproved()
        if self._target and not (result.ending.worked or result.ending.stopped_by):
            note_failure(self._target, result.words)
            note_last_worked(
                Report([t for t in result.report.targets if t.id == self._target.id]), result.words
            )
        holder = next((t for t in result.report.targets[::-1] if t.applied is not None), self._place)
        if holder and (self._applied or holder.applied is not None):
            holder.applied = self._applied
        return result

    def _demote_the_unproved(self) -> None:
        if not (found := self._unproved):
            return
        why = f"That is suspected, and not proved. {found.summary}"
        why += "".join(f" {line}." for line in found.evidence[2:])
        for target in self.result.report.targets:
            if any(each.key == found.key for each in target.findings):
                target.findings = [each for each in target.findings if each.key != found.key]
                target.unknowns.append(Unknown("Whether a version skew is the cause", why, found.subject))
        notes = self.result.notes = [f"A version skew is suspected, and not proved: {found.summary}"]
        if not any(entry.cause == found.cause for entry in self._applied):
            notes.append("`doctor run --fix` tries other versions." if found.check else _NO_CHECK)

    @property
    def _place(self) -> Diagnosis | None:
        return self._target or self.result.report.target(self._repaired)

    def _diagnose(self, options: FixOptions | None) -> None:
        """The errors that the output shows join the scan's findings."""
        result = self.result
        self.progress.step(f"The command {result.how_it_ended}. Scanning")
        report = result.report = scan_report(self.selection, self.assumed)
        target = self._target = environment_in(report, self.selection)
        facts = known_facts(target.context, target.environment) if target else {}
        reading = read_output(result.ending.transcript, facts)
        result.notes, self._unproved = [], None
        result.failed_plugins = [plugin.name for plugin in reading.plugins]
        if result.ending.worked:
            reading = replace(reading, findings=[], last_error=None, traceback=[], lack=None)
        if target:
            found = self._findings(reading, target, options)
        else:
            found = [replace(f, run=ShownByRun("")) for f in reading.findings]
        shown = [f for f in found if f.severity == "error" and f.cause not in self.assumed.ignored]
        for finding in reversed(shown):
            if not merge(finding, report.targets, "the command"):
                (target or report.targets[0]).adopt([finding])
        result.last_error = reading.last_error.line if reading.last_error else ""
        errors = [finding for each in report.targets for finding in each.errors]
        of_plugins = [f for f in errors if f.subject in result.failed_plugins and f.line]
        apart = {finding.key for finding in of_plugins}
        errors, shown = [f for f in errors if f.key not in apart], [f for f in shown if f.key not in apart]
        causes = [finding.cause for finding in shown]
        own = [f for cause in causes for f in errors if f.cause == cause]
        own = own or [finding for finding in errors if may_be_due_to(reading, finding)]
        self._suspects = [*own, *of_plugins]
        result.suspected_causes = {finding.cause for finding in self._suspects}
        result.cause = (shown or own)[0].summary if own and not self._unproved else ""
        # Someone else's record only gives advice, so it is no suspect that a fix could go after.
        outside, broken = outside_findings(
            reading, self.assumed.records_for(target.environment if target else None)
        )
        if outside or broken:
            record(target or report.targets[0], [*outside, *broken], self.assumed)
        counting = (f for f in outside if f.severity == "error" and f.cause not in self.assumed.ignored)
        result.cause = result.cause or next((finding.summary for finding in counting), "")

    def _findings(self, reading: Reading, target: Diagnosis, options: FixOptions | None) -> list[Finding]:
        place = place_of(target, self.selection)
        assert place
        with place.interpreter(target, self.progress) as interpreter:
            failure = questioned(reading, interpreter, time.monotonic() - self._began)
            is_open = not (failure.notes or any(f.severity == "error" for f in failure.reading.findings))
            if is_open and not any(may_be_due_to(reading, finding) for finding in target.errors):
                failure = suspected_skew(reading, interpreter) or failure
            check = failure.check_that_shows_it(options.smoke_command if options else None)
            of_plugins = list(plugin_findings(reading.plugins, interpreter, options is not None))
        explained = {finding.subject for finding in of_plugins}
        target.unknowns += [plugin.unknown for plugin in reading.plugins if plugin.name not in explained]
        self.result.notes = failure.notes
        if failure.blame and options and not check:
            self.result.notes = [_NO_CHECK]
        own = ["--smoke-command", check.command] if check and check.command else []
        found = [f for f in failure.findings(check) if f.subject not in explained] + of_plugins
        self._unproved = found[0] if failure.is_suspected and found else None
        arguments = (*own, "--", *self.result.words)
        return [replace(each, run=each.run and replace(each.run, arguments=arguments)) for each in found]

    def _repair(self, options: FixOptions) -> list[Applied]:
        """The fixes that were applied and held."""
        result = self.result
        if self._target:
            result.report = fix_targets(result.report, [self._target], self.selection, options, self.progress)
        else:
            result.report = fix(result.report, self.selection, options, self.progress)
        entries = [entry for target in result.report.targets for entry in target.applied or ()]
        self._applied += entries
        self._repaired = next((t.id for t in result.report.targets if t.applied), self._repaired)
        return [entry for entry in entries if entry.run]

    def _undo(self, made: list[Applied], causes: set[str], options: FixOptions) -> None:
        """Takes back the fixes for these causes, which were not the command's. Those for others are made again."""
        if (place := self._place) is None:
            return
        self.progress.step("It fails as before. Undoing the fix")
        undone = history.undo_in(place, self.selection, made[-1].run)
        if undone.error:
            raise undone.error
        for entry in made:
            entry.outcome, entry.run, entry.proof = "rolled-back", None, None
            entry.detail = "The command failed as before."
        self._diagnose(None)
        if others := [entry.cause for entry in made if entry.cause not in causes]:
            self._repair(options._replace(only=others))


def may_be_due_to(reading: Reading, finding: Finding) -> bool:
    """Whether an error of the scan may explain a failure that names no cause. Anything else is the person's own."""
    if reading.last_error is None or reading.last_error.unrelated:
        return False
    raised = reading.traceback[0] if reading.traceback else None
    if raised is None or raised.kind == "crash" or not raised.frames:
        return True
    last = raised.frames[-1]
    if last.is_own and raised.kind not in ("AssertionError", "RuntimeError", "Exception", "OSError"):
        return False
    folders = {(frame.in_site or "").partition("/")[0].replace("_", "-").lower() for frame in raised.frames}
    is_its_import = bool(importing(raised)) and finding.subject in folders
    said = f"{raised.kind} {raised.message} {last.source} {last.in_site or ''}"
    return is_its_import or _OF_THE_GPU.search(said) is not None
