"""The text of a project's files, and the platform that they are read for."""

import os
import re
from pathlib import Path
from typing import Any

import tomli
from packaging.markers import Marker

from doctor.model.errors import UsageError
from doctor.model.reading import read_text
from doctor.model.text import major_minor
from doctor.projects.files.declared import Position
from doctor.remote.runtime import secrets

_LARGEST_FILE = 32 * 2**20
# Every Python that a marker may be asked about, before one is chosen.
_ANY_PYTHON = [f"3.{minor}" for minor in range(6, 17)]


class Files:
    """Reads each file once."""

    def __init__(self, cpu: str = "x86_64") -> None:
        self.cpu = cpu
        self._texts: dict[str, str] = {}
        self._tables: dict[str, dict[str, Any]] = {}

    def stand_in(self, path: Path, text: str) -> None:
        """For an edit that is not made yet, or a file that was saved under another name than its tools look for."""
        self._texts[os.path.realpath(path)] = text

    def text(self, path: Path) -> str:
        if (key := os.path.realpath(path)) not in self._texts:
            self._texts[key] = read_text(str(path), str(path), _LARGEST_FILE)
            if path.suffix not in (".lock", ".py"):
                secrets.learn(self._texts[key])
        return self._texts[key]

    def table(self, path: Path) -> dict[str, Any]:
        """A TOML file. Empty where there is none."""
        if (key := os.path.realpath(path)) not in self._tables:
            try:
                self._tables[key] = (
                    tomli.loads(self.text(path)) if key in self._texts or path.exists() else {}
                )
            except (tomli.TOMLDecodeError, RecursionError) as error:
                raise UsageError(f"{path} is not valid TOML: {error}.") from None
        return self._tables[key]

    def find(self, path: Path, *keys: str, value: str = "") -> Position:
        """Where a value stands under these keys, in TOML or INI. Their parsers keep no positions."""
        text, offset = self.text(path), 0
        patterns = [rf"""(?<![\w-])(?P<it>{re.escape(key)})["']?[ \t]*[].=]""" for key in keys]
        if value := re.split(r"""[;"'\\]""", value)[0].strip():
            patterns.append(rf"""(?<![\w./-])(?P<it>{re.escape(value)})(?=[ \t]*(?:[;"'#\\]|$))""")
        for pattern in patterns:
            # The other alternative steps over comments.
            matches = re.compile(rf"(?m)(?:^|\s)#.*|{pattern}").finditer(text, offset)
            offset = next((found.start("it") for found in matches if found["it"]), offset)
        return Position(
            path, text.count("\n", 0, offset) + 1, column=offset - text.rfind("\n", 0, offset) - 1
        )

    def applies(self, marker: Marker | str | None, python: str | None = None) -> bool:
        """Whether a marker holds on Linux with this CPU, for this Python or else for any."""
        if not marker:
            return True
        marker = Marker(marker) if isinstance(marker, str) else marker
        return any(marker.evaluate(linux(each, self.cpu)) for each in ([python] if python else _ANY_PYTHON))


def linux(python: str, cpu: str) -> dict[str, Any]:
    """The values of markers."""
    return {
        "python_version": major_minor(python),
        "python_full_version": ".".join([*python.split("."), "20"][:3]),
        "platform_machine": cpu, "platform_system": "Linux", "sys_platform": "linux", "os_name": "posix",
    }  # fmt: skip


def joined(folder: Path, name: str) -> Path:
    return Path(os.path.normpath(folder / name))
