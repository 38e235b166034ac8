"""Reads logs, confirms their causes with a scan or a run, and fixes those."""

from collections.abc import Callable

from doctor.api.request import Request, with_last_worked
from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.diagnose.explanation import Explanation, Log, read_log, still_set_up_for
from doctor.diagnose.merging import adopt_shown
from doctor.logs.reading import Reading
from doctor.logscan.source import Source
from doctor.model.errors import ExitCode
from doctor.model.findings import Finding, Unknown
from doctor.model.options import FixOptions, Selection
from doctor.progress import Progress
from doctor.stack.context import Assumptions

__all__ = ["Source", "explain", "explain_for", "fix_confirmed", "is_still_there"]

_UNSEEN = "Whether the log's fault is still there"


def explain(
    sources: list[Source],
    assumed: Assumptions,
    scanned: Report | None,
    selection: Selection | None = None,
    tell: Callable[[Finding], None] | None = None,
    began: float | None = None,
) -> Explanation:
    """With the `selection` that was scanned, a traceback's files are looked up in its environment.

    The program `began` so many seconds ago, where that is known.
    """

    def look_closer(reading: Reading, target: Diagnosis) -> Reading:
        if selection is None or selection.snapshots:
            return reading
        return _looked_up(reading, target, selection, None, None, began)[0]

    def read(source: Source) -> list[Log]:
        log = read_log(source, assumed, scanned, look_closer, tell)
        earlier = [each for cell in source.earlier for each in read(cell)]
        return [log, *earlier]

    logs = [log for source in sources for log in read(source)]
    explanation = Explanation(logs, assumed, scanned, scanned)
    _withhold_ticks(explanation, scanned)
    return explanation


def explain_for(request: Request, source: Source) -> Explanation:
    """A scan confirms it, where the request names an environment."""
    scanned = with_last_worked(request.scan()) if request.selection.pythons else None
    return explain([source], request.assumed, scanned, request.selection)


def is_still_there(explanation: Explanation, selection: Selection) -> bool:
    """Whether the scan, or a check in a new process, shows a log's first finding too."""
    return any(any(explanation.confirmations(finding)) for finding in explanation.findings[:1]) or any(
        _looked_up(log.reading, target, selection, Progress())[1]
        for log in explanation.logs
        for target in _environments(explanation.scanned)
    )


def fix_confirmed(
    explanation: Explanation, selection: Selection, options: FixOptions, progress: Progress
) -> ExitCode:
    """Sets `explanation.final`."""
    from doctor.api.fixing import fix

    scanned = explanation.scanned
    live = [] if selection.snapshots else _environments(scanned)
    # With several environments, nothing says which one wrote the log.
    logs = explanation.logs if len(live) == 1 else []
    for target in live:
        target.unknowns = [unknown for unknown in target.unknowns if unknown.fact != _UNSEEN]
        for log in logs:
            _, shown = _looked_up(log.reading, target, selection, progress, options.smoke_command)
            adopt_shown([target], shown)
            adopt_shown([target], still_set_up_for(log, target))
    confirmed = [finding.cause for finding in explanation.findings if any(explanation.confirmations(finding))]
    # The smoke test may show what an import alone does not.
    unseen = [finding.cause for finding in _unseen(explanation)]
    if not ((confirmed or unseen) and scanned):
        return explanation.exit_code
    only = options.only or [*confirmed, *unseen]
    final = explanation.final = fix(scanned, selection, options._replace(only=only), progress)
    confirmed += [entry.cause for target in final.targets for entry in target.applied or ()]
    errors = [finding for finding in explanation.findings if finding.severity == "error"]
    if any(finding.cause not in confirmed for finding in errors):
        _withhold_ticks(explanation, final)
        return ExitCode.ERROR
    return ExitCode.ERROR if options.dry_run else final.exit_code


def _environments(report: Report | None) -> list[Diagnosis]:
    found = [target for target in report.targets if target.kind == "environment"] if report else []
    return [target for target in found if target.environment and not target.environment.unreadable]


def _unseen(explanation: Explanation) -> list[Finding]:
    unscannable = (finding for finding in explanation.findings if not explanation.can_be_scanned_for(finding))
    return [finding for finding in unscannable if not any(explanation.confirmations(finding))]


def _withhold_ticks(explanation: Explanation, report: Report | None) -> None:
    why = "A scan cannot see it. `doctor run --fix -- YOUR_COMMAND` does."
    if _unseen(explanation):
        for target in _environments(report):
            target.unknowns.append(Unknown(_UNSEEN, why))


def _looked_up(
    reading: Reading,
    target: Diagnosis,
    selection: Selection,
    progress: Progress | None,
    command: str | None = None,
    began: float | None = None,
) -> tuple[Reading, list[Finding]]:
    """The reading with packages and versions; and, with `progress`, its findings if a check shows them too."""
    from doctor.api.choosing import place_of
    from doctor.smoke.failures import questioned
    from doctor.smoke.plugins import plugin_findings

    place = place_of(target, selection)
    if not ((reading.traceback or reading.plugins) and place and target.environment):
        return reading, []
    with place.interpreter(target, progress or Progress()) as interpreter:
        failure = questioned(reading, interpreter, began)
        if failure.is_suspected:
            # The log's own finding on it stands.
            failure.reading = reading
        check = failure.check_that_shows_it(command) if progress else None
        of_plugins = list(plugin_findings(reading.plugins, interpreter, True)) if progress else []
    shown = failure.findings(check)[:1] if check and reading.traceback else []
    return failure.reading, [*shown, *of_plugins]
