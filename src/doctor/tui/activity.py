"""The pane that shows a job's stages, its output and its time as it runs, and then its result."""

import time
from collections import deque

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.widgets import Static

from doctor.model.results import StageResult
from doctor.model.text import duration
from doctor.tui.pages import add_stage
from doctor.tui.words import Page, plain

_SPINNER = "|/-\\"
_KEPT_LINES = 60


class Activity(VerticalScroll):
    def __init__(self) -> None:
        super().__init__(id="activity", classes="pane")
        self._title = ""
        self._done: list[str | StageResult] = []
        self._current: str | None = None
        self._began = self._since = 0.0
        # Whether the current step stays in the list once it has ended.
        self._is_listed = False
        # The last lines that the current step has printed.
        self.lines: deque[str] = deque(maxlen=_KEPT_LINES)

    @property
    def running(self) -> bool:
        return self._current is not None

    def compose(self) -> ComposeResult:
        yield Static()

    def on_mount(self) -> None:
        self._clock = self.set_interval(0.25, self._draw, pause=True)

    def begin(self, title: str) -> None:
        self._title, self._began, self._done, self._current = title, time.monotonic(), [], None
        self.step(title, is_listed=False)
        self._clock.resume()

    def step(self, text: str, is_listed: bool = True) -> None:
        self._finish_step()
        self._current, self._since, self._is_listed = text, time.monotonic(), is_listed
        self.lines.clear()
        self._draw()

    def output(self, line: str) -> None:
        if line.strip():
            self.lines.append(line.strip())

    def stage(self, result: StageResult) -> None:
        self._finish_step()
        self._done.append(result)
        self._is_listed = False

    def _finish_step(self) -> None:
        if self._current and self._is_listed:
            seconds = time.monotonic() - self._since
            self._done.append(self._current + (f" ({duration(seconds)})" if seconds >= 1 else ""))

    def end(self, title: str, page: Page) -> None:
        self._clock.pause()
        self._current = None
        self.border_title = plain(f"{title} ({duration(time.monotonic() - self._began)})")
        self.query_one(Static).update(page)
        self.call_after_refresh(self.scroll_home, animate=False)

    def _draw(self) -> None:
        if self._current is None:
            return
        page, now = Page(), time.monotonic()
        self.border_title = plain(f"{self._title}: {duration(now - self._began)} so far. Esc stops it.")
        for entry in self._done:
            if isinstance(entry, str):
                page.item("-", entry, "dim")
            else:
                add_stage(page, entry)
        spinner = Text(_SPINNER[int(now * 4) % len(_SPINNER)], "bold cyan")
        page.item(spinner, f"{self._current} ({duration(now - self._since)})", "bold")
        # The output takes the room that the stages leave, and at least half of the pane.
        room = max(self.size.height - len(self._done) - 3, self.size.height // 2, 1)
        for line in list(self.lines)[-room:]:
            page.output(line)
        self.query_one(Static).update(page)
        if not self.has_focus:
            self.scroll_end(animate=False)
