"""Lists the runs of fixes that `doctor undo` can undo, and the space that their backups take."""

from argparse import ArgumentParser, Namespace

from doctor.api.choosing import why_unread
from doctor.api.history import free, history
from doctor.cli import options as given
from doctor.cli.output import show_lines
from doctor.diagnose.diagnosis import Report
from doctor.model.codec import encode
from doctor.model.errors import ExitCode, UsageError
from doctor.model.results import LEFTOVERS
from doctor.model.text import byte_size
from doctor.report.as_json import named


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run_name", metavar="RUN", nargs="?", help="with --free: this run's backups only")
    parser.add_argument("--free", action="store_true", help="delete the backups, and give up their undo")


def run(options: Namespace) -> ExitCode:
    if options.run_name and not options.free:
        raise UsageError("A run is named only with --free.")
    report = given.scanned_report(options)
    if options.free:
        return _free(options, report)
    histories = history(report.targets, given.selection(options))
    unseen = list(filter(why_unread, report.targets))
    entries = [{**named(target), "runs": encode(runs)} for target, runs in histories]
    entries += [{**named(target), "error": target.unknowns[0].why} for target in unseen]
    lines = []
    for target, runs in histories:
        lines += [target.id.removeprefix("localhost:")] if runs else []
        for past in reversed(runs):
            state = "" if past.state == "applied" else ", interrupted"
            lines.append(f"  Run {past.run}, {past.started}, backups {byte_size(past.backup_bytes)}{state}")
            lines += [f"    - {fix.summary} [{fix.fix}]" for fix in past.fixes]
    if total := sum(past.backup_bytes for _, runs in histories for past in runs):
        lines.append(f"Backups take {byte_size(total)}. `doctor history --free` deletes them.")
    lines += [str(target.interruption) for target in report.targets if target.interruption]
    lines += [f"{target.name} could not be read: {target.unknowns[0].why}" for target in unseen]
    show_lines(options, {"targets": entries}, lines, "No runs to undo.")
    return ExitCode.NO_VERDICT if unseen else ExitCode.OK


def _free(options: Namespace, report: Report) -> ExitCode:
    freed, reached_all = free(report, given.selection(options), options.run_name)
    entries = [{**named(target), "freed": encode(runs)} for target, runs in freed]
    lines = [
        f"Freed {byte_size(past.backup_bytes)} in {target.name}."
        + ("" if past.run == LEFTOVERS else f" Run {past.run} can no longer be undone.")
        for target, runs in freed
        for past in runs
    ]
    if not reached_all:
        lines.append("Not every place could be read. `doctor history` says why.")
    show_lines(options, {"targets": entries}, lines, "No backups to free.")
    return ExitCode.OK if reached_all else ExitCode.NO_VERDICT
