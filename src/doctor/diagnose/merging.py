"""The one way in which what a log or a run shows joins what a scan has found."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

from doctor.diagnose.diagnosis import Diagnosis
from doctor.model.findings import Finding


def confirmations(shown: Finding, targets: Iterable[Diagnosis]) -> list[tuple[Diagnosis, Finding]]:
    """The scan's findings of the same fault. Where the output names a package, the scan must name it too."""
    by_package = bool(shown.subject or (shown.run and shown.run.is_blamed))
    return [
        (target, found)
        for target in targets
        for found in target.findings
        if not shown.origin and (found.key == shown.key if by_package else found.cause == shown.cause)
    ]


def merge(shown: Finding, targets: Sequence[Diagnosis], seen_in: str) -> bool:
    """Gives the scan's findings of the same fault the output's line. False where the output's finding is needed.

    The scan has read what the output only hints at, so its finding and its fixes count. Only a run can tell how
    to search for a missing name, unless the scan knows that too.
    """
    same = confirmations(shown, targets)
    if shown.run and (shown.subject or shown.run.is_blamed):
        same = [(target, found) for target, found in same if found.can_be_searched]
    for target, found in same:
        merged = found.with_evidence(f"{seen_in}: {shown.line}") if shown.line and not found.run else found
        # The run has shown that it matters. A log may be from before the last change.
        matters = shown.run and shown.severity == "error"
        merged = replace(merged, severity="error") if matters else merged
        if matters and not found.caused_by:
            target.adopt([merged])
        else:
            # A consequence keeps its place, after its root.
            target.findings = [merged if each is found else each for each in target.findings]
    return bool(same)


def adopt_shown(
    targets: Sequence[Diagnosis], shown: Iterable[Finding], also: Container[tuple[str, str]] = ()
) -> None:
    """Merges those errors of runs in these environments that `--fix` can repair, and those of `also`."""
    for finding in reversed(list(shown)):
        same = [finding, *(found for _, found in confirmations(finding, targets))]
        can_be_fixed = (
            any(fix.safety != "manual" for each in same for fix in each.fixes) or finding.key in also
        )
        if not (finding.run and finding.severity == "error" and can_be_fixed):
            continue
        if merge(finding, targets, "a check"):
            continue
        for target in targets:
            if target.environment and target.environment.name == finding.run.environment:
                target.adopt([finding])
