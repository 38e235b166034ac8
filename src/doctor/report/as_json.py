"""The report as JSON. Scripts depend on it: add keys, and never rename or remove one."""

from collections.abc import Iterator
from typing import Any

from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.model.codec import encode
from doctor.model.errors import DoctorError
from doctor.model.findings import Finding, Offer
from doctor.model.results import PastRun, StageResult
from doctor.report.fix_commands import commands_of
from doctor.report.node import Node, gravest
from doctor.report.tree import forest
from doctor.report.verdict import verdict
from doctor.stack.fit import Fit, fit_of

SCHEMA = 1


def report_json(report: Report) -> dict[str, Any]:
    assumed: dict[str, Any] = {"gpu": report.assumed.gpu, "driver": report.assumed.driver}
    assumed["model"] = report.assumed.workload.checkpoint.name if report.assumed.workload else None
    trees = {node.target.id: node for root in forest(report) for node in root.walk() if not node.subject}
    targets = [_target(target, trees[target.id]) for target in report.targets]
    if len(report.assumed.gpus) > 1:
        from doctor.report.side_by_side import by_gpu

        assumed["gpus"], rows = report.assumed.gpus, by_gpu(report)
        for target in (target for target in targets if target["id"] in rows):
            target["by_gpu"] = {gpu: cell._asdict() for gpu, cell in rows[target["id"]].items()}
    return {
        "schema": SCHEMA,
        "assumed": {key: value for key, value in assumed.items() if value},
        "verdict": verdict(report)[1],
        "targets": targets,
    }


def error_json(error: BaseException) -> dict[str, Any]:
    if isinstance(error, DoctorError):
        return {"error": str(error), **({"next_steps": error.notes} if error.notes else {})}
    return {"error": f"Unexpected {type(error).__name__}: {error}."}


def named(target: Diagnosis) -> dict[str, str]:
    return {"id": target.id, "kind": target.kind, "name": target.name}


def undone_json(target: Diagnosis, run: PastRun | None, error: DoctorError | None) -> dict[str, Any]:
    failure = {"error": str(error), "next_steps": error.notes} if error else {"error": None}
    return {**named(target), "undone": encode(run), **failure}


def _lines(node: Node, depth: int = 0) -> Iterator[dict[str, Any]]:
    """A package's status is that of its own findings, on whichever link they are shown."""
    own = (f.severity for f in node.target.findings if f.subject == node.subject and not node.part)
    status = gravest([node.own_status, *own]) if node.subject else node.target.status
    yield {"label": node.label, "status": status, "reason": node.reason, "depth": depth}
    for child in (child for child in node.children if child.subject):
        yield from _lines(child, depth + 1)


def _target(target: Diagnosis, tree: Node) -> dict[str, Any]:
    document: dict[str, Any] = {
        "id": target.id,
        "parent": target.parent,
        "kind": target.kind,
        "name": target.name,
        "status": target.status,
        "findings": [_finding(finding, target) for finding in target.findings],
        "ruled_out": [{"text": item.text, "why": item.why} for item in target.ruled_out],
        "unknowns": [{"fact": item.fact, "why": item.why, "needed": item.needed} for item in target.unknowns],
        "tree": list(_lines(tree)),
    }
    if target.context and target.kind == "host" and (fit := fit_of(target.context)):
        document["model"] = _model(fit)
    if target.environment and (project := target.environment.project):
        document["project"] = {
            "file": project.file,
            "cpu": target.environment.machine,
            "python": target.environment.python_version,
            "wheel_bytes": project.wheel_bytes,
            "read_bytes": project.read_bytes,
        }
    optional: dict[str, Any] = {"last_worked": target.last_worked, "interrupted": target.interruption}
    optional |= {"start": target.start, "applied": target.applied}
    document |= {key: encode(value) for key, value in optional.items() if value is not None}
    if target.smoke is not None:
        document["smoke"] = [_stage(stage, target) for stage in target.smoke]
    return document


def _model(fit: Fit) -> dict[str, Any]:
    checkpoint = fit.checkpoint
    return {
        "name": checkpoint.name,
        "architecture": checkpoint.architecture,
        "weights_bytes": fit.weights or None,
        "weights_from": checkpoint.weights.source if checkpoint.weights else None,
        "kv_bytes_per_token": fit.cache_per_token or None,
        "flags": fit.flags(),
    }


def _finding(finding: Finding, target: Diagnosis) -> dict[str, Any]:
    optional = {"caused_by": finding.caused_by, "line_number": finding.line_number, "line": finding.line}
    optional |= {"record": finding.record or None, "origin": finding.origin or None}
    return {
        "cause": finding.cause,
        "severity": finding.severity,
        "subject": finding.subject,
        "gpus": finding.gpus,
        "summary": finding.summary,
        "evidence": finding.evidence,
        "fixes": [_offer(offer, commands_of(finding, offer, target)) for offer in finding.fixes],
        **{key: value for key, value in optional.items() if value is not None},
    }


def _offer(offer: Offer, commands: list[str]) -> dict[str, Any]:
    document = {"id": offer.id, "safety": offer.safety, "summary": offer.summary, "commands": commands}
    return document | ({"instructions": offer.instructions} if offer.instructions else {})


def _stage(stage: StageResult, target: Diagnosis) -> dict[str, Any]:
    document = {"stage": stage.stage, "status": stage.status, "detail": stage.detail, "on_gpu": stage.on_gpu}
    if stage.status == "failed":
        document["output"] = stage.output
        document["findings"] = [_finding(finding, target) for finding in stage.findings]
    return document
