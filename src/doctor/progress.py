"""How long work tells a person what it is doing, and hears that they want it stopped."""

from typing import Literal

from doctor.diagnose.diagnosis import Report
from doctor.model.results import Applied, StageResult


class Cancelled(BaseException):
    """The person asked to stop. Like KeyboardInterrupt, no handler of errors catches it."""


class Progress:
    """Says nothing. The command line and the app each override what they show."""

    def step(self, text: str) -> None:
        """A new piece of work begins."""

    def output(self, line: str) -> None:
        """A line from a program that the step runs."""

    def log(self, line: str) -> None:
        """A line of a build's whole output, which is too long to show unasked."""

    def stage_begins(self, name: str) -> None:
        """A smoke stage begins."""

    def stage(self, result: StageResult) -> None:
        """A smoke stage has ended."""

    def scanned(self, report: Report) -> None:
        """How the place stands in the middle of a repair."""

    def objection(self, plan: Applied) -> str | None:
        """Why a disruptive plan that `--yes` does not cover must not be applied. None is consent."""
        return "This fix is disruptive. To apply it, add --yes."

    def refused_without(self, flag: Literal["--yes", "--include-busy"]) -> str:
        """A change is not made because the flag was not given. Returns the sentence that says how to insist."""
        return f"To {'install' if flag == '--yes' else 'fix it'} anyway, add {flag}."

    def checkpoint(self) -> None:
        """Called wherever stopping is safe. Raises Cancelled to stop."""
