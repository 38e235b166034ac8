"""Finds the plug-ins that a program could not load, and went on without."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

import re2

from doctor.logscan.tracebacks import exceptions_in, lines_between
from doctor.logscan.window import Window
from doctor.model.raised import Raised

# ComfyUI has custom_nodes, the web UIs have extensions.
_FOLDERS = "custom_nodes|extensions|plugins"
_MENTION = rf"(?:{_FOLDERS})[/\\]|module for custom nodes".encode()
# What ComfyUI's load_custom_node prints after the traceback.
_GIVEN_UP = r"Cannot import (?P<folder>.{1,400}?) module for custom nodes: ?(?P<message>.*)"
_LISTED = r"seconds \((?:IMPORT|PRESTARTUP) FAILED\): (.{1,400}?)(?= +[\d.]+ seconds|$)"
_BEGINS = r"(?=Traceback \(most|Cannot import |Import times for|\*\*\* Error)"
_LINES_BEFORE, _LINES_AFTER, _MOST_LINES, _MOST_PLUGINS = 100, 400, 20_000, 100


class FailedLoad(NamedTuple):
    folder: str
    # Each with its number in the log.
    lines: list[tuple[int, str]]
    # The line in which the program says that it goes on without it.
    given_up_on: int = 0

    @property
    def numbers(self) -> range:
        return range(self.lines[0][0], max(self.lines[-1][0], self.given_up_on) + 1)


def failed_loads(endings: list[Window]) -> list[FailedLoad]:
    mentions = [
        window.first_line + window.text.count(b"\n", 0, place)
        for window in endings
        if (places := [match.start() for match in re2.finditer(_MENTION, window.text)])
        for place in (places[0], places[-1])
    ]
    if not mentions:
        return []
    first = min(mentions) - _LINES_BEFORE
    lines = lines_between(endings, first, min(max(mentions) + _LINES_AFTER, first + _MOST_LINES))
    # A pasted log may have all of it on one line.
    lines = [(number, part) for number, text in lines for part in re.split(_BEGINS, text)]
    found = {load.folder: load for load in _by_tracebacks(lines)}
    for index, (number, text) in enumerate(lines):
        joined = " ".join([text, *(each for _, each in lines[index + 1 : index + 3] if "nodes:" not in text)])
        if text.startswith("Cannot import") and (given_up := re.match(_GIVEN_UP, joined)):
            folder = given_up["folder"].replace("//", "/")
            # The traceback may name the folder by another path, through a link.
            own = next((each for each in found if each.split("/")[-1] == folder.split("/")[-1]), folder)
            load = found.get(own) or FailedLoad(folder, [(number, f"ImportError: {given_up['message']}")])
            found[own] = load._replace(given_up_on=number)
        elif listed := re.search(_LISTED, text):
            folder = listed[1].strip().replace("//", "/")
            if all(each.split("/")[-1] != folder.split("/")[-1] for each in found):
                found[folder] = FailedLoad(folder, [(number, "")], number)
    return sorted(found.values(), key=lambda load: load.lines[0][0])[:_MOST_PLUGINS]


def _by_tracebacks(lines: list[tuple[int, str]]) -> Iterator[FailedLoad]:
    first, after = 0, -1
    for raised in exceptions_in([(index, text) for index, (_, text) in enumerate(lines)]):
        if not raised.link:
            between = range(raised.line_number, after, -1)
            first = next((n for n in between if "Traceback (most" in lines[n][1]), after + 1)
        after = raised.line_number
        # A wrapped message goes on in the next lines.
        rest = takewhile(
            lambda line: line[1].strip() and not re.match(_BEGINS, line[1]), lines[after + 1 : after + 4]
        )
        if (folder := _folder_in(raised)) and first <= after:
            yield FailedLoad(folder, [*lines[first : after + 1], *rest])


def _folder_in(raised: Raised) -> str:
    """A traceback that begins inside a plug-in was printed by the plug-in itself, which has then loaded."""
    for index, frame in enumerate(raised.frames):
        if frame.is_own and (inside := re.match(rf"(?:.*?/)?(?:{_FOLDERS})/+[^/]+", frame.path)):
            is_loaded = (
                index and frame.function == "<module>" and raised.frames[index - 1].function != "<module>"
            )
            return inside[0].replace("//", "/") if is_loaded else ""
    return ""
