"""The flows that change no place: other views, other assumptions, projects and logs."""

import os
from dataclasses import replace
from functools import partial
from typing import Literal

from doctor.api.comparing import compare_with, since_it_worked
from doctor.api.details import add_details
from doctor.api.explain import Source, explain
from doctor.api.models import workload_of
from doctor.causes import cause_named
from doctor.knowledge.gpus import cpu_beside
from doctor.model.errors import DoctorError
from doctor.model.snapshot import files
from doctor.model.snapshot.machine import Snapshot
from doctor.model.text import printable
from doctor.tui import selection
from doctor.tui.background import in_background
from doctor.tui.keys import KEYS
from doctor.tui.screens.dialogs import Prompt, Reading
from doctor.tui.screens.export import Export
from doctor.tui.screens.gpus import Gpus
from doctor.tui.screens.matrix import MatrixView
from doctor.tui.screens.what_if import cause_picker, driver_picker, gpu_picker
from doctor.tui.shell import Shell


async def what_if(app: Shell, part: Literal["gpu", "driver"]) -> None:
    chosen = await app.push_screen_wait(gpu_picker() if part == "gpu" else driver_picker())
    if chosen is not None:
        assumed, value = app.session.known.assumed, chosen or None
        assumed = replace(assumed, gpu=value) if part == "gpu" else replace(assumed, driver=value)
        await app.session.learn(assumed=assumed, interim=None)
        app.panes.go_to()
        # A project gets other wheels beside another CPU.
        first = app.session.selection
        places = (target.environment for target in app.session.report.targets if target.environment)
        cpus = {environment.machine for environment in places if environment.project}
        if cpus and set(map(cpu_beside, assumed.gpus)) - cpus and not first.snapshots:
            app.session.selections[0] = first._replace(gpus=assumed.gpus)
            await app.session.scan_again()


what_if_gpu, what_if_driver = partial(what_if, part="gpu"), partial(what_if, part="driver")


async def open_project(app: Shell) -> None:
    session, before = app.session, app.session.selection
    if before.hosts or before.snapshots:
        raise DoctorError("A project is read on this machine. Start doctor without --ssh or --from.")
    hint = "Type its folder, or one of its files. Nothing is installed. An empty line closes the project."
    if (typed := await app.push_screen_wait(Prompt("Check a project", hint, takes_paths=True))) is None:
        return
    project = before._replace(pythons=(), programs=(), inner={"project": [_path(typed)]})
    session.selections[0] = project._replace(gpus=session.known.assumed.gpus) if typed else session.as_started
    try:
        await session.scan_again()
    except DoctorError:
        session.selections[0] = before
        raise
    app.panes.go_to()


async def save_snapshot(app: Shell) -> None:
    hint = "Type the name of a new file. `doctor --from FILE` reads it on any machine."
    if typed := await app.push_screen_wait(Prompt("Save a snapshot", hint, True, "doctor-snapshot.json")):
        if os.path.lexists(path := os.path.abspath(_path(typed))):
            raise DoctorError(f"{path} already exists. Choose another name.")
        await in_background(lambda: files.save(Snapshot(list(app.session.known.machines.values())), path))
        app.notify(printable(f"Saved to {path}"), markup=False)


async def gpus(app: Shell) -> None:
    await app.push_screen(Gpus(app.session))


async def show_keys(app: Shell) -> None:
    await app.push_screen(Reading.of_keys((key.key, key.meaning) for key in KEYS))


async def model(app: Shell) -> None:
    hint = "Type its id on the hub, its folder, or your vLLM or SGLang command. An empty line clears it."
    typed = await app.push_screen_wait(Prompt("Will this model run here?", hint, takes_paths=True))
    if typed is None:
        return
    words = [] if os.path.exists(_path(typed)) else selection.words_of(typed.replace("\\\n", " "))
    read = partial(workload_of, None, words) if len(words) > 1 else partial(workload_of, _path(typed))
    workload = await in_background(read) if typed else None
    await app.session.learn(assumed=replace(app.session.known.assumed, workload=workload), interim=None)
    hosts = [target for target in app.session.report.targets if target.kind == "host"]
    app.panes.go_to(hosts[0].id if workload and hosts else None, "model")


async def diff(app: Shell) -> None:
    target = selection.environment(app.session.report, app.selected)
    hint = (
        "Type a snapshot, an environment, a container or HOST:PATH. An empty line means when it last worked."
    )
    typed = await app.push_screen_wait(Prompt(f"Compare {target.name}", hint, takes_paths=True))
    if typed is not None:
        with_typed = partial(compare_with, typed, target, app.session.selection)
        comparison = await in_background(with_typed if typed else partial(since_it_worked, target))
        await app.push_screen(Reading.of_comparison(comparison))


async def export(app: Shell) -> None:
    report = app.session.report
    await in_background(lambda: add_details(report, app.session.selection))
    await app.push_screen(Export(report))


async def scan_again(app: Shell) -> None:
    if not app.job:
        await app.session.learn(smoke={})
        await app.session.scan_again()


async def matrix(app: Shell) -> None:
    target = selection.environment(report := app.session.report, app.selected)
    outer = [each for each in report.with_ancestors([target]).targets if each is not target]
    await app.push_screen(MatrixView(target, [*(f for each in outer for f in each.errors), *target.errors]))


async def cause(app: Shell) -> None:
    finding = selection.finding_at(app.selected)
    if name := finding.cause if finding else await app.push_screen_wait(cause_picker()):
        await app.push_screen(Reading.of_cause(cause_named(name)))


async def open_log(app: Shell) -> None:
    prompt = Prompt("Open a log", "Type its path, or paste the log itself.", takes_paths=True)
    if answer := await app.push_screen_wait(prompt):
        is_pasted = "\n" in answer or "\r" in answer
        await (read_pasted(app, answer) if is_pasted else _read(app, Source(_path(answer))))


async def read_pasted(app: Shell, text: str) -> None:
    """Dropping a file on a terminal pastes its path."""
    if os.path.isfile(_path(text)):
        await _read(app, Source(_path(text)))
    else:
        await _read(app, Source.pasted(f"pasted log {len(app.session.known.logs) + 1}", text))


def _path(text: str) -> str:
    # Standard input is the keyboard here, so "-" has to be a file.
    path = os.path.expanduser(text.strip().strip("'\""))
    return "./-" if path == "-" else path


async def _read(app: Shell, source: Source) -> None:
    session = app.session
    logs = await in_background(lambda: explain([source], session.known.assumed, session.report).logs)
    for log in logs:
        for index, item in enumerate(log.diagnosis.ruled_out):
            if item.line_number:
                where = log.citation(item.line_number).capitalize()
                log.diagnosis.ruled_out[index] = replace(item, text=f"{where}: {item.text}")
    if not (found := {log.diagnosis.id: log.diagnosis for log in logs if log.diagnosis.findings}):
        message = f"No cause was found in {logs[0].diagnosis.name}."
        if last := logs[0].reading.last_error:
            message += f" The last error ({logs[0].citation(last.line_number)}) is: {last.line[:200]}"
        raise DoctorError(message)
    await session.learn(logs=found | session.known.logs | found)
    app.panes.go_to(next(iter(found)))
    app.show_pane("activity" if app.job else "detail")
