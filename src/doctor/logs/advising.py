"""A log's finding with its fixes: those of the records that matched, printed for the log's shell and place."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from doctor.advice.computed import computed
from doctor.advice.log_context import LogContext
from doctor.advice.log_pins import usable
from doctor.advice.other_makers import for_the_maker, pointer
from doctor.failures.conditions import Facts, filled, holds
from doctor.failures.files import shared_fixes
from doctor.failures.record import Fix, KnownFailure, Order
from doctor.logs.matching import Match, error_matches
from doctor.logs.ranking import summary_of
from doctor.logscan.outcome import LastError
from doctor.model.findings import Finding, Offer, Severity
from doctor.model.instructions import Instruction
from doctor.model.raised import Raised

_MOST_OFFERS = 5
_OF_A_PACKAGE = ("package-missing", "version-skew", "package-conflict")
_PIP_COMMAND = (
    r"pip3? install ((?:(?:-U|--upgrade|--force-reinstall) )*)"
    r"""['"]?(\w[\w.-]*+(?:\[[\w,-]+\])?(?:[<>=]=?\d[\w.]*\w)?)(?![+:/])(?!.{0,80}(?:index-url|-f |-i ))"""
)


def advised(finding: Finding, facts: Facts, matches: Sequence[Match], message: str = "") -> Finding:
    """`matches` has the record that decided first. The finding's own fixes follow those of the records.

    A log may come from another machine, so each fix has its commands.
    """
    values = {name: value for match in reversed(matches) for name, value in match.values.items()}
    record = matches[0].failure if matches else None
    if not (record and record.origin) and (as_cuda_build := for_the_maker(finding, facts)):
        log = LogContext(as_cuda_build.cause, {**facts, **values})
        offers = offers_of(shared_fixes("cuda-build-on-another-maker"), log)
        return replace(as_cuda_build, fixes=offers or [log.by_hand(pointer(facts["maker"]))])
    log = LogContext(finding.cause, {**facts, **values})
    own = [fix for failure in dict.fromkeys(match.failure for match in matches) for fix in failure.fix]
    if finding.fixes:
        offers = [*offers_of(own, log), *printed(finding.fixes, log)]
    else:
        offers = offers_of([*own, *(record.common_fix if record else ())], log)
    stated = stated_fix(message or matches[0].text) if finding.cause in _OF_A_PACKAGE else None
    if stated and _wanted(stated) not in " ".join(_wanted(each) for o in offers for each in o.by_hand):
        offers = [*printed([log.by_hand("Do as the message says.", stated)], log), *offers]
    last_resort = "Run `doctor` on that machine: the fix depends on what is installed there."
    offers = offers or [log.by_hand(pointer(facts["maker"]) if "maker" in facts else last_resort)]
    finding = replace(finding, fixes=offers)
    return replace(finding, record=record.id, origin=record.origin) if record else finding


def finding_on(match: Match, number: int, line: str, facts: Facts, severity: Severity = "error") -> Finding:
    """The finding of one record on one line."""
    summary, evidence = summary_of(match.failure, {**facts, **match.values}), [f"line {number}: {line}"]
    found = Finding(severity, summary, evidence, cause=match.failure.cause, line_number=number, line=line)
    return advised(found, facts, [match])


def last_error_finding(
    failures: Sequence[KnownFailure], error: LastError, traceback: list[Raised], facts: Facts
) -> Finding | None:
    """Judges the error that a log ends with by its class, the code that raised it and the log's facts."""
    lines = [*((raised.line_number, raised.line) for raised in traceback), (error.line_number, error.line)]
    # A wrapper ends with a colon, and gives the error that it has caught on a later line.
    for raised in (raised for raised in traceback if raised.line.endswith(":")):
        later = enumerate(raised.message.split("\n"), raised.line_number)
        lines += [(number, text.strip()) for number, text in later if text.strip()][1:2]
    for number, line in lines:
        for match in error_matches(failures, line, traceback, facts):
            return finding_on(match, number, line, facts)
    return None


def offers_of(fixes: Sequence[Fix], log: LogContext) -> list[Offer]:
    def of_order(order: Order) -> Iterator[list[Offer]]:
        applying = (fix for fix in fixes if fix.order == order and holds(fix.when, log.facts))
        return filter(None, (printed(_filled(fix, log), log) for fix in applying))

    usual = (offer for order in ("first", "last") for offers in of_order(order) for offer in offers)
    chosen = next(of_order("alone"), None) or list(usual) or next(of_order("otherwise"), [])
    once = {(offer.summary, *offer.instructions): offer for offer in chosen}
    return [*list(once.values())[:_MOST_OFFERS], *next(of_order("also"), [])]


def printed(offers: Iterable[Offer], log: LogContext) -> list[Offer]:
    """Leaves out a fix of which no step exists in the log's place."""
    checked = (usable(offer, log) for offer in offers)
    found = (replace(offer, instructions=log.shell.lines(offer.by_hand)) for offer in checked)
    return [offer for offer in found if offer.instructions or not offer.by_hand]


def stated_fix(message: str) -> Instruction | None:
    """The pip command in an error's own message. Only plain names on the index count."""
    if not (found := re.search(_PIP_COMMAND, message)):
        return None
    wanted = found[2].rstrip(".")
    quoted = wanted if re.fullmatch(r"[\w.-]+", wanted) else f'"{wanted}"'
    return Instruction("pip", f"install {found[1]}{quoted}")


def _wanted(instruction: Instruction) -> str:
    return instruction.text.rpartition(" ")[2].strip("\"'").replace("_", "-")


def _filled(fix: Fix, log: LogContext) -> Iterator[Offer]:
    if fix.compute:
        yield from computed(fix.compute, log)
        return
    # A fix that needs a fact which the log does not give is not offered.
    with suppress(KeyError):
        if fix.recipe:
            yield from log.recipes({name: filled(value, log.facts) for name, value in fix.recipe.items()})
        else:
            offer = log.by_hand(filled(fix.summary, log.facts), *fix.instructions(log.facts))
            yield replace(offer, id=fix.id or offer.id)
