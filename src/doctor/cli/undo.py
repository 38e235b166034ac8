"""Undoes the last run of fixes, or a named one. It needs no network."""

from argparse import ArgumentParser, Namespace

from doctor.api.history import Undone, undo
from doctor.cli import options as given
from doctor.cli.output import show_lines
from doctor.model.errors import ExitCode
from doctor.report.as_json import undone_json


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run_name", metavar="RUN", nargs="?", help="a run that `doctor history` lists")
    parser.add_argument("--include-busy", action="store_true", help="also on SSH hosts whose GPUs are in use")


def run(options: Namespace) -> ExitCode:
    report = given.scanned_report(options)
    results = undo(report, given.selection(options), options.run_name, options.include_busy)
    entries = [undone_json(each.target, each.run, each.error) for each in results]
    lines = [line for result in results for line in _lines(result, report.is_fleet)]
    show_lines(options, {"targets": entries}, lines, "Nothing to undo.")
    return ExitCode.ERROR if any(result.error for result in results) else ExitCode.OK


def _lines(result: Undone, is_fleet: bool) -> list[str]:
    name = result.target.id if is_fleet else result.target.name
    if result.error:
        return [f"Could not restore {name}: {result.error}", *result.error.notes]
    if result.run is None:
        return [f"Nothing to undo in {name}."]
    return [f"Undid run {result.run.run} in {name}:", *(f"  - {fix.summary}" for fix in result.run.fixes)]
