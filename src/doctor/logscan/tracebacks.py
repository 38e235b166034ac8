"""Reads the traceback of a log's last error, as Python, IPython, rich, pytest or a crash prints it."""

import re
from bisect import bisect_right
from dataclasses import replace
from itertools import accumulate, pairwise

import re2

from doctor.logscan.cleaning import without_prefixes
from doctor.logscan.outcome import LastError
from doctor.logscan.window import Window
from doctor.model.raised import Frame, Raised
from doctor.model.text import printable

_LINES_BEFORE, _LINES_WITHOUT_FRAMES = 3000, 100
_ANY_FRAME = rb"Traceback|File\s|\.py\S* in |Cell In|<ipython-input"
_LONGEST_LINE = 2000
_FRAME = (
    r'File\s+"(?P<a>[^"]{1,400})",\s+line\s+\d+(?:,?\s+in\s+(?P<fa>[\w<>.]+))?'
    r"|(?:File |│ |^[> ]*)(?P<b>(?:[A-Za-z]:)?[^\s:│]{1,400}\.py)(?::\d+[,:]?)? in (?P<fb>[\w<>.]+)"
    r"|^File (?P<c>[^\s:]{1,400}\.py):\d+$"
    r"|(?P<d>Cell In ?\[\d*\]|<ipython-input-[\w-]+>)"
)
_MARKS = (
    rf"(?m){_FRAME}|(?P<begins>Traceback\s+\(most)|(?P<caused>was\s+the\s+direct\s+cause)|(?P<during>During\s+handling)"
    r"|(?<![\w'\"(.])(?:[A-Za-z_][\w.]{0,100}\.)?(?P<kind>\w{0,60}(?:Error|Exception))(?:\(\w+\))?:\s+"
    r"|^(?P<bare>[A-Z]\w{0,60}Error)$"
)
_REPORTED = r"(?:Exception Type:\** *(?P<kind>[\w.]+)|Error occurred when executing [^:]{1,80}:)\s*$"
_AFTER_A_REPORT = r"System Information|Traceback \(most|Error: "
_FAILED_IMPORT = r"cannot import name .+|No module named .+"
_ONLY_NAMED = r"\b(?:except|raise|class)\b|[Ww]arn"
_CRASH = r"Fatal Python error: (Abort|Segmentation|Illegal|Bus)"
# A path that was copied from Colab or Jupyter comes as a Markdown link.
_LINK = r"\[([^\[\]\s]{1,400})\]\(https?://[^\s()]{1,500}\)"
_QUOTES = str.maketrans("\u201c\u201d\u2018\u2019\\", "\"\"''/")
# What programs raise in place of an error that they have caught.
_RERAISED = ("ImportError", "ModuleNotFoundError", "RuntimeError", "Exception")


def last_traceback(endings: list[Window], error: LastError | None) -> list[Raised]:
    """The last error and the exceptions that led to it, those most likely to be the root first."""
    last_line = endings[-1].first_line + endings[-1].text.count(b"\n") if endings else 0
    lines = _lines_around(endings, error.line_number if error else last_line)
    if crash := _crash(lines):
        return [crash]
    raised = exceptions_in(_in_pythons_order(lines))
    if error and (own := [each for each in raised if 0 <= error.line_number - each.line_number <= 1]):
        raised = raised[: raised.index(own[-1]) + 1]
        if raised[-1].line_number == error.line_number:
            raised[-1] = replace(raised[-1], line=error.line)
    # A wrapped line can hide an exception from the search for the last error.
    elif not (raised and raised[-1].frames and raised[-1].line_number > (error.line_number if error else 0)):
        # A program that has caught a failed import often prints only its text.
        if error and (quoted := re.search(_FAILED_IMPORT, error.line.translate(_QUOTES))):
            return [Raised("ImportError", quoted[0], (), error.line_number, error.line)]
        return []
    chain = [current := raised.pop()]
    while raised and (current.link == "caused" or (current.link == "during" and current.kind in _RERAISED)):
        earlier = raised.pop()
        # Its traceback begins where it was caught.
        caught = [n for n, f in enumerate(current.frames) if earlier.frames and _same(f, earlier.frames[0])]
        earlier = replace(earlier, frames=current.frames[: caught[-1] if caught else 0] + earlier.frames)
        chain.insert(0 if current.link == "caused" else len(chain), earlier)
        current = earlier
    return chain


def _same(one: Frame, other: Frame) -> bool:
    return (one.path, one.function) == (other.path, other.function)


def _lines_around(endings: list[Window], number: int) -> list[tuple[int, str]]:
    has_frames = any(re2.search(_ANY_FRAME, window.text) for window in endings)
    before = _LINES_BEFORE if has_frames else _LINES_WITHOUT_FRAMES
    return lines_between(endings, number - before, number + 400)


