"""Logs and what they show, as a report."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from doctor.advice.printing import with_commands
from doctor.advice.shell import Shell
from doctor.causes import all_causes
from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.diagnose.engine import record
from doctor.diagnose.merging import confirmations
from doctor.logs.outside import outside_findings
from doctor.logs.reader import known_facts, read_chunks
from doctor.logs.reading import Reading
from doctor.logs.streams import follow
from doctor.logs.unexplained import Unexplained, unexplained
from doctor.logscan.facts import LABELS
from doctor.logscan.source import Cells, Source
from doctor.model.errors import ExitCode
from doctor.model.findings import Finding, ShownByRun, Unknown
from doctor.model.project_files import kind_of
from doctor.model.snapshot.machine import Machine
from doctor.model.structs import Struct
from doctor.model.text import command_line
from doctor.stack.context import Assumptions, CheckContext

# How the log reader refers to a line. A quoted traceback has `, line 3`, which stays.
_CITATION = r"(?:^|(?<=consequence of )|(?<=continued, and ))([Ll])ine (\d+)(?=[:.]| is )"


class Log(Struct):
    diagnosis: Diagnosis
    facts: dict[str, str]
    reading: Reading
    unexplained: Unexplained | None = None
    # Only a notebook has them.
    cells: Cells | None = None

    def citation(self, line_number: int) -> str:
        """A notebook is cited by its cells, where a log is cited by its lines."""
        return f"cell {self.cells.place(line_number)[0]}" if self.cells else f"line {line_number}"


def read_log(
    source: Source,
    assumed: Assumptions,
    scanned: Report | None,
    look_closer: Callable[[Reading, Diagnosis], Reading] = lambda reading, _: reading,
    tell: Callable[[Finding], None] | None = None,
) -> Log:
    """A scan of one environment supplies the facts that the log leaves out, and `look_closer` whose files it shows.

    `tell` gets each finding of a stream as soon as it shows.
    """
    nowhere = Machine("", "")
    environments = [target for target in scanned.targets if target.environment] if scanned else []
    place = environments[0] if len(environments) == 1 else None
    context = place.context if place else CheckContext(nowhere, nowhere, assumed)
    environment = place.environment if place else None
    known = known_facts(context, environment)
    reading = follow(source, known, tell) if tell and source.is_stream else read_chunks(source, known)
    reading = look_closer(reading, place) if place and reading.traceback else reading
    diagnosis = Diagnosis(f"log:{source.path}", "log", source.name)
    cut_short = [Unknown("The end of the log", source.cut_short)] if source.cut_short else []
    outside, broken = outside_findings(reading, assumed.records_for(environment))
    findings = [*(_with_scans_fixes(finding, scanned) for finding in reading.findings), *outside]
    record(diagnosis, [*findings, *reading.ruled_out, *cut_short, *broken], assumed)
    diagnosis.unknowns += [plugin.unknown for plugin in reading.plugins if not plugin.reading.findings]
    failure = unexplained(replace(reading, findings=findings))
    if not findings and kind_of(Path(source.path).name, source.beginning):
        command = command_line(["doctor", "--project", source.path if source.path != "-" else "PATH"])
        why = f"{source.name} lists what to install, and is not a log. To judge it: {command}"
        diagnosis.unknowns.append(Unknown("Whether it suits the GPU", why))
        failure, reading.facts = None, {}
    elif failure:
        what = "an error" if failure.is_error else "a sign of trouble"
        why = f"Line {failure.line_number} is {what} that no known cause explains. {failure.next_step}"
        diagnosis.unknowns.append(Unknown("The cause of the failure", why, needed=not diagnosis.findings))
    facts = {name: reading.facts[name] for name in LABELS if name in reading.facts}
    if source.cells:
        _cite_cells(diagnosis, source.cells)
    return Log(diagnosis, facts, reading, failure, source.cells)


def _cite_cells(own: Diagnosis, cells: Cells) -> None:
    def cell(line: re.Match[str]) -> str:
        return f"{'Cell' if line[1] == 'L' else 'cell'} {cells.place(int(line[2]))[0]}"

    cited = partial(re.sub, _CITATION, cell)
    own.findings = [replace(each, evidence=list(map(cited, each.evidence))) for each in own.findings]
    own.ruled_out = [replace(each, why=cited(each.why)) for each in own.ruled_out]
    own.unknowns = [replace(each, why=cited(each.why)) for each in own.unknowns]


def still_set_up_for(log: Log, target: Diagnosis) -> Iterator[Finding]:
    """The log's findings that no scan can see, where the environment still has the setting that leads to them."""
    for finding in log.reading.findings:
        is_set_up = all_causes()[finding.cause].is_set_up_for
        if is_set_up and target.environment and is_set_up(target.environment):
            yield replace(finding, run=ShownByRun(target.environment.name))


def _with_scans_fixes(finding: Finding, scanned: Report | None) -> Finding:
    """A scan has read what a log only hints at, so where it shows the same cause, its fixes are the advice."""
    for target, found in _same_cause(finding, scanned):
        fixes = found.fixes
        if target.context and target.environment:
            shell = Shell.of(target.environment.is_windows)
            fixes = [with_commands(offer, shell, target.context, target.environment) for offer in fixes]
        if fixes:
            return replace(finding, fixes=fixes)
    return finding


def _same_cause(finding: Finding, scanned: Report | None) -> list[tuple[Diagnosis, Finding]]:
    return confirmations(finding, (target for target in scanned.targets if target.context)) if scanned else []


class Explanation(Struct):
    logs: list[Log]
    assumed: Assumptions
    # The places that were named, before any fix and afterwards.
    scanned: Report | None = None
    final: Report | None = None

    @property
    def report(self) -> Report:
        places = self.final.targets if self.final else []
        return Report([*(log.diagnosis for log in self.logs), *places], self.assumed)

    @property
    def findings(self) -> list[Finding]:
        return [finding for log in self.logs for finding in log.diagnosis.findings]

    @property
    def exit_code(self) -> ExitCode:
        if self.findings:
            return ExitCode.ERROR
        is_open = any(log.diagnosis.status == "unknown" for log in self.logs)
        return ExitCode.NO_VERDICT if is_open else ExitCode.OK

    def can_be_scanned_for(self, finding: Finding) -> bool:
        return bool(finding.origin) or not all_causes()[finding.cause].needs_a_run

    def confirmations(self, finding: Finding) -> list[tuple[Diagnosis, Finding]]:
        return _same_cause(finding, self.scanned)
