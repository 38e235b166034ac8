"""The tree as it will be after a plan. What only the new files can show is left open."""

from dataclasses import replace

from doctor.diagnose.diagnosis import Diagnosis
from doctor.knowledge.packages import known_packages
from doctor.model.findings import Unknown
from doctor.report.node import Node
from doctor.report.tree import target_tree

_NOT_DOWNLOADED = Unknown("Whether the new packages work", "They are not downloaded yet.")


def forecast(target: Diagnosis) -> tuple[Node, set[Node]]:
    """The tree, and the lines of it that the target's planned fixes change."""
    plans = [entry for entry in target.applied or () if entry.outcome == "planned"]
    moves = {name: version for plan in plans for name, version in plan.packages.items()}
    fixes, changed = {plan.cause: plan.summary for plan in plans}, set[Node]()
    left = [f for f in target.findings if not fixes.keys() & {f.cause, f.caused_by}]

    def later(node: Node) -> Node:
        new = replace(node, findings=[f for f in node.findings if f in left], is_affected=False)
        new.children = [later(child) for child in node.children]
        if not node.subject:
            unread = [_NOT_DOWNLOADED] if moves else []
            new.target = replace(target, findings=left, smoke=None, unknowns=[*target.unknowns, *unread])
        if (name := node.part or node.subject) in moves:
            new.label = f"{node.label} -> {moves[name] or 'removed'}"
            new.reason = "changed by this plan"
            changed.add(new)
            if not node.part:
                # Its kernels, its runtime and its requirements are in files that are not here yet.
                packages = [child for child in new.children if not child.part]
                for child in (each for each in packages if not (each in changed or each.findings)):
                    child.reason = "stays as it is"
                code = Node("its GPU code", "is checked after the download", target, name, "kernels")
                code.unjudged = True
                has_code = any(child.part and child.part not in moves for child in new.children)
                new.children = [code, *packages] if has_code and moves[name] else packages
        elif node.findings and not new.findings:
            summary = fixes.get(node.findings[0].cause)
            new.reason, new.unjudged = f"planned: {summary}" if summary else "is checked again", not summary
            changed.add(new)
        elif node.is_affected:
            new.is_affected = any(finding.severity == "error" for finding in left)
            new.reason = node.reason if new.is_affected else "no error is expected"
        return new

    root = later(target_tree(target))
    there = {node.subject for node in root.walk()}
    for name in (name for name in moves if name in known_packages() and name not in there and moves[name]):
        root.children.append(Node(f"{name} {moves[name]}", "added by this plan", target, name))
        changed.add(root.children[-1])
    return root, changed