def lines_between(endings: list[Window], first: int, end: int) -> list[tuple[int, str]]:
    """Each with its number, and as Python had printed it."""
    found: dict[int, bytes] = {}
    for window in endings:
        lines = window.text.split(b"\n")
        for index in range(max(0, first - window.first_line), min(len(lines), end - window.first_line)):
            # A window begins in the middle of a line.
            number = window.first_line + index
            found[number] = max(lines[index], found.get(number, b""), key=len)
    parts = [
        (at, without_prefixes(part[:_LONGEST_LINE]).decode(errors="replace"))
        for at, line in sorted(found.items())
        for part in line.rstrip(b"\r").split(b"\r")[-_LINES_BEFORE:]
    ]
    is_markdown = not any(re.search(r"(?<!\\)_", text) for _, text in parts)
    plain = []
    for at, text in _unwrapped(_with_whole_paths(parts)):
        # A notebook's file has each line in quotes.
        text = re.sub(_LINK, r"\1", re.sub(r'^ *"(.*)",?$', r"\1", text))
        plain.append((at, (text.replace("\\_", "_") if is_markdown else text).translate(_QUOTES)))
    return plain


def _with_whole_paths(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """rich breaks a frame's line at the edge of its box, and pads it if the break is between words."""
    joined: list[tuple[int, str]] = []
    for number, text in lines:
        begun = joined and re.fullmatch(r"(│ (?:/|[A-Z]:\\)(?!.* in \S).*?)( *) │", joined[-1][1])
        if begun and len(begun[0]) < _LONGEST_LINE and re.match(r"│ \S", text):
            is_inside_a_word = begun[1].endswith(":") or not (begun[2] or text.startswith("│ in "))
            joined[-1] = (joined[-1][0], begun[1] + ("" if is_inside_a_word else " ") + text[2:])
        else:
            joined.append((number, text))
    return joined


def _unwrapped(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """A terminal breaks lines at its width, which several of them then have exactly."""
    lengths = [len(text) for _, text in lines]
    width = max(lengths, default=0)
    if len({text for _, text in lines if len(text) == width}) < 2:
        return lines
    joined: list[tuple[int, str]] = []
    for (number, text), before in zip(lines, [0, *lengths], strict=False):
        if before == width and not re.match(r'  File "|Traceback|\w+Error: ', text):
            joined[-1] = (joined[-1][0], joined[-1][1] + text)
        else:
            joined.append((number, text))
    return joined


def _in_pythons_order(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """ComfyUI's reports give the message first and the frames after it, and the older ones give no class."""
    filled = [(number, text) for number, text in lines if text.strip()]
    for index, ((_, before), (number, text)) in enumerate(pairwise(filled), 1):
        if heading := re.search(_REPORTED, before):
            message = re.sub(r"^.*?Exception Message:\**", "", text).strip()
            rest = filled[index + 1 :]
            end = next((n for n, (_, each) in enumerate(rest) if re.search(_AFTER_A_REPORT, each)), len(rest))
            raised = (number, f"{heading['kind'] or 'RuntimeError'}: {message}")
            return [*filled[: index - 1], *rest[:end], raised, *rest[end:]]
    return lines


def _frame(match: re.Match[str]) -> Frame:
    path = match["a"] or match["b"] or match["c"] or "<ipython>"
    return Frame(path.replace("\n", ""), match["fa"] or match["fb"] or "<module>")


def exceptions_in(lines: list[tuple[int, str]]) -> list[Raised]:
    text = "\n".join(line for _, line in lines)
    starts = list(accumulate((len(line) + 1 for _, line in lines), initial=0))
    marks = list(re.finditer(_MARKS, text))
    found: list[Raised] = []
    frames: list[Frame] = []
    link = ""
    for mark, end in zip(marks, [*(mark.start() for mark in marks[1:]), len(text)], strict=False):
        index = bisect_right(starts, mark.start()) - 1
        if mark["begins"] or mark["caused"] or mark["during"]:
            frames, link = [], link if mark["begins"] else "caused" if mark["caused"] else "during"
        elif mark["bare"]:
            found.append(Raised(mark["bare"], "", tuple(frames), lines[index][0], mark["bare"], link))
            frames, link = [], ""
        elif not mark["kind"]:
            # IPython prints the function's signature before its lines.
            source = re.sub(r"\A\(.*\)\n", "", text[mark.end() : end][:_LONGEST_LINE])
            frames.append(replace(_frame(mark), source=" ".join(source.split())))
        elif not re.search(_ONLY_NAMED, text[max(starts[index], mark.start() - 80) : mark.start()]):
            message = "\n".join(text[mark.end() : mark.end() + _LONGEST_LINE].split("\n")[:4])
            message = message.partition("Traceback (most")[0]
            shown = printable(text[mark.start() : starts[index + 1]].strip())
            found.append(Raised(mark["kind"], message, tuple(frames), lines[index][0], shown, link))
            frames, link = [], ""
    return found


def _crash(lines: list[tuple[int, str]]) -> Raised | None:
    """What faulthandler prints: the innermost frame first."""
    for index, (number, line) in reversed(list(enumerate(lines))):
        if re.search(_CRASH, line):
            after = "\n".join(text for _, text in lines[index:])
            stack = after.partition("Current thread")[2].partition("\n\n")[0]
            frames = [_frame(match) for match in re.finditer(_FRAME, stack)]
            return Raised("crash", "", tuple(reversed(frames)), number, printable(line.strip())[:400])
    return None
