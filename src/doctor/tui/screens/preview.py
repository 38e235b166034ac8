"""What a fix or an install will change, the download and the risk, and the question whether to go ahead."""

from collections.abc import Callable, Sequence

from textual.containers import VerticalScroll
from textual.widgets import Static

from doctor.diagnose.diagnosis import Diagnosis
from doctor.model.errors import DoctorError
from doctor.model.results import Applied
from doctor.progress import Cancelled, Progress
from doctor.report.forecast import forecast
from doctor.report.node import Node
from doctor.report.tree_rows import rows
from doctor.tui.background import Stoppable, in_background
from doctor.tui.pages import add_error, add_plans
from doctor.tui.screens.dialogs import Dialog, button
from doctor.tui.words import Page, plain, row_text, short_path

# It is told whether to include hosts that are busy.
Planner = Callable[[Progress, bool], list[Diagnosis]]
_AFTERWARDS = (
    "Then doctor scans again and runs the smoke test. If a fix does not work, doctor undoes it and tries the next. "
    "It asks you before any other disruptive change."
)


class _Planning(Stoppable):
    def __init__(self, body: Static) -> None:
        super().__init__()
        self._body = body

    def step(self, text: str) -> None:
        self._body.call_later(self._body.update, plain(f"Making the plan. {text.rstrip('.')}…"))


class Preview(Dialog[list[Applied]]):
    """Answers with the plans that were agreed to."""

    BINDINGS = [("y,enter", "apply"), ("t", "forecast"), ("b", "busy"), ("n", "close")]

    def __init__(
        self, title: str, planner: Planner | None = None, plans: Sequence[Applied] = (), verb: str = "Apply"
    ) -> None:
        self._body = Static("Making the plan…")
        self._apply = button(f"{verb} (y)", "apply", main=True)
        self._tree, self._busy = button("Tree afterwards (t)", "forecast"), button("Fix anyway (b)", "busy")
        buttons = self._apply, self._tree, self._busy
        super().__init__(title, VerticalScroll(self._body), buttons=buttons, close="Cancel (n)")
        self.includes_busy = False
        self._planner, self._plans, self._planning = planner, list(plans), _Planning(self._body)
        self._targets: list[Diagnosis] = []
        self._page, self._shows_tree = Page(), False

    def on_mount(self) -> None:
        self._apply.disabled = not self._plans
        self._tree.display = self._busy.display = False
        if self._planner:
            self.run_worker(self._plan(self._planner))
        else:
            add_plans(self._page, self._plans)
            self._body.update(self._page)

    def on_unmount(self) -> None:
        self._planning.stop()

    def action_apply(self) -> None:
        if self._plans:
            self.answer(self._plans)

    def action_busy(self) -> None:
        if self._busy.display:
            self.includes_busy, self._plans = True, []
            self.on_mount()

    def action_forecast(self) -> None:
        if self._tree.display:
            self._shows_tree = not self._shows_tree
            self._body.update(self._trees() if self._shows_tree else self._page)

    def _trees(self) -> Page:
        page = Page()
        page.line("The tree as it will be. Press t to see the plan again.", "bold")
        for target in self._targets:
            page.gap()
            _add_forecast(page, target, self._body.size.width - 1)
        return page

    async def _plan(self, planner: Planner) -> None:
        page, targets = Page(), []
        try:
            targets = await in_background(lambda: planner(self._planning, self.includes_busy))
        except Cancelled:
            return
        except DoctorError as error:
            add_error(page, error)
        self._plans = [entry for t in targets for entry in t.applied or () if entry.outcome == "planned"]
        for target in sorted(targets, key=lambda t: all(e.outcome != "planned" for e in t.applied or ())):
            page.gap()
            add_plans(page, target.applied or [], target)
        page.gap()
        page.line(_AFTERWARDS if self._plans else "Nothing can be applied.", "dim" if self._plans else "bold")
        self._targets = [target for target in targets if target.environment]
        self._apply.disabled, self._page, self._shows_tree = not self._plans, page, False
        self._tree.display = bool(self._plans and self._targets)
        self._busy.display = self._planning.has_skipped_busy_host and not self.includes_busy
        self._body.call_later(self._body.update, page)


def _add_forecast(page: Page, target: Diagnosis, width: int) -> None:
    root, changed = forecast(target)

    def under(node: Node) -> list[Node]:
        return node.children if node.holds_trouble or not changed.isdisjoint(node.walk()) else []

    for row in rows([root], under, width, label_of=lambda node, room: short_path(node.label, room)):
        page.line(row_text(row, "bold cyan" if row.node in changed else ""))
