"""The records that a log matches, each with the facts of its own lines."""

from collections.abc import Iterable, Iterator

from doctor.failures.conditions import Facts, holds
from doctor.failures.facts import package_at_fault, with_derived
from doctor.failures.record import KnownFailure
from doctor.logscan.search import Sightings
from doctor.logscan.window import Hit
from doctor.model.raised import Raised
from doctor.model.structs import Frozen

_INNERMOST = 30


class Match(Frozen):
    failure: KnownFailure
    # What its own lines say. They count for more than the facts of the whole log.
    values: dict[str, str]
    # The text of those lines.
    text: str


def message_matches(failure: KnownFailure, seen: Sightings, facts: Facts) -> Iterator[tuple[Hit, Match]]:
    for hit in seen.hits(failure.sign):
        values = package_at_fault(hit.text, hit.frame) | hit.values | failure.kept_from(hit.text)
        if not failure.when or holds(failure.when, with_derived({**facts, **values})):
            yield hit, Match(failure, values, hit.text)


def error_matches(
    failures: Iterable[KnownFailure], line: str, chain: list[Raised], facts: Facts
) -> Iterator[Match]:
    """For the line of an error, which `chain` has raised."""
    frames = [frame for raised in chain for frame in raised.frames[-_INNERMOST:]]
    text = "\n".join(f"{frame.path}:{frame.function}" for frame in frames)
    for failure in failures:
        if failure.is_error_line(line, text):
            values = package_at_fault(line, frames[-1].path if frames else "") | failure.kept_from(line)
            if holds(failure.when, with_derived({**facts, **values})):
                yield Match(failure, values, line)
