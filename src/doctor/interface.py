"""The Python interface: `doctor.scan` and `doctor.explain`."""

import copy
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from doctor.api import explain as logs
from doctor.api.request import Request, with_last_worked
from doctor.model.errors import DoctorError, UsageError
from doctor.model.findings import Safety, Severity
from doctor.model.text import redacted
from doctor.report import as_html
from doctor.report.as_json import report_json
from doctor.report.as_text import report_text
from doctor.report.explanation import explanation_json, explanation_text
from doctor.report.style import Style

__all__ = ["DoctorError", "Finding", "Fix", "Report", "explain", "scan"]


@dataclass(frozen=True)
class Fix:
    id: str
    safety: Safety
    summary: str
    commands: list[str]


@dataclass(frozen=True)
class Finding:
    cause: str
    severity: Severity
    summary: str
    evidence: list[str]
    fixes: list[Fix]
    # The id of the host, environment or log that has it.
    target: str


class Report:
    """Prints as the command's text, and shows as HTML in a notebook."""

    def __init__(self, document: dict[str, Any], exit_code: int, text: Callable[[Style], str]) -> None:
        self._document: dict[str, Any] = redacted(document)
        self._text = text
        self.exit_code = int(exit_code)
        # False also where there is no verdict.
        self.ok: bool = exit_code == 0
        self.verdict: str = self._document["verdict"]
        self.findings: list[Finding] = [
            _finding(finding, target["id"])
            for target in self.to_dict()["targets"]
            for finding in target["findings"]
        ]

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with --json."""
        return copy.deepcopy(self._document)

    def __repr__(self) -> str:
        return self._text(Style()).rstrip()

    def _repr_html_(self) -> str:
        return as_html.as_html(self._text(as_html.STYLE))


def scan(
    python: str | os.PathLike[str] | None = None,
    *,
    gpu: str | None = None,
    driver: str | None = None,
    model: str | os.PathLike[str] | None = None,
    ignore: Sequence[str] = (),
) -> Report:
    """Judges this machine and one environment: `python`, or else the running interpreter's. It changes nothing.

    The arguments are the command's flags. Bad input raises DoctorError.
    """
    place = sys.executable if python is None else os.fspath(python)
    request = Request(place, gpu, driver, model=None if model is None else os.fspath(model), ignore=ignore)
    report = with_last_worked(request.scan())
    return Report(report_json(report), report.exit_code, lambda style: report_text(report, style))


def explain(
    text: str | os.PathLike[str],
    *,
    python: str | os.PathLike[str] | None = None,
    gpu: str | None = None,
    driver: str | None = None,
    ignore: Sequence[str] = (),
) -> Report:
    """Names the cause in a log's text, or in the file at a Path. With `python`, a scan of that environment confirms it.

    Bad input raises DoctorError.
    """
    if isinstance(text, str) and os.path.isfile(text):
        raise UsageError(
            f"{text} is a file's name, and not a log's text. To read that file, pass a pathlib.Path."
        )
    source = logs.Source.pasted("the text", text) if isinstance(text, str) else logs.Source.file(text)
    request = Request(None if python is None else os.fspath(python), gpu, driver, ignore=ignore)
    found = logs.explain_for(request, source)
    return Report(explanation_json(found), found.exit_code, lambda style: explanation_text(found, style))


def _finding(entry: dict[str, Any], target: str) -> Finding:
    fixes = [Fix(fix["id"], fix["safety"], fix["summary"], fix["commands"]) for fix in entry["fixes"]]
    return Finding(entry["cause"], entry["severity"], entry["summary"], entry["evidence"], fixes, target)
