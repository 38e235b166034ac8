"""Marks and colours, as far as the stream that they go to can show them."""

import os
from typing import TextIO

from doctor.model.findings import Status
from doctor.model.structs import Frozen

MARKS: dict[Status, str] = {"ok": "✓", "warning": "!", "error": "✗", "unknown": "?"}
ASCII_MARKS: dict[Status, str] = {"ok": "+", "warning": "!", "error": "x", "unknown": "?"}
# For a line whose trouble is caused on another line.
AFFECTED, ASCII_AFFECTED = "○", "o"
CODES = {"ok": "32", "warning": "33", "error": "1;31", "unknown": "35", "bold": "1", "dim": "2"}


class Style(Frozen):
    colour: bool = False
    unicode: bool = True
    # None: lines are not wrapped.
    width: int | None = None

    @classmethod
    def of(cls, stream: TextIO) -> "Style":
        is_terminal = stream.isatty() and _takes_colours(stream)
        width = (os.get_terminal_size(stream.fileno()).columns or None) if is_terminal else None
        colour = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        return cls(colour, shows_unicode(stream), width)

    def paint(self, text: str, role: str) -> str:
        return f"\x1b[{CODES[role]}m{text}\x1b[0m" if self.colour and text else text

    def mark(self, status: Status, is_consequence: bool = False) -> str:
        if is_consequence:
            return self.paint(AFFECTED if self.unicode else ASCII_AFFECTED, status)
        return self.paint((MARKS if self.unicode else ASCII_MARKS)[status], status)


def _takes_colours(stream: TextIO) -> bool:
    """Windows' older console shows colour codes as text until it is told otherwise, and NUL passes for a terminal."""
    if os.name != "nt":
        return True
    from doctor.remote.system.windows_api import allow_colours

    return allow_colours(stream.fileno())


def shows_unicode(stream: TextIO) -> bool:
    # Python writes UTF-8 in the C locale too, but a terminal that asks for that locale may not read it.
    chosen = os.environ.get("LC_ALL") or os.environ.get("LANG")
    return "utf" in (stream.encoding or "").lower() and chosen not in ("C", "POSIX")
