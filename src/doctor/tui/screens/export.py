"""Saves or copies the Markdown report."""

import itertools
import os

from rich.text import Text
from textual import on
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.widgets import Input, Static

from doctor.diagnose.diagnosis import Report
from doctor.model.text import printable
from doctor.report.as_markdown import report_markdown
from doctor.report.fleet import fleet_markdown
from doctor.tui.screens.dialogs import Dialog, button
from doctor.tui.words import plain


class Export(Dialog[None]):
    AUTO_FOCUS = "Input"
    BINDINGS = [Binding("ctrl+y", "copy", priority=True)]

    def __init__(self, report: Report) -> None:
        self._markdown = fleet_markdown(report) if report.is_fleet else report_markdown(report)
        names = (f"doctor-report{f'-{number}' if number > 1 else ''}.md" for number in itertools.count(1))
        self._path = Input(next(name for name in names if not os.path.lexists(name)), compact=True)
        self._hint = Static("User names, host names and tokens are removed. Save as:", classes="hint")
        shown = VerticalScroll(Static(Text(self._markdown, "dim")))
        buttons = button("Save (Enter)", "save", main=True), button("Copy (Ctrl+Y)", "copy")
        super().__init__("Report for a bug tracker", shown, self._hint, self._path, buttons=buttons)

    @on(Input.Submitted)
    def action_save(self) -> None:
        path = os.path.abspath(os.path.expanduser(self._path.value.strip()))
        try:
            with open(path, "x", encoding="utf-8") as file:
                file.write(self._markdown)
        except OSError as error:
            self._hint.update(plain(f"Cannot write {path}: {error.strerror}. Save as:", "red"))
            return
        self.app.notify(printable(f"Saved to {path}"), markup=False)
        self.answer(None)

    def action_copy(self) -> None:
        self.app.copy_to_clipboard(self._markdown)
        self._hint.update("Copied. If tmux blocks the clipboard, save it as a file:")
