"""Finds a failed build's first real error, and what is known about it."""

import re
from typing import Any

from doctor.failures.files import known_failures
from doctor.knowledge import table
from doctor.knowledge.cuda import numbers
from doctor.logscan.search import Searcher
from doctor.model.errors import DoctorError
from doctor.model.snapshot.environment import Environment
from doctor.model.text import major_minor
from doctor.stack.context import CheckContext, described
from doctor.stack.fix_values import hardware_of
from doctor.stack.torch_choice import choices

NO_SPACE = "No space left on device|Disk quota exceeded"
NO_MEMORY = r"\bKilled\b|signal 9|[Oo]ut of memory|allocate memory|MemoryError|failed to map segment|\(\):  std::bad_al"
DISK_IS_FULL = "The disk is full. Free some space, or set DOCTOR_CACHE_DIR to a folder on a larger disk."
_TOOLS_ERROR = r"(?:\berror|\bfatal) *:|\bld\b[^:]*: (?!.*(?:warning|in function))|undefined reference"
# These only say that another program has failed.
_ECHO = r"^error: command|^collect2|ninja: (?!error)|Error compiling objects|CalledProcessError"


class BuildError(DoctorError):
    def __init__(self, source: object, why: str) -> None:
        super().__init__(f"{source} could not be built. {why}")
        self.why = why


def first_error(output: str) -> str:
    """A compiler's or linker's first, or else the exception that ended the build."""
    _, failed, after = output.partition("\nFAILED: ")
    lines = [line.strip() for line in (after or output).splitlines() if line.strip()]
    real = [line for line in lines if not re.search(_ECHO, line) and " -o " not in line]
    raised = [line for line in real if re.match(r"[\w.]*(?:Error|Exception|Exit)\b", line)]
    compilers = [line for line in real if re.search(f"{_TOOLS_ERROR}|{NO_MEMORY}", line)]
    # nvcc goes on with a file that was cut short, and fails in some other way first.
    full = [line for line in output.splitlines() if re.search(NO_SPACE, line)]
    killed = ["Killed"] if failed and after.startswith("[code=137]") else []
    likeliest = [*full, *killed, *compilers, *reversed(raised), *reversed(lines)]
    return likeliest[0] if likeliest else "It printed nothing."


def retry_for(error: str) -> tuple[str, dict[str, Any]]:
    """The summary of the record that matches it, and that record's row in knowledge/building.toml."""
    rows = table("building")["retry"]
    records = [failure for failure in known_failures() if failure.id in rows]
    seen = Searcher([record.sign for record in records]).search([f"{error}\n".encode()])
    return next(((record.summary, rows[record.id]) for record in records if seen.hits(record.sign)), ("", {}))


def older_torch(context: CheckContext, environment: Environment, versions: str) -> str:
    """What to do about a source that only these releases of torch can build."""
    is_known, gpus = versions != "older", described(context.gpus)
    if not is_known and environment.torch:
        versions = "<" + major_minor(environment.torch.version)
    suitable = choices(environment, hardware_of(context, environment), wanted=versions)
    if not (found := [each.build.version for each in suitable]):
        return (
            f"It may build with torch{versions}, but doctor knows no such torch for {gpus} and this Python."
        )
    version = (max if is_known else min)(found, key=numbers)
    return f"It may build with torch {version}, which suits {gpus}: first run `doctor install torch=={version} --yes`."
