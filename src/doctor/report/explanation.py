"""What `doctor explain` prints."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from doctor.diagnose.explanation import Explanation, Log
from doctor.knowledge.packages import gpu_packages
from doctor.logscan.facts import LABELS
from doctor.logscan.setting import NAMES
from doctor.model.findings import Finding
from doctor.model.text import command_line
from doctor.report.as_json import report_json
from doctor.report.as_text import Writer, report_text
from doctor.report.style import Style
from doctor.report.verdict import verdict


def explanation_json(explanation: Explanation) -> dict[str, Any]:
    document = report_json(explanation.report)
    if explanation.final and any(target.applied for target in explanation.final.targets):
        document["verdict"] = verdict(explanation.final)[1]
    for log, target in zip(explanation.logs, document["targets"], strict=False):
        error = log.reading.last_error
        target["facts"], target["setting"] = log.facts, _setting(log)
        if log.unexplained:
            target["unexplained"] = asdict(log.unexplained)
            del target["unexplained"]["record"]
        target["last_error"] = error and {"line_number": error.line_number, "line": error.line}
        for item, entry in zip(log.diagnosis.ruled_out, target["ruled_out"], strict=True):
            entry["line_number"] = item.line_number
        for finding, entry in zip(log.diagnosis.findings, target["findings"], strict=True):
            is_confirmed = any(explanation.confirmations(finding))
            if explanation.scanned and (is_confirmed or explanation.can_be_scanned_for(finding)):
                entry["confirmed"] = is_confirmed
        if log.cells:
            errors = target["last_error"], target.get("unexplained")
            cited = (entry for entry in (*target["findings"], *target["ruled_out"], *errors) if entry)
            for entry in (entry for entry in cited if entry.get("line_number")):
                entry["cell"], entry["line_number"] = log.cells.place(entry["line_number"])
    return document


def finding_text(finding: Finding, style: Style, after_title: str = "") -> str:
    writer = Writer(style)
    writer.finding(finding, where=after_title)
    return writer.text()


def explanation_text(explanation: Explanation, style: Style, told: Sequence[Finding] = ()) -> str:
    """What was `told` while a stream was open is only named again."""
    writer = Writer(style)
    for log in explanation.logs:
        writer.blank()
        _write(explanation, writer, log, told)
    return writer.text() + (f"\n{report_text(explanation.final, style)}" if explanation.final else "")


def _write(explanation: Explanation, writer: Writer, log: Log, told: Sequence[Finding]) -> None:
    diagnosis = log.diagnosis
    on = "in" if log.cells else "on"
    facts = ", ".join(f"{LABELS[name]} {value}".strip() for name, value in log.facts.items())
    facts = ", ".join(filter(None, [*_setting(log), facts]))
    writer.line(f"{diagnosis.name}: {facts}" if facts else diagnosis.name, role="bold")
    for finding in diagnosis.findings:
        writer.blank()
        if finding in told:
            writer.marked(finding.severity, f"{finding.severity}: {finding.cause}, as shown above")
        else:
            writer.finding(finding)
        if note := _standing(explanation, log, finding):
            writer.line(note, 2)
        elif not explanation.scanned and any(offer.safety != "manual" for offer in finding.fixes):
            _say_how_to_fix(writer, log)
    if not diagnosis.findings:
        writer.blank()
        writer.marked(diagnosis.status, "No cause was found in this log.")
    if failure := log.unexplained:
        raiser = f", raised in {failure.package}," if failure.package else ""
        what = f"The error{raiser}" if failure.is_error else "A sign of trouble"
        writer.line(f"{what} is {on} {log.citation(failure.line_number)}:", 2)
        writer.verbatim(failure.line, 4)
        writer.line(f"Next: {failure.next_step}", 2)
    elif log.reading.last_error and log.reading.went_on and not diagnosis.errors:
        where = log.citation(log.reading.last_error.line_number)
        writer.line(f"The program continued after the last error, {on} {where}:", 2)
        writer.verbatim(log.reading.last_error.line, 4)
    elif diagnosis.status == "warning" and not (log.reading.last_error or log.reading.plugins):
        writer.blank()
        writer.line("This is only a warning. The log does not show that the program failed.")
    for unknown in diagnosis.unknowns[: -1 if log.unexplained else None]:
        writer.marked("unknown", str(unknown), role=None)
    if diagnosis.ruled_out:
        writer.heading("Ruled out")
    for item in diagnosis.ruled_out:
        where = f"{log.citation(item.line_number)}: " if item.line_number else ""
        writer.line(f"- {where}{item.text}", 2, "dim")
        writer.line(f"Why: {item.why}", 4)


def _setting(log: Log) -> list[str]:
    return [title for name, title in NAMES.items() if name in log.reading.facts]


def _standing(explanation: Explanation, log: Log, finding: Finding) -> str | None:
    if confirmed := next(iter(explanation.confirmations(finding)), None):
        how = "a run in" if confirmed[1].line_number else "the scan of"
        return f"Confirmed by {how} {confirmed[0].name}: {confirmed[1].summary}"
    if not explanation.scanned:
        return None
    targets = explanation.scanned.targets
    if not explanation.can_be_scanned_for(finding):
        if explanation.final and any(target.applied is not None for target in explanation.final.targets):
            return None
        return (
            "A scan cannot show this. With --fix, doctor runs a check that shows it, and searches for a fix."
        )
    if any(target.status == "unknown" for target in targets):
        return "The scan could not check this: it could not read everything that it needs."
    if not any(target.context and target.context.has_gpu for target in targets):
        gpu = command_line([log.facts["gpu"]]) if "gpu" in log.facts else "NAME, with the GPU in the log"
        return f"The scan cannot check this without a GPU. Add --gpu {gpu}."
    if not any(target.environment and gpu_packages(target.environment) for target in targets):
        return "The scan found no GPU software. Name the program's own place with --python or --container."
    return "The scan does not show this. The log may be older than a fix, or from another machine."


def _say_how_to_fix(writer: Writer, log: Log) -> None:
    path = log.diagnosis.id.removeprefix("log:")
    path = re.sub(r"#cell-\d+$", "", path) if log.cells else path
    writer.line("To confirm and fix this, activate the program's environment on that machine, and run:", 2)
    writer.verbatim(command_line(["doctor", "explain", path, "--fix"]), 6)
    writer.line("If the program runs in a container, add --container NAME.", 2)
