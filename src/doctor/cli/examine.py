"""`doctor` with no command: the app, the report, or `--fix`."""

import os
import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from doctor.model.errors import ExitCode


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="print the whole tree, with its healthy branches")


def run(options: Namespace) -> ExitCode:
    if not (options.form or options.fix or options.all) and _has_a_terminal():
        return _open_app(options)

    from doctor.cli import options as given

    report = given.scanned_report(options)
    from doctor.cli.output import show_report
    from doctor.cli.progress import progress

    if options.fix:
        from doctor.api.fixing import fix

        report = fix(report, given.selection(options), given.fix_options(options), progress(options))
    show_report(report, options)
    return report.exit_code


def _open_app(options: Namespace) -> ExitCode:
    from doctor.tui.app import DoctorApp

    def wanted() -> Any:
        """The app asks for this once it has been drawn."""
        from doctor.cli import options as given

        return given.selection(options), given.assumptions(options)

    result = DoctorApp(wanted, options.smoke_command).run()
    if isinstance(result, Exception):
        raise result
    return ExitCode.NO_VERDICT if result is None else result


def _has_a_terminal() -> bool:
    # The app reads standard input, and draws on standard error.
    streams = (sys.stdin, sys.stdout, sys.stderr)
    # A notebook's `!` gives a terminal at which nobody can type. ipykernel sets these two for its commands.
    is_a_cell = (os.environ.get("TERM"), os.environ.get("GIT_PAGER")) == ("xterm-color", "cat")
    is_shown = not (is_a_cell or "JPY_PARENT_PID" in os.environ or os.environ.get("TERM") == "dumb")
    return is_shown and all(stream and stream.isatty() for stream in streams)
