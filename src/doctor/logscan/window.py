"""A stretch of a log, and the way back from a match in its squeezed form to the line that was printed."""

import re

from doctor.logscan.cleaning import position_in
from doctor.logscan.templates import FIELDS, VERSION, Template
from doctor.logscan.translation import in_english
from doctor.model.structs import Frozen
from doctor.model.text import printable

# torch's advice on memory is about 900 characters long.
_LONGEST_LINE = 1800
_LONGEST_PREFIX, _EXCERPT = 200, 396
_BEFORE, _AFTER = 700, 1300
_QUOTES = "\"'\u201c\u201d"
_IN_STRING = rf"f?[{_QUOTES}][^{_QUOTES}\n]*$"
# A traceback quotes source code, and a notebook's also quotes lines that never ran.
_SOURCE_CODE = (
    rf"(?:\braise +[\w.]+|\b(?:warn|warning|print|error|info))\([\s\d│]*{_IN_STRING}"
    rf"|(?:^|[\r\n])[ \t│❱>-]*\d{{1,5}}[ │]+(?:[\w.]+ \+?= \(?)?{_IN_STRING}"
    rf"|(?:\b(?:if|elif|grep(?: -\w+)*) +|\bassert [^\n]*, ){_IN_STRING}"
    r"|(?:^|[\r\n])[ \t│]*\d{1,5}[ │]+#[^\n]*$"
    r"|\bexcept [\w.]*$"
)
_LAST_FRAME = r'(File "[^\r\n]*)(?:[\r\n]+[ \t]+(?![ \t]|File ")[^\r\n]*){0,4}[\r\n]+[^\r\n]*\Z'
_WARNING = r"(?i:warn)|\b[WI]\d{4} |[:\]] [WI] |\[W[:\d ]|\bINFO\b(?! -)|\bDEBUG\b|failed call to cuInit"
_CARRIES_ON = r"(?i)\bfalling back\b|\busing [\w ]{1,40} instead\b"
_ERROR = r"\b(?:ERROR|FATAL|CRITICAL)\b|NCCL WARN|Warning +Failed|Traceback \(most"


class Hit(Frozen):
    message: Template
    # Counted in squeezed characters from the start of the log: orders hits that share a line.
    position: int
    line_number: int
    line: str
    values: dict[str, str]
    # Whether the program printed it as a warning or a note.
    in_warning: bool
    # The text around it.
    around: bytes
    # The whole lines that the message stands on, joined, and the traceback's line for the frame that raised it.
    text: str
    frame: str


class Window(Frozen):
    text: bytes
    squeezed: bytes
    # The part of `squeezed` that is this window's to search; its neighbours hold the rest too.
    start: int
    end: int
    offset: int
    first_line: int
    # The same lines with their prefixes, which tell a person which process spoke.
    shown: bytes
    first_shown_line: int

    def hit(self, message: Template, match: re.Match[bytes]) -> Hit | None:
        """None where the words were only quoted as source code."""
        start = position_in(self.text, match.start())
        before = _decoded(self.text[max(0, start - 300) : start])
        if re.search(_SOURCE_CODE, before):
            return None
        number, prefix, line = self.line_at(start)
        values = {name: value for name in match.groupdict() if (value := self._value(match, name))}
        around = self.text[max(0, start - _BEFORE) : start + _AFTER]
        in_warning = _in_warning(prefix, before, _decoded(self.text[start : start + 300].partition(b"\n")[0]))
        end = min(position_in(self.text, match.end() - 1), start + _LONGEST_LINE)
        own = re.split(r"[\r\n]", before)[-1] + _decoded(self.text[start:end])
        own += re.split(r"[\r\n]", _decoded(self.text[end : end + _LONGEST_LINE]))[0]
        frame = re.search(_LAST_FRAME, _decoded(self.text[max(0, start - _BEFORE) : start]))
        position, text = self.offset + match.start(), printable(" ".join(own.split()))
        return Hit(
            message, position, number, line, values, in_warning, around, text, frame[1] if frame else ""
        )

    def line_at(self, position: int) -> tuple[int, str, str]:
        """The number, the prefix and the whole text of the line. Of a very long line, an excerpt."""
        number = self.first_line + self.text.count(b"\n", 0, position)
        start = max(self.text.rfind(b"\n", 0, position), self.text.rfind(b"\r", 0, position)) + 1
        own = re.split(rb"[\r\n]", self.text[start : position + _LONGEST_LINE], maxsplit=1)[0].rstrip()
        if position - start > _LONGEST_PREFIX and len(own) >= _LONGEST_LINE - _LONGEST_PREFIX:
            # Redacted first: the excerpt may begin between a secret and its name.
            lead = printable(_decoded(self.text[max(start, position - 2000) : position]))
            lead = lead[-60:].partition(" ")[2]
            return number, "", _shortened(f"... {lead}{_decoded(own[position - start :])}")
        index = number - self.first_shown_line
        whole = self.shown.split(b"\n", index + 1)[index].rstrip() if index >= 0 else b""
        if own not in whole and b"\r" not in whole and own in in_english(whole):
            own = whole
        prefix = whole[: max(0, whole.find(own))]
        prefix = b"" if b"\r" in prefix or len(prefix) > _LONGEST_PREFIX else prefix
        return number, _decoded(prefix), _shortened(_decoded(prefix + own))

    def _value(self, match: re.Match[bytes], name: str) -> str | None:
        if match[name] is None:
            return None
        start = position_in(self.text, match.start(name))
        # Where the message goes on after the value, a break inside the value is a wrapped line.
        end = position_in(self.text, match.end(name) - 1) if match.end(name) < match.end() else start
        end = min(end, start + 200)
        text = re.sub(rb"\r?\n[> ]*", b"", self.text[start:end]) + self.text[end : end + 100]
        kept = re.match(f"({FIELDS.get(name, VERSION).kept})", _decoded(text).replace("\\_", "_"), re.ASCII)
        return printable(kept[1]) if kept else None


def _in_warning(prefix: str, before: str, rest: str) -> bool:
    own = prefix + re.split(r"[\r\n]", before)[-1]
    if re.search(_ERROR, own) or (re.search(r"\w(?:Error|Exception): ", own) and "arn" not in own.lower()):
        return False
    # Python prints a long warning's text on the lines after its name.
    continued = re.search(r"Warning:\W*[\r\n](?![\s\S]*(?:warn\(|Traceback|Error))", before)
    return bool(continued or re.search(_CARRIES_ON, own + rest) or re.search(_WARNING, own))


def _decoded(text: bytes) -> str:
    return text.decode(errors="replace")


def _shortened(line: str) -> str:
    is_whole, line = len(line) < _LONGEST_LINE - _LONGEST_PREFIX, printable(line).strip()
    if is_whole:
        return line
    # At the end of a sentence, where there is one.
    return line[: line.rfind(". ", _EXCERPT, _LONGEST_LINE - 4) + 1 or _EXCERPT] + " ..."
