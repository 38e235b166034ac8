"""The hosts, grouped by finding, and where one differs from the rest."""

from rich.text import Text
from textual.containers import VerticalScroll
from textual.widget import Widget
from textual.widgets import Static

from doctor.model.text import counted
from doctor.report.fleet import difference_text, fold
from doctor.report.fleet_summary import Group, Summary
from doctor.tui.screens.dialogs import Choices, Dialog, button
from doctor.tui.words import Page, mark, plain


class Fleet(Dialog[tuple[Group, bool]]):
    """Answers with a group, and whether to fix it."""

    BINDINGS = [("f", "fix"), ("v", "close")]

    def __init__(self, summary: Summary) -> None:
        parts: list[Widget] = [Choices(*map(_described, summary.groups))]
        if summary.differences:
            page = Page()
            page.line("")
            page.line("Differences", "bold")
            for odd in summary.differences:
                page.item("-", f"{fold(odd.hosts)}: {difference_text(odd)}")
            parts.append(VerticalScroll(Static(page)))
        buttons = button("Show (Enter)", "show", main=True), button("Fix (f)", "fix")
        super().__init__(counted(len(summary.hosts), summary.noun), *parts, buttons=buttons)
        self._summary = summary

    def on_option_list_option_selected(self) -> None:
        self.action_show()

    def action_show(self) -> None:
        self.answer((self._chosen(), False))

    def action_fix(self) -> None:
        self.answer((self._chosen(), True))

    def _chosen(self) -> Group:
        return self._summary.groups[self.query_one(Choices).highlighted or 0]


def _described(group: Group) -> Page:
    page = Page()
    title = plain(f"{len(group.hosts)} {group.label}", "bold")
    page.item(mark(group.status), Text.assemble(title, "  ", plain(fold(group.hosts))))
    target, finding = group.members[0]
    if why := finding.summary if finding else next((u.why for u in target.unknowns if u.needed), None):
        page.line(why, indent=2)
    return page
