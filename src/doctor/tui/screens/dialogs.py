"""Small dialogs: something to read, a question, a line to type."""

import glob
import os
from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich.text import Text
from textual import events, on
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.suggester import Suggester
from textual.widget import Widget
from textual.widgets import Button, Input, OptionList, Static

from doctor.causes import Cause
from doctor.model.differences import Comparison
from doctor.model.findings import Finding, Offer
from doctor.report.comparison import comparison_verdict, split
from doctor.tui.words import Page, mark, plain

Answer = TypeVar("Answer")


class Dialog(ModalScreen[Answer | None]):
    """A titled box that Esc closes. Each button runs the action that it is named after."""

    BINDINGS = [("escape,q", "close"), ("down,j", "move(1)"), ("up,k", "move(-1)")]

    def __init__(
        self, title: str, *parts: Widget, buttons: Sequence[Button] = (), close: str = "Close (Esc)"
    ) -> None:
        """`close` labels the last button, which answers with None."""
        super().__init__()
        row = Horizontal(*buttons, button(close, "close"), classes="buttons")
        self._box = Vertical(*parts, row, classes="dialog")
        self._box.border_title = plain(title)

    def compose(self) -> ComposeResult:
        yield self._box

    def action_close(self) -> None:
        self.answer(None)

    def action_move(self, lines: int) -> None:
        for scroll in self.query(VerticalScroll):
            scroll.scroll_relative(y=lines, animate=False)

    def answer(self, value: Answer | None) -> None:
        # A key may be pressed twice before the dialog has gone.
        if self.is_active:
            self.dismiss(value)

    @on(Button.Pressed)
    async def _pressed(self, event: Button.Pressed) -> None:
        await self.run_action(str(event.button.id))


def button(label: str, action: str, main: bool = False) -> Button:
    made = Button(Text(label), "primary" if main else "default", id=action, compact=True)
    made.can_focus = False
    return made


class Choices(OptionList):
    BINDINGS = [("j", "cursor_down"), ("k", "cursor_up")]


class Reading(Dialog[None]):
    def __init__(self, title: str, page: Page) -> None:
        super().__init__(title, VerticalScroll(Static(page)))

    @classmethod
    def of_keys(cls, keys: Iterable[tuple[str, str]]) -> "Reading":
        page = Page()
        moving = [
            ("1-9", "Preview the fix that has this number"),
            ("j k", "Move down and up. The arrows and the mouse also work"),
            ("← →", "Fold and unfold a branch"),
            ("tab", "Go to the other pane, to scroll it"),
            ("esc", "Close a window, clear the filter, or stop what is running"),
            ("^p", "Find a command by its name"),
        ]
        for key, meaning in [*keys, *moving]:
            page.item(Text(key.ljust(3), "bold cyan"), meaning)
        page.gap()
        page.line("✓ fine   ! warning   ✗ error   ○ affected by another line   ? not known")
        return cls("Keys", page)

    @classmethod
    def of_cause(cls, cause: Cause) -> "Reading":
        page = Page()
        for paragraph in cause.page.split("\n\n"):
            page.gap()
            is_prose = not paragraph.startswith((" ", "- "))
            page.lines([paragraph.replace("\n", " ")] if is_prose else paragraph.splitlines())
        return cls(cause.id, page)

    @classmethod
    def of_comparison(cls, comparison: Comparison) -> "Reading":
        page = Page()
        status, sentence = comparison_verdict(comparison)
        page.item(mark(status), sentence, "bold")
        page.gap()
        shown, rest = split(comparison)
        for each in shown:
            page.line(str(each))
            if each.reason:
                page.line(each.reason, "dim", 2)
        if rest:
            page.heading("The rest")
            page.line("; ".join(map(str, rest)), "dim")
        return cls("What differs", page)

    @classmethod
    def of_manual_fix(cls, finding: Finding, offers: list[Offer]) -> "Reading":
        page = Page()
        page.line(finding.summary)
        for offer in offers:
            page.heading(offer.summary)
            page.lines(offer.instructions, "cyan", 2)
        if not offers:
            page.gap()
            page.line("No fix is known for this case. Press c on its line to read about the cause.")
        return cls("Do this by hand", page)


class Confirm(Dialog[bool]):
    BINDINGS = [("y,enter", "yes"), ("n", "close")]

    def __init__(self, title: str, body: Page | str, verb: str) -> None:
        question = VerticalScroll(Static(plain(body) if isinstance(body, str) else body))
        super().__init__(title, question, buttons=[button(f"{verb} (y)", "yes", main=True)], close="No (n)")

    def action_yes(self) -> None:
        self.answer(True)


class Prompt(Dialog[str]):
    def __init__(self, title: str, hint: str, takes_paths: bool = False, value: str = "") -> None:
        """With `takes_paths`, Tab completes a path, and a paste of several lines is the answer."""
        paths = _Paths(use_cache=False, case_sensitive=True)
        line = _PathInput(value, compact=True, suggester=paths) if takes_paths else Input(value, compact=True)
        buttons = [button("OK (Enter)", "submit", main=True)]
        super().__init__(
            title, Static(plain(hint), classes="hint"), line, buttons=buttons, close="Cancel (Esc)"
        )

    @on(Input.Submitted)
    def action_submit(self) -> None:
        self.answer(self.query_one(Input).value.strip())


class _Paths(Suggester):
    async def get_suggestion(self, value: str) -> str | None:
        typed = os.path.expanduser(value)
        found = sorted(path for path in glob.glob(f"{glob.escape(typed)}*") if path.isprintable())
        return value + found[0][len(typed) :] + ("/" if os.path.isdir(found[0]) else "") if found else None


class _PathInput(Input):
    BINDINGS = [("tab", "cursor_right")]

    def on_paste(self, event: events.Paste) -> None:
        """An Input keeps only the first line of a paste."""
        text = event.text.strip()
        if isinstance(self.screen, Prompt) and ("\n" in text or "\r" in text or len(text) > 255):
            event.prevent_default().stop()
            self.screen.answer(f"{text}\n")
