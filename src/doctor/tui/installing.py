"""The flow that installs a project or packages, and builds what has no wheel."""

from doctor.api.install_request import install_named, is_project
from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.model.errors import DoctorError
from doctor.model.options import FixOptions
from doctor.model.text import command_line
from doctor.progress import Progress
from doctor.tui import selection
from doctor.tui.job import run_job
from doctor.tui.pages import add_result, has_changed
from doctor.tui.screens.dialogs import Prompt
from doctor.tui.screens.preview import Preview
from doctor.tui.shell import Shell
from doctor.tui.verdict import ProjectHint, project_file_here
from doctor.tui.words import Page

_HINT = (
    "Type a project's folder, `-r FILE`, packages such as vllm, or a git address. "
    "A package that has no wheel is built. You see the plan before anything changes."
)


async def install(app: Shell) -> None:
    session = app.session
    selection.refuse_snapshot(session.selection)
    proposed = app.to_install or next(iter(session.selection.named("project")), "")
    proposed = proposed or ("." if project_file_here() and not session.selection.hosts else "")
    if not (typed := await app.push_screen_wait(Prompt("Install", _HINT, takes_paths=True, value=proposed))):
        return
    words, app.to_install = selection.words_of(typed), typed.strip()
    specs, files = ([], [word for word in words if word != "-r"]) if words[:1] == ["-r"] else (words, [])
    if flag := next((word for word in (*specs, *files) if word.startswith("-")), None):
        raise DoctorError(f"{flag} cannot be used here. Type folders, packages, or `-r FILE`.")
    # A project goes where the command line would put it, and never into an environment that is only selected.
    where = session.as_started._replace(
        inner={k: v for k, v in session.as_started.inner.items() if k != "project"}
    )
    if not (files or any(map(is_project, specs))) and (target := selection.environment_if_any(app)):
        where = selection.only(target, where)
    where, assumed = where._replace(gpus=session.known.assumed.gpus), session.known.assumed
    options = FixOptions(smoke_command=app.smoke_command)

    def work(progress: Progress, dry_run: bool) -> Report:
        return install_named(specs, files, where, assumed, options._replace(dry_run=dry_run), progress)

    preview = Preview("What will change", lambda progress, _: _changed(work(progress, True)), verb="Install")
    if not (agreed := await app.push_screen_wait(preview)):
        return
    app.screen_stack[0].query_one(ProjectHint).display = False
    if report := await run_job(app, "Installing", lambda job: work(job, False), changes=True, agreed=agreed):
        await _show(app, report)
    app.beside(session.scan_again)


def _changed(report: Report) -> list[Diagnosis]:
    return [target for target in report.targets if target.applied is not None]


async def _show(app: Shell, report: Report) -> None:
    session, page, targets = app.session, Page(), _changed(report)
    for target in targets:
        add_result(page, target)
        if target.start and target.start.commands:
            first = target.start.commands[0]
            app.command = command_line(["sh", "-c", first]) if " && " in first else first
        scanned = [each.id_of(env) for each in session.known.machines.values() for env in each.environments]
        if target.environment and not (target.id in scanned or session.selection.hosts):
            pythons = [*session.selection.pythons, target.environment.python]
            session.selections[0] = session.selection._replace(pythons=pythons, inner={})
    smoke = session.known.with_smoke({t.id: t.smoke for t in targets if t.smoke}, alone=True)
    await session.learn(smoke=smoke, interim=report)
    app.to_install = ""
    title = "Installed, but an error remains" if any(t.status == "error" for t in targets) else "Installed"
    app.activity.end(
        f"{title}. Press u to undo it." if has_changed(targets) else "Nothing had to change.", page
    )
