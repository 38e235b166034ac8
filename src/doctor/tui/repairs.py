"""The flows that run something in a place: fix, smoke and undo."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from doctor.api import history
from doctor.api.choosing import places_of
from doctor.api.fixing import fix_targets
from doctor.api.smoke import smoke_targets
from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.model.errors import DoctorError
from doctor.model.options import FixOptions
from doctor.model.results import PastRun, StageResult
from doctor.model.text import byte_size
from doctor.progress import Progress
from doctor.report.fleet_summary import Group
from doctor.tui import selection
from doctor.tui.background import in_background
from doctor.tui.job import Job, run_job
from doctor.tui.pages import add_result, add_stage, has_changed, place_name
from doctor.tui.screens.dialogs import Confirm, Reading
from doctor.tui.screens.history import History, run_page
from doctor.tui.screens.preview import Preview
from doctor.tui.shell import Shell
from doctor.tui.words import Page, mark


async def fix_selected(app: Shell, number: int | None = None) -> None:
    """`number` picks one of the finding's fixes; without it they are tried in order."""
    target, finding = selection.finding_to_fix(app.session.report, app.selected)
    if number and number > len(finding.fixes):
        raise DoctorError(f"There is no fix {number} for {finding.cause}.")
    offers = [finding.fixes[number - 1]] if number else finding.fixes
    if all(offer.safety == "manual" for offer in offers):
        await app.push_screen_wait(Reading.of_manual_fix(finding, offers))
        return
    target, finding = selection.in_a_place(app.session.report, target, finding)
    await fix(app, [target], [offers[0].id if number else finding.cause])


async def fix_group(app: Shell, group: Group) -> None:
    finding = group.members[0][1]
    if finding is None:
        raise DoctorError(f"There is no fix for hosts that are {group.label!r}.")
    if all(offer.safety == "manual" for offer in finding.fixes):
        await app.push_screen_wait(Reading.of_manual_fix(finding, finding.fixes))
    else:
        await fix(app, [target for target, _ in group.members], [finding.cause])


async def fix_all(app: Shell) -> None:
    await fix(app, selection.places_with_errors(app.session.report), [])


async def fix(app: Shell, targets: list[Diagnosis], only: Sequence[str]) -> None:
    report, options = app.session.report, FixOptions(only=only, smoke_command=app.smoke_command)
    _refuse_what_cannot_run(app, targets)

    def repair_each(options: FixOptions, progress: Progress) -> list[Diagnosis]:
        result = fix_targets(report, targets, app.session.selection, options, progress)
        return [target for target in result.targets if target.applied is not None]

    def plan(progress: Progress, include_busy: bool) -> list[Diagnosis]:
        return repair_each(options._replace(yes=True, dry_run=True, include_busy=include_busy), progress)

    preview = Preview("What will change", plan)
    if not (agreed := await app.push_screen_wait(preview)):
        return
    work = partial(repair_each, options._replace(include_busy=preview.includes_busy))
    if (repaired := await run_job(app, "Fixing", work, changes=True, agreed=agreed)) is not None:
        smoke = {target.id: target.smoke for target in repaired if target.smoke}
        fixed = {entry.cause for target in repaired for entry in target.applied or () if entry.proof}
        # A log whose cause has been fixed would keep the verdict red.
        logs = {key: log for key, log in app.session.known.logs.items() if log.findings[0].cause not in fixed}
        await app.session.learn(smoke=app.session.known.with_smoke(smoke, alone=True), logs=logs)
        app.activity.end(*_fix_result(repaired))
    app.beside(app.session.scan_again)


