"""Results go to standard output."""

import json
import sys
from argparse import Namespace
from typing import Any

from doctor.api.request import with_last_worked
from doctor.cli.options import selection
from doctor.diagnose.diagnosis import Report
from doctor.model.text import printable, redacted
from doctor.report.style import Style


def show_report(report: Report, options: Namespace) -> None:
    complete(report, options)
    if report.is_fleet:
        _show_fleet(report, options.form)
    elif options.form == "json":
        from doctor.report.as_json import report_json

        show_json(report_json(report))
    elif options.form == "markdown":
        from doctor.report.as_markdown import report_markdown

        sys.stdout.write(report_markdown(report))
    else:
        from doctor.report.as_text import report_text

        sys.stdout.write(report_text(report, Style.of(sys.stdout), unfolded=getattr(options, "all", False)))


def complete(report: Report, options: Namespace) -> None:
    """Adds what is not a scan's to read."""
    if not options.snapshots:
        with_last_worked(report)
    if options.form == "markdown":
        from doctor.api.details import add_details

        add_details(report, selection(options))


def _show_fleet(report: Report, form: str | None) -> None:
    from doctor.report.fleet import fleet_json, fleet_markdown, fleet_text

    if form == "json":
        show_json(fleet_json(report))
    elif form == "markdown":
        sys.stdout.write(fleet_markdown(report))
    else:
        sys.stdout.write(fleet_text(report, Style.of(sys.stdout)))


def show_lines(options: Namespace, document: dict[str, Any], lines: list[str], without_any: str = "") -> None:
    """A result that has no Markdown of its own."""
    if options.form == "json":
        show_json(document)
    else:
        print("\n".join(map(printable, lines)) or without_any)


def show_json(document: dict[str, Any]) -> None:
    print(json.dumps(redacted({"schema": 1, **document}), indent=2))
