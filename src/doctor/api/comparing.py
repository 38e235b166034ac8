"""`doctor diff`: two places, or one with how it was when it last worked."""

import contextlib
import os
import re
from collections.abc import Sequence

from doctor.api.choosing import choose, why_unread
from doctor.api.scanning import log_in, scan_report
from doctor.diagnose.comparing import compare
from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.diagnose.engine import diagnose
from doctor.model.differences import Comparison, LastWorked
from doctor.model.errors import UsageError
from doctor.model.options import Selection
from doctor.model.snapshot import remembered
from doctor.model.text import command_line, listed
from doctor.stack.context import Assumptions


def compare_named(names: list[str], selection: Selection, assumed: Assumptions) -> Comparison:
    """One snapshot alone is compared with the same environment now."""
    for place in [_place(name, selection) for name in names] or [selection]:
        log_in(place)
    if not names:
        return since_it_worked(_meant(scan_report(selection, assumed), selection))
    first, *others = (scan_report(_place(name, selection), assumed) for name in names)
    if others:
        return _compared(names[0], first, names[1], others[0])
    target = _one(names[0], first, [])
    if not _place(names[0], selection).snapshots:
        return since_it_worked(target)
    if not selection.names_a_place and target.environment:
        selection = selection._replace(pythons=[target.environment.python])
    log_in(selection)
    return _compared(names[0], first, "now", scan_report(selection, assumed))


def compare_with(name: str, target: Diagnosis, selection: Selection) -> Comparison:
    """For a place that has been scanned."""
    assert target.context
    place = _place(name, selection._replace(pythons=()))
    other = _one(name, scan_report(place, target.context.assumed), [target])
    return Comparison(name, target.name, compare(other, target))


def since_it_worked(target: Diagnosis, words: Sequence[str] | None = None) -> Comparison:
    """Since this command worked. Without one: the command that has last failed, or else whatever worked last."""
    found = _recalled(target, words)
    if not (found and target.context):
        raise UsageError(
            f"doctor has not seen {target.name} work. A `doctor smoke` or `doctor run` that passes is remembered; "
            "`doctor diff A B` compares two places."
        )
    then = diagnose(found.snapshot, target.context.assumed).targets[-1]
    return Comparison(f"{found.when:%Y-%m-%d %H:%M}", target.name, compare(then, target), found.command)


def note_last_worked(report: Report, words: Sequence[str] | None = None) -> None:
    """For the environments that have errors, or whose machines have. With the `words` that have failed, for all."""
    failing = {target.id for target in report.targets if words or target.status == "error"}
    for target in report.targets:
        if target.environment and target.context and failing & {target.id, target.parent, target.host_id}:
            with contextlib.suppress(UsageError):
                found = since_it_worked(target, words)
                command = command_line(["doctor", "diff", *target.arguments(assumed=False)])
                first = "".join(map(str, found.differences[:1]))
                what = "The command" if words else f"`{found.worked}`" if found.worked else "It"
                target.last_worked = LastWorked(found.a, len(found.differences), first, command, what)


def _recalled(target: Diagnosis, words: Sequence[str] | None = None) -> remembered.Record | None:
    if not (target.context and target.environment):
        return None
    return remembered.recall(target.context.machine, target.environment, words)


def _place(name: str, selection: Selection) -> Selection:
    """`--python` chooses inside a snapshot, a container or a host."""
    start = selection._replace(programs=(), inner={}, hosts=(), snapshots=())
    path, (prefix, colon, rest) = os.path.expanduser(name), name.partition(":")
    is_python = re.match(r"python|pypy", os.path.basename(path)) and os.access(path, os.X_OK)
    if is_python or os.path.isdir(path):
        return start._replace(pythons=[name])
    if os.path.exists(path) or name == "-":
        return start._replace(snapshots=[path])
    if colon and prefix in ("container", "image") and rest[:1].isalnum():
        return start._replace(inner={prefix: [rest]})
    if colon and prefix and "/" not in prefix:
        return start._replace(hosts=[prefix], host_kind="ssh", pythons=[rest] if rest else selection.pythons)
    if re.fullmatch(r"\w[\w.-]*", name) and not name.endswith((".json", ".gz")):
        return start._replace(inner={"container": [name]})
    raise UsageError(f"{name} does not exist. Name a snapshot, an environment, a container or HOST:PATH.")


def _compared(a: str, ours: Report, b: str, theirs: Report) -> Comparison:
    return Comparison(a, b, compare(_one(a, ours, theirs.targets), _one(b, theirs, ours.targets)))


def _one(name: str, report: Report, others: list[Diagnosis]) -> Diagnosis:
    """Its only environment, or the one that the other side has too; else its machine."""
    found = [target for target in report.targets if target.kind == "environment"]
    shared = [target for target in found if target.name in {other.name for other in others}]
    # Without a match, the one that was meant may be any that could not be read.
    for target in shared if len(shared) == 1 else report.targets:
        if why := why_unread(target):
            raise UsageError(f"Cannot compare {name}: {why}")
    if len(shared) == 1:
        return shared[0]
    if len(found) > 1:
        raise UsageError(f"{name} holds {listed(t.name for t in found[:4])}. Choose one with --python PATH.")
    return found[0] if found else report.targets[-1]


def _meant(report: Report, selection: Selection) -> Diagnosis:
    if not (selection.names_a_place or selection.snapshots):
        chosen = choose(report, selection, "doctor diff", lambda target: bool(_recalled(target)))
        report = report.with_ancestors(
            [*chosen, *(inner for each in chosen for inner in report.children_of(each))]
        )
    return _one("That place", report, [])
