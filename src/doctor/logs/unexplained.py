"""What can be said of a failure that no cause explains."""

import re

from doctor.advice.log_context import LogContext
from doctor.advice.other_makers import pointer
from doctor.failures.files import known_failures
from doctor.logs.advising import offers_of, stated_fix
from doctor.logs.matching import error_matches
from doctor.logs.reading import Reading
from doctor.model.structs import Frozen
from doctor.tracebacks.missing_names import raising_folder


class Unexplained(Frozen):
    # Of the root exception, or else of the last error.
    line_number: int
    line: str
    # The folder under site-packages of the innermost frame.
    package: str | None
    next_step: str
    # False for a line that only shows a hang, or work on the CPU.
    is_error: bool = True
    # The id of the record that gave the next step.
    record: str = ""


def unexplained(reading: Reading) -> Unexplained | None:
    failure = reading.last_error
    # A program that goes on after a failed import has lost whatever needed that import.
    if failure and reading.went_on and not re.search(r"(?:Import|ModuleNotFound)Error", failure.line):
        failure = None
    error = failure or reading.doubt
    if error is None or any(found.severity == "error" for found in reading.findings):
        return None
    root = reading.traceback[0] if failure and reading.traceback else None
    package = (root and raising_folder(root)) or None
    number, line = (root.line_number, root.line) if root else (error.line_number, error.line)
    own = {"package": package, "unrelated": error.unrelated and "yes"}
    facts = reading.facts | {name: value for name, value in own.items() if isinstance(value, str)}
    records = known_failures("undecided")
    match = next(error_matches(records, line, [], facts), None)
    log = LogContext("", (match.values if match else {}) | facts)
    step = offers_of([*(match.failure.fix if match else ()), *records[0].common_fix], log)[0].summary
    if stated := stated_fix(line):
        step = f"The message names a fix: `{log.shell.lines([stated])[0]}`. {step}"
    if "maker" in facts:
        step = f"{step} {pointer(facts['maker'])}"
    return Unexplained(number, line, package, step, failure is not None, match.failure.id if match else "")
