"""The runs of fixes that can be undone."""

from textual.widgets import Static

from doctor.diagnose.diagnosis import Diagnosis
from doctor.model.results import PastRun
from doctor.model.text import byte_size
from doctor.tui.pages import place_name
from doctor.tui.screens.dialogs import Choices, Dialog, button
from doctor.tui.words import Page


def run_page(target: Diagnosis, run: PastRun) -> Page:
    page, state = Page(), "" if run.state == "applied" else ", interrupted"
    page.line(f"Run {run.run} in {place_name(target)}", "bold")
    page.line(f"{run.started}, backups {byte_size(run.backup_bytes)}{state}", "dim")
    for fix in run.fixes:
        page.item("-", fix.summary)
    return page


class History(Dialog[tuple[Diagnosis, PastRun, bool]]):
    """Answers with a run, and whether to undo it or else to delete its backups."""

    BINDINGS = [("d", "delete")]

    def __init__(self, runs: list[tuple[Diagnosis, PastRun]]) -> None:
        if runs:
            buttons = button("Undo (Enter)", "choose", main=True), button("Delete backups (d)", "delete")
            super().__init__("History", Choices(*(run_page(*each) for each in runs)), buttons=buttons)
        else:
            super().__init__("History", Static("There are no runs to undo.", classes="hint"))
        self._runs = runs

    def on_option_list_option_selected(self) -> None:
        self.action_choose()

    def action_choose(self, wants_undo: bool = True) -> None:
        if self._runs:
            self.answer((*self._runs[self.query_one(Choices).highlighted or 0], wants_undo))

    def action_delete(self) -> None:
        self.action_choose(wants_undo=False)
