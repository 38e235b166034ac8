"""The flow that runs the person's command, names the cause of its failure, and offers the repair."""

import re
from collections import deque
from collections.abc import Iterable

from doctor.api.commands import needs_a_diagnosis
from doctor.api.remembering import remember_run
from doctor.api.running import after_failure, runner_in
from doctor.diagnose.command import CommandReport
from doctor.model.options import FixOptions
from doctor.model.runs import ProcessExit
from doctor.remote.runtime.secrets import learn_value, secrets_among
from doctor.report.command import command_verdict
from doctor.tui import selection
from doctor.tui.job import Job, run_job
from doctor.tui.pages import add_result, has_changed, place_name
from doctor.tui.screens.dialogs import Confirm, Prompt
from doctor.tui.shell import Shell
from doctor.tui.words import Page, mark

_LAST_LINES = 30


async def run_command(app: Shell) -> None:
    selection.refuse_snapshot(app.session.selection)
    target = selection.environment_if_any(app)
    where = f"It runs in {place_name(target)}" if target else "It runs on this machine"
    hint = f"{where}. You cannot type input for it. Esc stops it."
    typed = await app.push_screen_wait(Prompt("Run a command", hint, value=app.command))
    if not (words := selection.words_of(typed or "")):
        return
    for secret in secrets_among(words):
        learn_value(secret)
    app.command, last_lines = typed or "", deque[str](maxlen=_LAST_LINES)
    # A program that is named by its path on this machine brings its own environment.
    if "/" in words[0] and target and target.context and not target.context.machine.address.path:
        target = None
    place, assumed = selection.only(target, app.session.selection), app.session.report.assumed

    def work(job: Job, ending: ProcessExit | None, options: FixOptions | None) -> CommandReport:
        def show(text: str, _: bool) -> None:
            # A block may end inside a line. That line is the last one kept, and the next block continues it.
            *whole, rest = re.split(r"[\r\n]", (last_lines.pop() if last_lines else "")[-2000:] + text)
            last_lines.extend([*filter(None, whole), rest])
            for line in whole[-_LAST_LINES:]:
                job.output(line)

        runner = runner_in(words, place, assumed, show, job)
        if ending is None:
            job.step(f"Running {typed}")
            ending = runner()
        if needs_a_diagnosis(ending):
            return after_failure(words, ending, runner, place, assumed, options, job)
        if ending.worked:
            remember_run(words, ending, place if place.names_a_place or place.hosts else None)
        return CommandReport(words, ending)

    first = await run_job(app, "Running", lambda job: work(job, None, None), changes=False)
    if first is None:
        return
    await _show(app, first, last_lines)
    offers = [o for t in first.report.targets for f in t.errors for o in f.fixes[:1] if o.safety != "manual"]
    if not (first.cause and offers):
        return
    page = Page()
    page.item(mark("error"), first.cause)
    page.lines((offer.summary for offer in offers), indent=2)
    if busy := await selection.busy_warning(app, first.report, target):
        page.item(mark("warning"), busy, "bold")
    verb = "Fix anyway" if busy else "Fix"
    if await app.push_screen_wait(Confirm("Fix it, and run the command again?", page, verb)):
        options = FixOptions(smoke_command=app.smoke_command, include_busy=bool(busy))
        last_lines.clear()
        if last := await run_job(app, "Fixing", lambda job: work(job, first.ending, options), changes=True):
            await app.session.learn(smoke={})
            await _show(app, last, last_lines)
        app.beside(app.session.scan_again)


async def _show(app: Shell, result: CommandReport, last_lines: Iterable[str]) -> None:
    page = Page()
    status, sentence = command_verdict(result)
    page.item(mark(status), sentence)
    for target in result.report.targets:
        add_result(page, target)
    if lines := [line[:2000] for line in last_lines if line.strip()]:
        page.heading("The end of its output")
        page.lines(lines, "dim", 2)
    await app.session.learn(interim=result.report if result.report.targets else None)
    title = "It worked" if result.ending.worked else "Stopped" if result.ending.stopped_by else "It failed"
    app.activity.end(
        f"{title}. Press u to undo the fix." if has_changed(result.report.targets) else title, page
    )
