"""What one log shows."""

from dataclasses import field

from doctor.logs.matching import Match
from doctor.logscan.outcome import LastError
from doctor.logscan.window import Window
from doctor.model.findings import Finding, RuledOut, Unknown
from doctor.model.raised import Raised
from doctor.model.structs import Struct
from doctor.tracebacks.missing_names import Lack


class Reading(Struct):
    # The root cause first.
    findings: list[Finding]
    ruled_out: list[RuledOut]
    facts: dict[str, str]
    last_error: LastError | None
    traceback: list[Raised]
    # What the last traceback says is missing, unless a known cause explains it.
    lack: Lack | None = None
    # Whether the program got going after its last error.
    went_on: bool = False
    # By cause: the records whose messages it holds.
    matches: dict[str, list[Match]] = field(default_factory=dict)
    # The last parts of the log that hold an error, and its very end.
    endings: list[Window] = field(default_factory=list)
    # No error, and no sign of health either.
    doubt: LastError | None = None
    # Those that did not load. The finding on each, where it has one, is among the warnings.
    plugins: list["Plugin"] = field(default_factory=list)


class Plugin(Struct):
    folder: str
    # Of its own lines alone, which have these numbers in the whole log.
    reading: Reading
    numbers: list[int]

    @property
    def name(self) -> str:
        return self.folder.rstrip("/").rpartition("/")[2]

    @property
    def unknown(self) -> Unknown:
        error = self.reading.last_error
        return Unknown(
            f"Why the plug-in {self.name} did not load",
            f"Its error: {error.line}" if error else "The log does not hold its error.",
        )
