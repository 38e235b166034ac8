"""The main screen, and what each key starts.

Everything that the first paint does not need is imported when it is first used.
"""

import asyncio
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from textual import events, on
from textual.app import ComposeResult, SystemCommand
from textual.binding import Binding
from textual.containers import Container
from textual.filter import LineFilter
from textual.screen import Screen

from doctor.model import notices
from doctor.model.errors import DoctorError, ExitCode
from doctor.report.style import shows_unicode
from doctor.tui import terminal
from doctor.tui.keys import KEYS, KeyBar
from doctor.tui.shell import Shell
from doctor.tui.verdict import Assumed, ProjectHint, Verdict

if TYPE_CHECKING:
    from doctor.model.options import Selection
    from doctor.stack.context import Assumptions


class DoctorApp(Shell):
    TITLE = "doctor"
    CSS_PATH = "app.tcss"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (130, "-wide")]
    BINDINGS = [
        *(Binding(key.key, key.action) for key in KEYS),
        *(Binding(str(number), f"start('repairs.fix_selected', True, {number})") for number in range(1, 10)),
        ("escape", "back"),
        Binding("ctrl+c", "quit", priority=True),
    ]

    def __init__(
        self, wanted: Callable[[], tuple["Selection", "Assumptions"]], smoke_command: str | None = None
    ) -> None:
        """`wanted` is called after the first paint. A DoctorError from it or the first scan ends the app."""
        super().__init__(smoke_command)
        self._wanted = wanted
        self._started = False
        self._quitting = False
        self._ascii = [] if shows_unicode(sys.__stdout__ or sys.stdout) else [terminal.AsciiOnly()]
        self.ansi_theme_dark, self.ansi_theme_light = terminal.DARK_PALETTE, terminal.LIGHT_PALETTE
        if terminal.has_light_background():
            self.theme = "textual-light"

    def compose(self) -> ComposeResult:
        yield Verdict("? Scanning…")
        yield Assumed()
        yield ProjectHint()
        yield Container(id="body")

    def on_ready(self) -> None:
        self.run_worker(self._start())

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._ascii]

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        if self._started and screen is self.screen_stack[0]:
            for key in KEYS:
                start = partial(self.run_action, key.action)
                yield SystemCommand(key.name, f"{key.meaning} ({key.key})", start)
        yield SystemCommand("Theme", "Change the colours", self.action_change_theme)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return self._started or action == "quit"

    def on_resize(self) -> None:
        for screen in self.screen_stack[:1]:
            for bar in screen.query(KeyBar):
                bar.call_later(bar.draw)

    def action_start(self, flow: str, is_exclusive: bool, *arguments: object) -> None:
        module, _, name = flow.partition(".")
        function = getattr(import_module(f"doctor.tui.{module}"), name)
        (self.alone if is_exclusive else self.beside)(partial(function, self, *arguments))

    def action_filter(self) -> None:
        self.panes.open_filter()

    async def action_back(self) -> None:
        if self.job and not self.panes.filtering:
            self.job.stop()
        else:
            self.panes.back()

    async def action_quit(self) -> None:
        if not self._quitting:
            self.run_worker(self._quit())

    @on(events.Paste)
    def _pasted(self, event: events.Paste) -> None:
        if self._started and self.screen is self.screen_stack[0] and event.text.strip():
            self.action_start("view_actions.read_pasted", False, event.text)

    async def _start(self) -> None:
        from doctor.tui.panes import Panes
        from doctor.tui.session import Session

        try:
            self.session = Session(*self._wanted(), self.draw)
            loop = asyncio.get_running_loop()
            notices.listener = lambda notice: loop.call_soon_threadsafe(self._hear, notice)
            self.panes = Panes()
            await self.query_one("#body").mount(self.panes)
            self._started = True
            await self.screen_stack[0].mount(KeyBar())
            self.screen_stack[0].query_one(ProjectHint).show(self.session.selection)
            if (selection := self.session.selections[0]).hosts and not selection.snapshots:
                from doctor.tui import hosts

                await hosts.scan(self, selection)
            else:
                await self.session.scan(selection)
        except DoctorError as error:
            self.exit(error)

    def on_unmount(self) -> None:
        notices.listener = notices.to_standard_error

    def _hear(self, notice: str) -> None:
        if self.session.scans_running:
            self.session.notice = notice
            self.draw()
        else:
            self.notify(notice, markup=False)

    def _handle_exception(self, error: Exception) -> None:
        """Textual would print a traceback with every local variable in it."""
        if os.environ.get("DOCTOR_DEBUG"):
            super()._handle_exception(error)
        else:
            self.exit(getattr(error, "error", error))

    async def _quit(self) -> None:
        from doctor.tui.screens.dialogs import Confirm

        self._quitting = True
        if self.job and self.job.changes:
            question = "Stop it, undo its unfinished part, and quit?"
            if not await self.push_screen_wait(Confirm("A change is in progress", question, "Quit")):
                self._quitting = False
                return
        stopped = self.job
        if stopped:
            stopped.stop()
            await stopped.ended.wait()
        code = self.session.report.exit_code if self._started else ExitCode.NO_VERDICT
        unsure = stopped or not self._started or not self.session.settled
        self.exit(ExitCode.NO_VERDICT if unsure and code == ExitCode.OK else code)
