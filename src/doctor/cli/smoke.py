"""Runs the smoke inference: imports, a Triton kernel, and a small transformer. It changes nothing."""

from argparse import Namespace

from doctor.api.smoke import smoke
from doctor.cli import options as given
from doctor.cli.output import show_report
from doctor.cli.progress import progress
from doctor.model.errors import ExitCode


def run(options: Namespace) -> ExitCode:
    scanned = given.scanned_report(options)
    report = smoke(scanned, given.selection(options), options.smoke_command, progress(options))
    show_report(report, options)
    return report.exit_code
