"""Runs long work on a thread, shows it in the activity pane, and lets the person stop it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

from doctor.diagnose.diagnosis import Report
from doctor.model.results import Applied, StageResult
from doctor.progress import Cancelled
from doctor.tui.background import Stoppable, in_background
from doctor.tui.pages import add_error
from doctor.tui.screens.preview import Preview
from doctor.tui.shell import Shell
from doctor.tui.words import Page, mark

Result = TypeVar("Result")


class Job(Stoppable):
    def __init__(self, app: Shell, changes: bool, agreed: list[Applied] | None = None) -> None:
        """`agreed` are the plans that the person has seen and said yes to."""
        super().__init__(changes)
        self._app = app
        self._activity = app.activity
        self._agreed = agreed or []
        self._loop = asyncio.get_running_loop()

    def stop(self) -> None:
        super().stop()
        self._activity.step("Stopping, and undoing what is not finished" if self.changes else "Stopping")

    def step(self, text: str) -> None:
        if not self._stop.is_set():
            self._app.call_later(self._activity.step, text)

    def output(self, line: str) -> None:
        self._app.call_later(self._activity.output, line)

    log = output

    def stage_begins(self, name: str) -> None:
        self._app.call_later(self._activity.step, f"Smoke stage: {name}", is_listed=False)

    def stage(self, result: StageResult) -> None:
        self._app.call_later(self._activity.stage, result)

    def scanned(self, report: Report) -> None:
        asyncio.run_coroutine_threadsafe(self._show(report), self._loop).result()

    def objection(self, plan: Applied) -> str | None:
        # A preview may list more than the plan does, such as the builds that were not chosen.
        seen = (each for each in self._agreed if (each.fix, each.detail) == (plan.fix, plan.detail))
        if any(set(plan.changes) <= set(each.changes) for each in seen):
            return None
        answer: Future[object] = Future()
        preview = partial(Preview, "One more change needs your consent", plans=[plan])
        self._app.call_later(lambda: self._app.push_screen(preview(), answer.set_result))
        while not wait([answer], 0.2).done:
            self.checkpoint()
        return None if answer.result() else "You declined it."

    async def _show(self, report: Report) -> None:
        session = self._app.session
        earlier = session.known.interim
        await session.learn(interim=earlier.updated(report) if earlier else report)


async def run_job(
    app: Shell, title: str, work: Callable[[Job], Result], changes: bool, agreed: list[Applied] | None = None
) -> Result | None:
    """None when it was stopped or failed, which the pane then says."""
    job = app.job = Job(app, changes, agreed)
    app.panes.tree_view.stay()
    app.activity.begin(title)
    app.show_pane("activity")
    page = Page()
    try:
        return await in_background(lambda: work(job))
    except Cancelled:
        undone = "The unfinished change was undone. A fix that was already proved stays, and h lists it."
        page.item(mark("warning"), undone if changes else "It did not finish.")
        app.activity.end("Stopped", page)
    except Exception as error:
        add_error(page, error)
        app.activity.end("Failed", page)
    finally:
        app.job = None
        job.ended.set()
    return None
