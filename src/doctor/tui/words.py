"""Scanned text for the screen. It is always a `Text`, so that brackets and escape sequences stay text."""

import os
from collections.abc import Iterable

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from doctor.model.findings import Status
from doctor.model.text import printable
from doctor.report.style import AFFECTED, MARKS
from doctor.report.tree_rows import Row

COLOURS: dict[Status, str] = {"ok": "green", "warning": "yellow", "error": "red", "unknown": "magenta"}


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def mark(status: Status, is_consequence: bool = False) -> Text:
    return Text(AFFECTED if is_consequence else MARKS[status], f"bold {COLOURS[status]}")


def row_text(row: Row, style: str = "") -> Text:
    """Only the broken link is in colour."""
    node = row.node
    is_broken = node.own_status != "ok" and not node.is_consequence
    style = style or (f"bold {COLOURS[node.own_status]}" if is_broken and node.subject else "")
    start = mark(node.mark_status, node.is_consequence) + " " if row.label else ""
    label = (row.label, style or ("" if node.subject else "bold"))
    reason = (row.reason, style or ("" if is_broken else "dim"))
    return Text.assemble((row.guide, "dim"), start, label, reason)


def short_path(path: str, room: int) -> str:
    """The end of a path tells environments apart, so its start is what goes."""
    home = os.path.expanduser("~") + "/"
    path = printable("~/" + path.removeprefix(home) if path.startswith(home) else path)
    return path if len(path) <= room else "…" + path[len(path) - room + 1 :]


class Page:
    """Paragraphs that wrap to whatever holds them."""

    def __init__(self) -> None:
        self._parts: list[RenderableType] = []

    def __rich__(self) -> Group:
        return Group(*self._parts)

    def gap(self) -> None:
        if self._parts:
            self._parts.append(Text())

    def heading(self, text: str) -> None:
        self.gap()
        self.line(text, "bold")

    def line(self, text: str | Text, style: str = "", indent: int = 0) -> None:
        self._parts.append(Padding(plain(text, style) if isinstance(text, str) else text, (0, 0, 0, indent)))

    def lines(self, texts: Iterable[str], style: str = "", indent: int = 0) -> None:
        for text in texts:
            self.line(text, style, indent)

    def output(self, line: str) -> None:
        """A program's line, which takes one row."""
        text = Text(printable(line[:2000]), "dim", no_wrap=True, overflow="ellipsis")
        self.line(text, indent=2)

    def item(self, bullet: str | Text, text: str | Text, style: str = "", indent: int = 0) -> None:
        grid = Table.grid(padding=(0, 1), expand=True)
        grid.add_column(no_wrap=True)
        grid.add_column(overflow="fold", ratio=1)
        grid.add_row(
            plain(bullet, "dim") if isinstance(bullet, str) else bullet,
            plain(text, style) if isinstance(text, str) else text,
        )
        self._parts.append(Padding(grid, (0, 0, 0, indent)))
