"""What `doctor run` found out about a command."""

import signal
from dataclasses import field

from doctor.diagnose.diagnosis import Report
from doctor.model.runs import ProcessExit
from doctor.model.structs import Struct


class CommandReport(Struct):
    words: list[str]
    ending: ProcessExit
    runs: int = 1
    # Empty for a command that worked at once.
    report: Report = field(default_factory=lambda: Report([]))
    # The summary of the finding that explains its failure.
    cause: str = ""
    # The ids of the causes that its output shows, or that may lie behind it.
    suspected_causes: set[str] = field(default_factory=set)
    last_error: str = ""
    notes: list[str] = field(default_factory=list)
    # The plug-ins that did not load in the last run, and those of them whose fault has been repaired since.
    failed_plugins: list[str] = field(default_factory=list)
    repaired_plugins: list[str] = field(default_factory=list)

    @property
    def how_it_ended(self) -> str:
        status = self.ending.status
        if status < 0:
            return f"was ended by a signal ({signal.strsignal(-status)})"
        return f"exited with {status}"
