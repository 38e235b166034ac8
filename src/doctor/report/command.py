"""What `doctor run` prints."""

from dataclasses import replace
from typing import Any

from doctor.diagnose.command import CommandReport
from doctor.model.findings import Status
from doctor.model.text import command_line, counted, listed
from doctor.report.as_json import report_json
from doctor.report.as_text import report_text
from doctor.report.style import Style
from doctor.report.verdict import since_it_worked


def command_verdict(result: CommandReport) -> tuple[Status, str]:
    if result.ending.worked and result.failed_plugins:
        return "warning", " ".join(["The command worked, but not in full.", *_of_plugins(result)])
    if result.ending.worked:
        return "ok", "The command works now." if result.runs > 1 else "The command worked."
    if result.ending.stopped_by:
        return "unknown", "The command was stopped."
    last = f" Its last error: {result.last_error}" if result.last_error else ""
    why = result.cause or f"No cause was found in the environment.{last}"
    more = [*result.notes, *_of_plugins(result), *since_it_worked(result.report)]
    return "error", " ".join([f"The command {result.how_it_ended}.", why, *more])


def _of_plugins(result: CommandReport) -> list[str]:
    left = [name for name in result.failed_plugins if name not in result.repaired_plugins]
    sentences = [f"{counted(len(left), 'plug-in')} did not load: {listed(left)}."] if left else []
    if result.repaired_plugins:
        repaired = listed(result.repaired_plugins)
        sentences.append(f"The fix for {repaired} is in place: start the command again.")
    return sentences


def command_text(result: CommandReport, style: Style) -> str:
    """Only what bears on this run. Other errors of the scan are named, with the command that shows them."""
    targets, others = [], []
    for target in result.report.targets:
        own = [f for f in target.findings if f.line or {f.cause, f.caused_by} & result.suspected_causes]
        others += [(target, finding) for finding in target.errors if finding not in own]
        targets.append(replace(target, findings=own))
    status, sentence = command_verdict(result)
    if others:
        causes = listed(dict.fromkeys(finding.cause for _, finding in others))
        command = command_line(["doctor", *others[-1][0].arguments()])
        sentence += (
            f" The scan also found {causes}, which the output does not show. For details, run: {command}"
        )
    return report_text(replace(result.report, targets=targets), style, (status, sentence), with_tree=False)


def command_json(result: CommandReport) -> dict[str, Any]:
    ending = result.ending
    command = {"words": result.words, "status": ending.status, "worked": ending.worked, "runs": result.runs}
    return report_json(result.report) | {"verdict": command_verdict(result)[1], "command": command}
