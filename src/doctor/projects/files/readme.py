"""What a README says about installing and starting a project. Its lines are hints, and none is ever run."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from doctor.model.errors import UsageError
from doctor.projects.files.declared import Install, Position, Python
from doctor.projects.files.installers import Session
from doctor.projects.files.texts import Files

_MOST_LINES = 160
_INSTALLS = re.compile(r"(?m)(?:^[ \t$>!]*|`)((?:pip3?|python3? -m pip|uv|conda|mamba) (?:\\\n|[^`\n])*)")
_STARTS = re.compile(
    r"(?:\bpython3?|\btorchrun|\baccelerate launch|\bdeepspeed|\bstreamlit run|\bgradio)[ \t]"
    r"(?:[^\n`]{0,300}?[ \t])??(?:-m (?P<module>[\w.]{1,200})|(?P<file>[\w./-]{1,200}\.py))\b"
)


def install_hints(files: Files, folder: Path) -> tuple[list[Install], Python | None]:
    """Each line is read alone, since a README offers alternatives and leaves parts to the reader."""
    session, python = Session(files), None
    for path in _pages(folder):
        text = files.text(path)
        for found in islice(_INSTALLS.finditer(text), _MOST_LINES):
            with suppress(UsageError, ValueError):
                session.run(found[1], Position(path, text.count("\n", 0, found.start()) + 1))
            python = python or session.python
    return [install for install in session.installs if install.lines], python


def starts(files: Files, folder: Path) -> Iterator[list[str]]:
    """What follows `python` in each command that starts something: a file, or `-m` and a module."""
    for path in _pages(folder):
        for found in islice(_STARTS.finditer(files.text(path).replace("\\\n", " ")), _MOST_LINES):
            yield ["-m", found["module"]] if found["module"] else [found["file"]]


def meant_among(files: Files, folder: Path, inner: list[Path]) -> Path | None:
    """The one of these subfolders that its commands are about. A README often leaves out the `cd`."""
    scripts = [words[0] for words in starts(files, folder)]
    lines = " ".join(found[1] for path in _pages(folder) for found in _INSTALLS.finditer(files.text(path)))
    named = Counter(re.findall(r"[\w.-]+", lines))
    votes = {
        each: (
            sum((each / name).is_file() or name.startswith(f"{each.name}/") for name in scripts),
            named[each.name],
        )
        for each in inner
    }
    best = [each for each in inner if votes[each] == max(votes.values())]
    return best[0] if len(best) == 1 else None


def _pages(folder: Path) -> list[Path]:
    pages = (*sorted(folder.glob("[Rr][Ee][Aa][Dd][Mm][Ee].md")), folder / "INSTALL.md")
    return list(filter(Path.is_file, pages))
