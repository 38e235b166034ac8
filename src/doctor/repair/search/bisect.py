"""Finds the rungs of a ladder that work, in few tries: the dated one, and the nearest to the installed version."""

import math
from collections.abc import Callable, Iterator
from enum import IntEnum

from doctor.repair.search.candidates import Candidate, Ladder

# A ladder that has shown nothing by then makes way for the next.
_TRIES_IN_VAIN = 4


class TryResult(IntEnum):
    # No set of wheels fits, which costs no try.
    IMPOSSIBLE = 0
    SAME_FAILURE = 1
    OTHER_FAILURE = 2
    # The fault is gone, and the check fails on a second one that the moved packages have no part in.
    GETS_FURTHER = 3
    WORKS = 4


def climb(
    ladder: Ladder, attempt: Callable[[Candidate], TryResult], has_tries: Callable[[], bool]
) -> Iterator[Candidate]:
    """The best first. The next is looked for only when it is asked for."""
    given, of_the_dated = None, None
    if ladder.whole:
        if (of_the_dated := attempt(ladder.rungs[0])) >= TryResult.GETS_FURTHER:
            yield (given := ladder.rungs[0])
        ladder = ladder.whole()
    rungs, at, failures = list(ladder.rungs), ladder.first, 0
    # It doubles, so the tries in vain reach the far end of any ladder.
    stride = max(2, math.ceil((len(rungs) - at) / 7))
    patience = max(_TRIES_IN_VAIN, min(len(set(_majors(rungs))), _TRIES_IN_VAIN + 2))
    # The answer lies between these, which have been tried or are the ends.
    near, far = -1, len(rungs)
    best: tuple[TryResult, Candidate] | None = None
    while far - near > 1 and has_tries() and (best or failures < patience):
        at = max(near + 1, min(at, far - 1))
        verdict, of_the_dated = attempt(rungs[at]) if of_the_dated is None else of_the_dated, None
        if verdict == TryResult.IMPOSSIBLE:
            del rungs[at]
            far -= 1
            at -= 1 if best is None and ladder.descends and at > near + 1 else 0
            continue
        if verdict >= (best[0] if best else TryResult.GETS_FURTHER):
            best, far = (verdict, rungs[at]), at
            if not ladder.descends:
                break
            if ladder.is_dated and given is None:
                yield (given := best[1])
        elif best is None and verdict == TryResult.OTHER_FAILURE and ladder.descends and at > near + 1:
            # Too old for something else.
            far, failures = at, failures + 1
        else:
            near, failures = at, failures + 1
        if best or far < len(rungs):
            at = _between(rungs, near, far)
        elif ladder.descends:
            majors = _majors(rungs)
            at = next((n for n in range(at, far) if majors[n] != majors[at]), at + stride)
            stride *= 2
    if best and best[1] != given:
        yield best[1]


def _between(rungs: list[Candidate], near: int, far: int) -> int:
    """Things are most often removed in a new major version, so the two sides of one are tried first."""
    majors = _majors(rungs)
    between = range(near + 1, far)
    if len({majors[n] for n in (*between, far)}) == 2:
        return next((n for n in between if majors[n] == majors[far]), far - 1)
    return (near + far) // 2


def _majors(rungs: list[Candidate]) -> list[int]:
    return [rung.version.major if rung.version else 0 for rung in rungs]
