"""Which Python a project is for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from doctor.knowledge.cuda import numbers
from doctor.model.errors import UsageError
from doctor.projects.files.declared import Declared
from doctor.projects.resolving import Pin, Resolver
from doctor.repair.wheels.fetch import UnresolvableError

# What the most GPU wheels are built for comes first.
PYTHONS = ("3.12", "3.11", "3.13", "3.10", "3.14", "3.9", "3.15", "3.8")
# Python 3.N came out in October of 2011 + N, and most packages had wheels for it 15 months later.
_USABLE_FROM = 2013


def pythons_for(declared: Declared, day: datetime | None = None) -> list[str]:
    """The likeliest first: the one that it names, then those of its time that it allows."""
    try:
        allowed = SpecifierSet(declared.pythons)
    except InvalidSpecifier:
        raise UsageError(
            f"{declared.file} requires Python {declared.pythons!r}, which is not a valid version range."
        ) from None
    named = [each.version for each in (declared.python, declared.hinted_python) if each]
    near = numbers(named[0])[1] if named else min(day.year - _USABLE_FROM, 12) if day else None
    order = sorted(PYTHONS, key=lambda each: abs(numbers(each)[1] - near + 0.1)) if near else PYTHONS
    fitting = [each for each in (*named, *order) if any(f"{each}.{patch}" in allowed for patch in range(30))]
    return list(dict.fromkeys([*named[: bool(declared.python)], *fitting])) or [PYTHONS[0]]


def with_most_wheels(
    resolver: Resolver, pythons: Sequence[str], resolve: Callable[[Resolver], dict[str, Pin]]
) -> tuple[Resolver, dict[str, Pin]]:
    """The first of these Pythons for which the fewest packages would have to be built."""
    best: tuple[Resolver, dict[str, Pin]] | None = None
    lacking: list[Pin] = []
    errors = []
    for each in (replace(resolver, python=python) for python in pythons):
        if best and not any(each.has_wheel(pin.requirement) for pin in lacking):
            continue
        try:
            pins = resolve(each)
        except UnresolvableError as error:
            errors.append(error)
            continue
        if best is None or _count_unbuilt(pins) < _count_unbuilt(best[1]):
            best = each, pins
            lacking = [
                pin for pin in pins.values() if not (pin.url or pin.source or each.has_wheel(pin.requirement))
            ]
    if best is None:
        # That a Python has no wheels says least about the project.
        raise min(errors, key=lambda error: "Python ABI tag" in " ".join(error.details.split()))
    return best


def _count_unbuilt(pins: dict[str, Pin]) -> tuple[bool, int]:
    return "torch" in pins and not pins["torch"].url, sum(not pin.url for pin in pins.values())
