"""What fixes and smoke stages came to."""

from dataclasses import field
from datetime import UTC, datetime
from typing import Literal

from doctor.model.findings import Finding, Safety
from doctor.model.structs import Struct

Outcome = Literal["planned", "fixed", "worked-around", "rolled-back", "failed", "skipped"]
Proof = Literal["gpu", "compile", "scan"]
# Stands in place of a run's name for the downloads that an interrupted fix left.
LEFTOVERS = "staging"


class Applied(Struct):
    fix: str
    cause: str
    outcome: Outcome
    summary: str = ""
    safety: Safety = "safe"
    run: str | None = None
    proof: Proof | None = None
    # Why it was skipped, failed or rolled back.
    detail: str = ""
    # Exactly what changes, and what else the person should know.
    changes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    download_bytes: int | None = None
    # Where a project's files would bring the fault back: the command that changes them.
    make_it_last: str | None = None
    # The new version of each package that it installs, and None for each that it removes.
    packages: dict[str, str | None] = field(default_factory=dict)


class StageResult(Struct):
    stage: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    on_gpu: bool = False
    # The end of what a failed stage printed, and the causes in it.
    output: str = ""
    findings: list[Finding] = field(default_factory=list)
    passed_in_part: bool = False
    # The top modules that were loaded when it passed.
    imported: list[str] = field(default_factory=list, repr=False)


class Start(Struct):
    """How to use a project that has been installed."""

    # The likeliest first. Each has found all that it needs at its start.
    commands: list[str] = field(default_factory=list)
    # A requirements file with every version.
    lock: str | None = None
    # What the project uses only on some paths, and is not there.
    doubts: list[str] = field(default_factory=list)


class PastFix(Struct):
    fix: str = ""
    cause: str = ""
    summary: str = ""


class PastRun(Struct):
    run: str
    started: str = ""
    state: str = "applied"
    fixes: list[PastFix] = field(default_factory=list)
    backup_bytes: int = 0
    # The same for all the runs that one `--fix` made. Empty in an older journal.
    rollout: str = ""


def new_rollout() -> str:
    """The time on this machine, since the hosts' clocks may differ. It sorts with a run's `started`."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
