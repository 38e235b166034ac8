"""What a record holds. docs/records.md describes each key."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Literal

import re2
from packaging.requirements import Requirement

from doctor.failures.conditions import Facts, filled, holds
from doctor.logscan.signs import Sign
from doctor.logscan.templates import template
from doctor.model.instructions import KINDS, Instruction

Kind = Literal[
    "error", "warning", "symptom", "aside", "recovery", "harmless", "own-fault", "wrapper", "undecided"
]
# The strongest first.
SIGNS_OF_A_CAUSE: tuple[Kind, ...] = ("error", "warning", "symptom", "aside")
Order = Literal["alone", "first", "last", "otherwise", "also"]
# The functions of advice/computed.py.
Computed = Literal[
    "companion", "container-toolkit", "cuda-library", "driver", "driver-for-ptx", "driver-for-runtime", "gpu-memory",
    "ptxas", "system-library", "toolkit", "torch-build",
]  # fmt: skip


@dataclass(frozen=True)
class Fix:
    summary: str = ""
    # Each has one key of `instructions.KINDS`, and may have `note`, `when` and `versions`.
    steps: list[dict[str, str]] = field(default_factory=list)
    when: str = ""
    order: Order = "first"
    # That of the recipe which says the same after a scan.
    id: str = ""
    # In place of a summary and steps: shared fixes by name, the values for a recipe, or a function.
    use: str = ""
    recipe: dict[str, str] = field(default_factory=dict)
    compute: Computed | None = None

    def instructions(self, facts: Facts) -> Iterator[Instruction]:
        """The steps that apply, filled in. Raises KeyError where one needs a fact that is not known."""
        for step in self.steps:
            note, wanted = filled(step.get("note", ""), facts), step.get("versions")
            if wanted:
                program = Requirement(wanted)
                version = facts.get(program.name) or facts.get(f"{program.name}_version")
                if version and not program.specifier.contains(version, prereleases=True):
                    continue
                note = note if version else "; ".join(filter(None, [f"for {wanted}", note]))
            if holds(step.get("when", ""), facts):
                kind = next(kind for kind in KINDS if kind in step)
                yield Instruction(kind, filled(step[kind], facts), note)


@dataclass(frozen=True, eq=False)
class KnownFailure:
    id: str
    source: list[str]
    example: str
    cause: str = ""
    kind: Kind = "error"
    summary: str = ""
    # Anywhere in a log, in the notation of logscan/signs.py.
    messages: list[str] = field(default_factory=list)
    beside: list[str] = field(default_factory=list)
    unless: list[str] = field(default_factory=list)
    # Or regular expressions: one of `errors` for the last error's line, and `under` for its frames.
    errors: list[str] = field(default_factory=list)
    under: str = ""
    when: str = ""
    # The program prints it with no word of warning, and may go on.
    survivable: bool = False
    # Regular expressions whose named groups become facts, from the matched line alone.
    keeps: list[str] = field(default_factory=list)
    # For a known skew, the package whose version decides.
    provider: str = ""
    # For a recovery, the causes whose earlier signs then did not matter.
    rules_out: list[str] = field(default_factory=list)
    fix: list[Fix] = field(default_factory=list)
    # Those of its file, which follow its own.
    common_fix: list[Fix] = field(default_factory=list)
    # The file that it came from, unless it is doctor's own.
    origin: str = ""

    @cached_property
    def sign(self) -> Sign:
        return Sign(tuple(self.messages), tuple(self.beside), tuple(self.unless))

    def kept_from(self, line: str) -> dict[str, str]:
        matches = filter(None, (self._regex(pattern).search(line) for pattern in self.keeps))
        return {name: value for match in matches for name, value in match.groupdict().items() if value}

    def is_error_line(self, line: str, frames: str) -> bool:
        """`frames` holds a line `path:function` for each frame, with forward slashes."""
        is_its_line = any(self._regex(pattern).search(line) for pattern in self.errors)
        return is_its_line and bool(self._regex(self.under).search(frames))

    def compile(self) -> None:
        """Raises ValueError for a message or a regular expression that cannot be searched for."""
        try:
            for pattern in (*self.errors, self.under, *self.keeps):
                self._regex(pattern)
            messages = [template(message) for message in (*self.messages, *self.beside, *self.unless)]
            compiled = [message for message in messages if message.regex]
        except (re.error, re2.error, ValueError) as error:
            raise ValueError("one of its messages or regular expressions cannot be read") from error
        for message in compiled[: len(self.messages)]:
            if min(map(len, message.anchors)) < 4:
                raise ValueError(f"the message {message.message!r} has no fixed word to be found by")

    def _regex(self, pattern: str) -> Any:
        return _compiled(pattern, bool(self.origin))


@cache
def _compiled(pattern: str, is_outside: bool) -> Any:
    """Someone else's pattern gets RE2, whose time is linear whatever the pattern."""
    if not is_outside:
        return re.compile(pattern)
    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern, options)
