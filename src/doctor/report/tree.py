"""The compatibility tree. It hangs each finding on the link that is broken."""

import re
from collections import defaultdict
from collections.abc import Sequence

from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.model.findings import Finding, RuledOut
from doctor.report import lines
from doctor.report.needs import Packages
from doctor.report.node import Node

# A finding that no link shows gets a line of its own under its package, where its cause is named here.
_PARTS = {
    "attention-backend": "attention",
    "arch-list": "build settings",
    "cuda-library-missing": "CUDA libraries",
    "cuda-library-shadowed": "CUDA libraries",
    "host-compiler": "compiler",
    "missing-kernels": "GPU code",
    "ptx-too-new": "GPU code",
    "system-library": "system libraries",
    "toolkit-mismatch": "build tools",
    "toolkit-missing": "build tools",
}


def forest(report: Report) -> list[Node]:
    ids, inside = {target.id for target in report.targets}, defaultdict(list)
    for target in report.targets:
        inside[target.parent].append(target)

    def grown(target: Diagnosis, outer: list[Finding]) -> Node:
        root = target_tree(target, outer)
        root.children += [grown(each, [*outer, *gpu_errors(target)]) for each in inside[target.id]]
        return root

    return [grown(target, []) for target in report.targets if target.parent not in ids]


def gpu_errors(machine: Diagnosis) -> list[Finding]:
    """The errors of a host or a container that keep every program in it from the GPU."""
    return [
        finding
        for finding in machine.errors
        if finding.subject == "driver" or finding.cause.startswith(("driver-", "container-", "gpu-hidden"))
    ]


def target_tree(target: Diagnosis, outer: Sequence[Finding] = ()) -> Node:
    """A target's line and its parts, without the targets inside it. `outer` are the errors of what holds it."""
    root = Node(*lines.heading(target), target)
    packages = Packages(target) if target.context and target.environment else None
    root.children = list(packages.roots if packages else lines.hardware(target))
    by_subject = packages.nodes if packages else {node.subject: node for node in reversed(root.children)}
    for finding in target.findings:
        owner = packages.owner_of(finding) if packages else finding.subject
        _hang(finding, by_subject.get(owner, root), packages.links.get(owner) if packages else None)
    for unknown in target.unknowns:
        node = by_subject.get(unknown.subject, root)
        has_reason = node.findings or any(each.needed for each in node.unknowns)
        if not has_reason and (unknown.needed or node.subject):
            node.reason = str(unknown)
        node.unknowns.append(unknown)
    if packages:
        _note_consequences(root, packages, outer)
    if (failed := next((s for s in target.smoke or () if s.status == "failed"), None)) and not root.findings:
        root.reason = f"the smoke stage `{failed.stage}` failed"
    return root


def suspected(target: Diagnosis) -> list[RuledOut]:
    """What is ruled out, of the things that the person has seen or would suspect beside these findings."""
    near = {"", "driver", "torch", *(finding.subject for finding in target.findings)}
    return [
        item
        for item in target.ruled_out
        if item.is_ignored or (target.findings and (item.subject in near or not target.environment))
    ]


def _hang(finding: Finding, owner: Node, links: list[Node] | None) -> None:
    own = (each for link in links or () for each in (link.walk() if link.part else [link]))
    if broken := [link for link in own if finding.cause in link.unmet]:
        for link in broken:
            link.findings.append(finding)
        return
    if links is not None and (part := _PARTS.get(finding.cause)):
        if not any(child.part == part for child in owner.children):
            owner.children.insert(0, Node(part, "", owner.target, owner.subject, part))
        owner = next(child for child in owner.children if child.part == part)
    if not owner.findings:
        # The line begins with the name already.
        name = rf"(?i)^(?:The )?(?:{re.escape(owner.label)}|{re.escape(owner.subject or owner.label)}) "
        owner.reason, owner.quotes = re.sub(name, "", finding.summary), True
    owner.findings.append(finding)


def _note_consequences(root: Node, packages: Packages, outer: Sequence[Finding]) -> None:
    nodes = list(root.walk())
    line_of = {id(finding): node for node in nodes[:0:-1] for finding in node.findings}
    # The root causes in their order, each with its package and its line.
    marked = [
        (finding.severity, packages.owner_of(finding), line_of[id(finding)])
        for finding in root.target.findings
        if id(finding) in line_of and not finding.caused_by
    ]
    for node in nodes:
        if node.part == "driver" and outer and not node.findings:
            node.is_affected, node.reason = True, f"affected by {outer[0].cause}, above"
        elif node.unmet and not node.findings:
            node.reason += "; this is not counted as an error"
        elif node.findings and node.is_consequence and not node.quotes:
            node.reason += f" (a result of {node.findings[0].caused_by})"
    for top in (each for each in packages.roots if not each.reason):
        reach = packages.reach(top.subject)
        error = next((line for severity, name, line in marked if severity == "error" and name in reach), None)
        below = error or next((line for _, _, line in marked if line in top.walk()), None)
        top.is_affected = bool(error or outer)
        if below and (error or not outer):
            is_others = below.part and below.subject != top.subject and not below.part.endswith("driver")
            top.reason = f"affected by {below.label}" + (f" in {below.subject}" if is_others else "")
        elif outer:
            top.reason = f"affected by {outer[0].cause}"
        else:
            top.reason = "see the lines under it" if top.holds_trouble else "no problem was found"
