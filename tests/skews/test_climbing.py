import pytest
from packaging.version import Version

from doctor.repair.search.bisect import TryResult, climb
from doctor.repair.search.candidates import Candidate, Ladder
from doctor.repair.wheels.resolving import Request

RUNGS = [Candidate("lib", Request([]), Version(f"1.{minor}")) for minor in range(20)][::-1]


@pytest.mark.parametrize("first", [0, 10, 19])
@pytest.mark.parametrize("newest", range(12, 20))
def test_the_newest_that_works_is_found_from_any_start(first, newest):
    tried = []

    def attempt(candidate):
        tried.append(minor := candidate.version.minor)
        if minor == 11:
            return TryResult.IMPOSSIBLE
        return (
            TryResult.SAME_FAILURE
            if minor > newest
            else TryResult.WORKS
            if minor > 3
            else TryResult.OTHER_FAILURE
        )

    (found,) = climb(Ladder(RUNGS, first, descends=True), attempt, lambda: True)
    assert found.version.minor == newest and len(tried) == len(set(tried)) <= 8


def test_the_dated_version_comes_first_and_the_newest_only_if_asked_for():
    tried = []

    def attempt(candidate):
        tried.append(minor := candidate.version.minor)
        return TryResult.SAME_FAILURE if minor > 14 else TryResult.WORKS

    found = climb(Ladder(RUNGS, 10, descends=True, is_dated=True), attempt, lambda: True)
    assert (next(found).version.minor, tried) == (9, [9])
    assert [candidate.version.minor for candidate in found] == [14]


def test_the_search_reaches_the_far_end_of_a_long_ladder():
    rungs = [Candidate("lib", Request([]), Version(f"1.{minor}")) for minor in range(90)][::-1]
    tried = []

    def attempt(candidate):
        tried.append(candidate)
        return TryResult.WORKS if candidate.version.minor <= 2 else TryResult.SAME_FAILURE

    (found,) = climb(Ladder(rungs, descends=True), attempt, lambda: len(tried) < 12)
    assert found.version.minor == 2


@pytest.mark.parametrize("newest", [14, 5])
def test_other_releases_are_listed_only_after_the_dated_one_was_tried(newest):
    events = []

    def attempt(candidate):
        events.append(minor := candidate.version.minor)
        return TryResult.SAME_FAILURE if minor > newest else TryResult.WORKS

    def whole():
        events.append("listed")
        return Ladder(RUNGS, 10, descends=True, is_dated=True)

    found = [each.version.minor for each in climb(Ladder(RUNGS[10:11], whole=whole), attempt, lambda: True)]
    assert found[-1] == newest and (found[0] == 9) == (newest > 9)
    assert events[:2] == [9, "listed"] and events.count(9) == 1
