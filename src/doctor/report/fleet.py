"""The report on many hosts: what they have in common is said once."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.model.codec import encode
from doctor.model.findings import Finding
from doctor.model.results import Applied
from doctor.model.text import counted, listed
from doctor.report.as_json import report_json
from doctor.report.as_markdown import report_markdown
from doctor.report.as_text import Writer
from doctor.report.fleet_summary import HEALTHY, Difference, Group, Summary, from_home, summarize, where_of
from doctor.report.style import Style
from doctor.transport.host_ranges import fold

__all__ = ["difference_text", "fleet_json", "fleet_markdown", "fleet_text", "fold", "headline"]

Fold = Callable[[Sequence[str]], str]
Member = TypeVar("Member")
# A cause whose wording holds a number of each host's own must not fill the screen.
_MOST_WORDINGS = 3


def headline(summary: Summary, folded: Fold = fold) -> str:
    """61 healthy; gpu[07,19]: driver-mismatch; gpu33: unreachable"""
    healthy = [f"{len(group.hosts)} healthy" for group in summary.groups if group.label == HEALTHY]
    others = [f"{folded(group.hosts)}: {_label(group)}" for group in summary.groups if group.label != HEALTHY]
    return "; ".join([*healthy, *others])


def difference_text(difference: Difference) -> str:
    """What the hosts have, without their names."""
    where = f" in {difference.where}" if difference.where else ""
    usual = f", where {difference.usual_count} hosts have {difference.usual}" if difference.usual else ""
    return f"{difference.subject}{where}: {difference.value}{usual}"


def fleet_json(report: Report) -> dict[str, Any]:
    summary = summarize(report)
    groups = [{"label": each.label, "status": each.status, "hosts": each.hosts} for each in summary.groups]
    fleet = {"groups": groups, "differences": encode(summary.differences)}
    return {**report_json(report), "verdict": headline(summary), "fleet": fleet}


def fleet_markdown(report: Report) -> str:
    """The hosts are listed one by one, so that each keeps a number of its own when it is redacted."""
    return report_markdown(report, fleet_text(report, Style(), ",".join))


def fleet_text(report: Report, style: Style, folded: Fold = fold) -> str:
    report = _with_all_nodes(report, folded)
    summary, writer = summarize(report), Writer(style)
    writer.line(counted(len(summary.hosts), summary.noun), role="bold")
    width = max(len(_label(group)) for group in summary.groups)
    for group in summary.groups:
        count = str(len(group.hosts)).rjust(len(str(len(summary.hosts))))
        writer.marked(group.status, f"{_label(group):{width}}  {count}  {folded(group.hosts)}", role=None)
    _section(writer, "Differences", [f"{folded(d.hosts)}  {difference_text(d)}" for d in summary.differences])
    for group in summary.groups:
        _findings(writer, [(target, finding) for target, finding in group.members if finding], folded)
    unknowns = [(t, u.why) for t in report.targets for u in t.unknowns if u.needed]
    _section(writer, "Not seen", _said_once(unknowns, folded))
    ignored = [(t, f"{r.text} {r.why}") for t in report.targets for r in t.ruled_out if r.is_ignored]
    _section(writer, "Ignored", _said_once(ignored, folded))
    _work_done(writer, report, folded)
    if any(group.label == HEALTHY for group in summary.groups):
        writer.blank()
        writer.line(_basis(report))
    writer.blank()
    writer.marked(summary.groups[0].status, headline(summary, folded))
    return writer.text()


def _with_all_nodes(report: Report, folded: Fold) -> Report:
    """A command names every node of its job or partition, so that a fix of what they share suits them all."""
    nodes: dict[object, list[str]] = defaultdict(list)
    for machine in (t.context.machine for t in report.targets if t.context and t.kind == "job"):
        if not machine.unreachable and (node := machine.address.name("node")):
            nodes[machine.address.host[:-1]].append(node)
    names = {key: folded(each) for key, each in nodes.items()}

    def widened(target: Diagnosis) -> Diagnosis:
        context = target.context
        if not (context and context.host.address.name("node") and context.host.address.host[:-1] in names):
            return target
        address = context.machine.address.inside("node", names[context.host.address.host[:-1]])
        machine = replace(context.machine, address=address)
        host = machine if context.host is context.machine else context.host
        return replace(target, context=replace(context, machine=machine, host=host))

    return Report(list(map(widened, report.targets)), report.assumed) if names else report


def _basis(report: Report) -> str:
    """What "healthy" rests on."""
    places = list(dict.fromkeys(where_of(target) for target in report.targets if target.environment))
    if not places:
        return "No environment with GPU packages was found. To check an environment, use --python PATH."
    read = listed(places) if len(places) <= _MOST_WORDINGS else counted(len(places), "environment")
    has_run = any(target.smoke for target in report.targets)
    advice = "" if has_run else " Nothing was run. To run a test, use `doctor smoke` with the same flags."
    return f"Read the files of {read}.{advice}"


def _label(group: Group) -> str:
    return f"{group.label} (warning)" if group.status == "warning" else group.label


def _section(writer: Writer, title: str, lines: list[str]) -> None:
    if lines:
        writer.heading(title)
    for line in lines:
        writer.line(line, 2)


def _findings(writer: Writer, members: list[tuple[Diagnosis, Finding]], folded: Fold) -> None:
    def wording(member: tuple[Diagnosis, Finding]) -> Hashable:
        target, finding = member
        return where_of(target), finding.summary, repr([(o.summary, o.instructions) for o in finding.fixes])

    wordings = sorted(_alike(members, wording), key=len, reverse=True)
    for alike in wordings[:_MOST_WORDINGS]:
        (first, finding), together = alike[0], _together([target for target, _ in alike], folded)
        if any(other.evidence != finding.evidence for _, other in alike):
            finding = replace(finding, evidence=[f"on {first.host_id}: {line}" for line in finding.evidence])
        of_root = [o.id for root in first.findings if root.cause == finding.caused_by for o in root.fixes]
        finding = replace(finding, fixes=[offer for offer in finding.fixes if offer.id not in of_root])
        writer.blank()
        writer.finding(finding, together, f" {'in' if where_of(first) else 'on'} {together.name}")
    if rest := [target for alike in wordings[_MOST_WORDINGS:] for target, _ in alike]:
        hosts = _names(rest, folded)
        writer.line(f"It also occurs on {hosts}. To see those, scan one host, or use --json.", 2)


def _said_once(sentences: list[tuple[Diagnosis, str]], folded: Fold) -> list[str]:
    def nameless(entry: tuple[Diagnosis, str]) -> str:
        return re.sub(rf"(?<![\w-]){re.escape(entry[0].host_id)}(?![\w-])", "HOST", entry[1])

    lines = []
    for alike in _alike(sentences, lambda entry: (where_of(entry[0]), nameless(entry))):
        sentence = nameless(alike[0]) if len(alike) > 1 else alike[0][1]
        lines.append(f"{_together([target for target, _ in alike], folded).name}: {sentence}")
    return lines


def _work_done(writer: Writer, report: Report, folded: Fold) -> None:
    def outcome(target: Diagnosis) -> Hashable:
        fixes = [(entry.fix, entry.outcome, entry.changes, entry.detail) for entry in target.applied or ()]
        smoke = target.smoke or ()
        stages = [(s.stage, s.status, s.on_gpu, s.status != "passed" and s.detail) for s in smoke]
        return where_of(target), from_home(repr((fixes, stages)), target)

    for alike in _alike((target for target in report.targets if target.applied or target.smoke), outcome):
        work = replace(_together(alike, folded), findings=[], ruled_out=[], unknowns=[])
        work.applied = [_with_tilde(entry, work) for entry in work.applied or ()] or None
        writer.details(work, named=True)
    if not any(target.applied for target in report.targets) and any(t.applied == [] for t in report.targets):
        writer.blank()
        has_errors = any(target.errors for target in report.targets)
        writer.line("No fix applies." if has_errors else "Nothing to fix.")


def _with_tilde(entry: Applied, target: Diagnosis) -> Applied:
    changes, notes = ([from_home(line, target) for line in lines] for lines in (entry.changes, entry.notes))
    return replace(entry, changes=changes, notes=notes)


def _alike(members: Iterable[Member], key: Callable[[Member], Hashable]) -> list[list[Member]]:
    found: dict[Hashable, list[Member]] = defaultdict(list)
    for member in members:
        found[key(member)].append(member)
    return list(found.values())


def _together(targets: list[Diagnosis], folded: Fold) -> Diagnosis:
    """The first of the same place on several hosts, with the name and the address of them all."""
    first, hosts = targets[0], _names(targets, folded)
    assert first.context
    kind = first.context.host.address.host[-1][0] if first.context.host.address.host else "ssh"
    named = [(t.context and t.context.machine.address.name(kind)) or t.host_id for t in targets]
    # Only the names of hosts are read as ranges.
    joined = (folded if kind in ("ssh", "node") else ",".join)(list(dict.fromkeys(named)))
    machine = replace(first.context.machine, address=first.context.machine.address.inside(kind, joined))
    name = f"{where_of(first)} on {hosts}" if where_of(first) else hosts
    environment = first.environment
    if environment and any(target.name != first.name for target in targets):
        environment = replace(environment, name=from_home(first.name, first))
    return replace(first, name=name, context=replace(first.context, machine=machine), environment=environment)


def _names(targets: list[Diagnosis], folded: Fold) -> str:
    return folded(list(dict.fromkeys(target.host_id for target in targets)))
