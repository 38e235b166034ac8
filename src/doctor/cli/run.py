"""Runs a command. If it fails, names the cause from its output and a scan; with --fix, repairs and runs it again."""

import os
import sys
from argparse import Namespace

from doctor.api.commands import Runner, in_foreground, needs_a_diagnosis, to_own_streams
from doctor.model.errors import ExitCode, UsageError
from doctor.model.runs import ProcessExit
from doctor.remote.system import interpreters


def run(options: Namespace) -> int:
    """Imports nothing that a command which works does not need."""
    if not options.words:
        raise UsageError("Name a command: `doctor run -- python train.py`.")
    if options.dry_run and not options.fix:
        return _judge(options)
    if options.snapshots:
        raise UsageError("A snapshot is only a record. Run `doctor run` on the machine that it was taken on.")
    _refuse_bad_flags(options)
    runner = _runner(options)
    ending = runner()
    is_troubled = needs_a_diagnosis(ending)
    if options.form in ("json", "markdown") or is_troubled:
        ending = _report(options, runner, ending, is_troubled)
    if ending.worked and not (is_troubled and needs_a_diagnosis(ending)):
        _remember(options, ending)
    if ending.stopped_by and not ending.worked:
        return 128 + ending.stopped_by
    return ExitCode.OK if ending.worked else ExitCode.ERROR


def _judge(options: Namespace) -> ExitCode:
    """The command's model and flags, without running it."""
    from doctor.api.interpreter import python_of
    from doctor.api.models import judge_command
    from doctor.cli import options as given
    from doctor.cli.output import show_report
    from doctor.cli.progress import progress

    chosen = given.selection(options)
    is_named = chosen.names_a_place or chosen.hosts or chosen.snapshots
    if not is_named and (python := python_of(options.words, "")):
        options.pythons = [python]
    assumed = given.assumptions(options)
    snapshot = given.scanned(options)
    report = judge_command(options.words, snapshot, given.selection(options), assumed, progress(options))
    show_report(report, options)
    return report.exit_code


def _remember(options: Namespace, ending: ProcessExit) -> None:
    from doctor.api.remembering import remember_run

    if not _is_elsewhere(options):
        return remember_run(options.words, ending, None)
    from doctor.cli.options import selection

    return remember_run(options.words, ending, selection(options))


def _is_elsewhere(options: Namespace) -> bool:
    return any([options.hosts_files, *options.named_places.values()])


def _refuse_bad_flags(options: Namespace) -> None:
    """Now, and not after a job of hours."""
    if options.gpu or options.driver or options.ignore or options.config or options.model:
        from doctor.cli.options import assumptions

        assumptions(options)


def _runner(options: Namespace) -> Runner:
    to_errors = options.form in ("json", "markdown")
    if not _is_elsewhere(options):
        for path in options.pythons[:1]:
            # As when the environment is activated.
            python = (interpreters.python_in(path) if os.path.isdir(path) else None) or path
            os.environ["PATH"] = interpreters.activated_path(os.path.abspath(python), os.environ)
        return in_foreground(options.words, to_errors)
    from doctor.api.running import runner_in
    from doctor.api.scanning import log_in
    from doctor.cli import options as given
    from doctor.progress import Progress

    log_in(chosen := given.selection(options))
    return runner_in(options.words, chosen, given.assumptions(options), to_own_streams(to_errors), Progress())


def _report(options: Namespace, runner: Runner, ending: ProcessExit, is_troubled: bool) -> ProcessExit:
    from doctor.api.running import after_failure
    from doctor.cli import options as given
    from doctor.cli.output import complete, show_json
    from doctor.cli.progress import progress
    from doctor.diagnose.command import CommandReport
    from doctor.report.command import command_json, command_text, command_verdict
    from doctor.report.style import Style

    result = CommandReport(options.words, ending)
    if is_troubled:
        fixing = given.fix_options(options) if options.fix else None
        chosen, assumed = given.selection(options), given.assumptions(options)
        result = after_failure(options.words, ending, runner, chosen, assumed, fixing, progress(options))
    if options.form == "json":
        show_json(command_json(result))
    elif options.form == "markdown":
        from doctor.report.as_markdown import report_markdown
        from doctor.report.as_text import report_text

        complete(result.report, options)
        verdict = command_verdict(result)
        text = report_text(result.report, Style(), verdict)
        sys.stdout.write(report_markdown(result.report, text, verdict[1]))
    else:
        # Standard output is the command's alone.
        sys.stderr.write("\n" + command_text(result, Style.of(sys.stderr)))
    return result.ending
