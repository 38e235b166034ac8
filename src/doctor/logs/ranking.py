"""Decides which of the known failures in a log is the root cause, which follow from it, and which do not matter."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from doctor.causes import all_causes
from doctor.failures.conditions import Facts, filled
from doctor.failures.facts import with_derived
from doctor.failures.record import SIGNS_OF_A_CAUSE, KnownFailure
from doctor.logs.matching import Match, message_matches
from doctor.logscan.outcome import USED_GPU, WENT_ON, LastError
from doctor.logscan.search import Sightings
from doctor.logscan.window import Hit
from doctor.model.findings import Finding, RuledOut
from doctor.model.structs import Struct

_LONGEST_EXCEPTION_NAME = 40


class _Clue(Struct):
    hit: Hit
    match: Match
    # The position of the last match of its record.
    last: int

    @property
    def failure(self) -> KnownFailure:
        return self.match.failure

    @property
    def in_warning(self) -> bool:
        return self.hit.in_warning or self.failure.survivable

    @property
    def is_failure(self) -> bool:
        return self.failure.kind in ("error", "symptom") and not self.in_warning

    @property
    def rank(self) -> tuple[int, bool, int]:
        return SIGNS_OF_A_CAUSE.index(self.failure.kind), self.in_warning, self.hit.position


class Ranking:
    def __init__(
        self, failures: Sequence[KnownFailure], seen: Sightings, facts: Facts, error: LastError | None
    ) -> None:
        self._seen, self._facts, self._error = seen, facts, error
        self._went_on = seen.last(WENT_ON)
        self._matched = [
            _Clue(hit, match, seen.last(failure.sign))
            for failure in failures
            for hit, match in message_matches(failure, seen, facts)
        ]
        self.findings: list[Finding] = []
        # By cause: the records that its advice comes from.
        self.matches: dict[str, list[Match]] = {}
        self._ruled_out: list[tuple[Hit, str]] = []
        clues = sorted(self._of_kind(*SIGNS_OF_A_CAUSE), key=lambda clue: clue.rank)
        proofs = [clue for clue in clues if clue.failure.kind == "error" and self._stopped(clue)]
        self._last_stop = max((clue.last for clue in proofs), default=-1)
        self._judge(clues)

    @property
    def ruled_out(self) -> list[RuledOut]:
        lines = list(self._ruled_out)
        has_error = bool(self.findings) and self.findings[0].severity == "error"
        noise = self._of_kind("harmless", "own-fault", *(["wrapper"] if has_error else []))
        for clue in {clue.failure: clue for clue in reversed(list(noise))}.values():
            if clue.failure.kind == "wrapper":
                lines.append((clue.hit, f"A consequence of line {self.findings[0].line_number}."))
            else:
                lines.append((clue.hit, summary_of(clue.failure, {**self._facts, **clue.match.values})))
        shown = {finding.line for finding in self.findings}
        lines.sort(key=lambda line: line[0].position)
        once = {hit.line: (hit, why) for hit, why in lines if hit.line not in shown}
        return [RuledOut(hit.line, why, line_number=hit.line_number) for hit, why in once.values()]

    def _of_kind(self, *kinds: str) -> Iterator[_Clue]:
        return (clue for clue in self._matched if clue.failure.kind in kinds)

    def _judge(self, clues: list[_Clue]) -> None:
        by_cause: dict[str, list[_Clue]] = {}
        for clue in clues:
            by_cause.setdefault(clue.failure.cause, []).append(clue)
        kept: list[list[_Clue]] = []
        for own in by_cause.values():
            if why := self._why_not(own, [other[0] for other in kept]):
                self._ruled_out.append((own[0].hit, why))
            else:
                kept.append(own)
        found = {f.cause: f for f in sorted(map(self._finding, kept), key=lambda f: f.severity != "error")}
        for name in found:
            for root in found:
                if name in all_causes()[root].explains and found[root].caused_by != name:
                    found[name] = replace(found[name], caused_by=found[name].caused_by or root)
                    if found[name].severity == "error":
                        found[root] = replace(found[root], severity="error")
        self.findings = sorted(found.values(), key=lambda f: (f.severity != "error", bool(f.caused_by)))

    def _why_not(self, own: list[_Clue], stronger: list[_Clue]) -> str | None:
        best, error = own[0], self._error
        stopped, kind = any(map(self._stopped, own)), best.failure.kind
        doubtful = not stopped or kind == "symptom"
        if doubtful and error and error.unrelated and error.position > best.hit.position:
            return f"The program continued, and line {error.line_number} is an error of another kind."
        last = max(clue.last for clue in own)
        if not (error and error.is_exception and error.line_number in (clue.hit.line_number for clue in own)):
            for later in self._of_kind("recovery"):
                if best.failure.cause in later.failure.rules_out and later.last > last:
                    return later.failure.summary
        if kind == "aside" or (kind == "symptom" and not stopped):
            if stronger or USED_GPU in self._seen.of:
                return "A library that the program does not use says this, and the program continued."
        elif kind == "symptom":
            for root in stronger:
                if self._stopped(root) or (root.failure.kind == "error" and root.in_warning):
                    return f"A consequence of line {root.hit.line_number}."
        return None

    def _finding(self, own: list[_Clue]) -> Finding:
        best = own[0]
        # A warning that the program went on from does not change the advice for the error that stopped it.
        counting = [clue for clue in own if clue.is_failure or not best.is_failure]
        self.matches[best.failure.cause] = [clue.match for clue in counting]
        values = {name: value for clue in reversed(own) for name, value in clue.match.values.items()}
        others = {
            clue.failure.summary: clue.hit
            for clue in reversed(own)
            if clue.hit.line != best.hit.line and clue.failure.summary != best.failure.summary
        }
        return Finding(
            "error" if any(map(self._was_fatal, own)) else "warning",
            summary_of(best.failure, {**self._facts, **values}),
            evidence=[f"line {hit.line_number}: {hit.line}" for hit in (best.hit, *others.values())][:3],
            cause=best.failure.cause,
            line_number=best.hit.line_number,
            line=best.hit.line,
        )

    def _stopped(self, clue: _Clue) -> bool:
        return clue.is_failure and self._went_on < clue.last

    def _was_fatal(self, clue: _Clue) -> bool:
        """A fault that the program went on from counts when it failed later, and nothing else explains that."""
        if self._stopped(clue):
            return True
        error = self._error
        if clue.failure.kind in ("warning", "aside") or error is None or error.unrelated:
            return False
        if error.lacks_a_name and error.line_number != clue.hit.line_number:
            return False
        # The same words can be logged and survived, or be the exception that ends the program.
        is_raised = 0 <= clue.last - error.position <= _LONGEST_EXCEPTION_NAME or (
            error.is_exception and error.line_number == clue.hit.line_number and not clue.hit.in_warning
        )
        if is_raised and clue.failure.survivable and self._went_on < error.position:
            return True
        return error.position > max(self._went_on, clue.hit.position) and self._last_stop < clue.hit.position


def summary_of(failure: KnownFailure, facts: Facts) -> str:
    """Where the log does not give one of its values, the cause's title stands in."""
    try:
        return filled(failure.summary, with_derived(facts))
    except KeyError:
        return all_causes()[failure.cause].title if failure.cause else "It is harmless."