async def smoke(app: Shell) -> None:
    report = app.session.report
    target = selection.environment(report, app.selected)
    _refuse_what_cannot_run(app, [target])

    def work(job: Job) -> dict[str, list[StageResult]]:
        chosen = selection.on_all_nodes(report, target)
        parents = {each.parent for each in chosen}
        near = report.with_ancestors(each for each in report.targets if each.parent in parents)
        # Copies, since the report on the screen must not change from this thread.
        copies = {each.id: replace(each, smoke=None, unknowns=[*each.unknowns]) for each in near.targets}
        fresh, chosen = Report(list(copies.values()), report.assumed), [copies[each.id] for each in chosen]
        tested = smoke_targets(fresh, chosen, app.session.selection, app.smoke_command, job)
        if chosen[0].smoke is None and len(chosen) > 1:
            raise DoctorError(chosen[0].unknowns[-1].why)
        return {each.id: each.smoke for each in tested.targets if each.smoke is not None}

    if results := await run_job(app, "Smoke test", work, changes=False):
        await app.session.learn(smoke=app.session.known.with_smoke(results))
        page = Page()
        for stage in results.get(target.id) or next(iter(results.values())):
            add_stage(page, stage)
        app.activity.end(f"Smoke test of {target.name}", page)


async def undo_last(app: Shell) -> None:
    runs = await _runs(app, selection.places_near(app.session.report, app.selected))
    runs = runs or await _runs(app, app.session.report.targets)
    if not runs:
        raise DoctorError("There is nothing to undo.")
    await _undo(app, *runs[0])


async def show_history(app: Shell) -> None:
    if chosen := await app.push_screen_wait(History(await _runs(app, app.session.report.targets))):
        target, run, wants_undo = chosen
        await (_undo if wants_undo else _delete_backups)(app, target, run)


async def _delete_backups(app: Shell, target: Diagnosis, run: PastRun) -> None:
    if not run.backup_bytes and run.state == "applied":
        raise DoctorError(f"Run {run.run} only added files, so it has no backups.")
    question = f"This frees {byte_size(run.backup_bytes)} in {target.name}. The run can then never be undone."
    if await app.push_screen_wait(Confirm(f"Delete the backups of run {run.run}?", question, "Delete")):
        place = app.session.report.with_ancestors([target])
        await in_background(lambda: history.free(place, app.session.selection, run.run))
        app.notify(f"The backups of run {run.run} were deleted.", markup=False)
        app.beside(app.session.scan_again)


async def _runs(app: Shell, targets: list[Diagnosis]) -> list[tuple[Diagnosis, PastRun]]:
    """Newest first."""
    with_runs = filter(history.has_runs, targets)
    found = await in_background(lambda: history.history(with_runs, app.session.selection))
    runs = [(target, run) for target, runs in found for run in runs]
    return sorted(runs, key=lambda entry: entry[1].started)[::-1]


async def _undo(app: Shell, target: Diagnosis, run: PastRun) -> None:
    question = run_page(target, run)
    if busy := await selection.busy_warning(app, app.session.report, target):
        question.item(mark("warning"), busy, "bold")
    verb = "Undo anyway" if busy else "Undo"
    if not await app.push_screen_wait(Confirm(f"Undo run {run.run}?", question, verb)):
        return

    def work(job: Job) -> list[PastRun | None]:
        job.step(f"Undoing run {run.run}")
        undone = history.undo_in(target, app.session.selection, run.run)
        if undone.error:
            raise undone.error
        return [undone.run]

    if undone := await run_job(app, "Undoing", work, changes=True):
        app.activity.end(
            f"Undid run {run.run}" if undone[0] else "It was already undone", run_page(target, run)
        )
    await app.session.learn(smoke={}, interim=None)
    app.beside(app.session.scan_again)


def _refuse_what_cannot_run(app: Shell, targets: list[Diagnosis]) -> None:
    if not places_of(targets, app.session.selection):
        raise DoctorError(f"Nothing can be run in {targets[0].name}.")


def _fix_result(repaired: list[Diagnosis]) -> tuple[str, Page]:
    page = Page()
    for target in repaired:
        if len(repaired) > 1:
            page.heading(place_name(target))
        add_result(page, target)
    title = "Partly fixed" if any(target.status == "error" for target in repaired) else "Fixed"
    title = f"{title}. Press u to undo it." if has_changed(repaired) else "Not fixed. Nothing has changed."
    return title, page
