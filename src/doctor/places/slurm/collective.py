"""The smoke stage `collective` across the nodes of a job: an all-reduce with one rank on each."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from doctor.diagnose.diagnosis import Diagnosis
from doctor.model.checks import Check
from doctor.model.codec import ShapeError, decode
from doctor.model.errors import TransportError
from doctor.model.findings import Finding, Offer
from doctor.model.results import StageResult
from doctor.places.slurm.nodes import node_of
from doctor.places.slurm.steps import StepTransport
from doctor.progress import Progress
from doctor.smoke import plan
from doctor.smoke.asking import Interpreter
from doctor.smoke.run import findings_in

_STAGE, _CAUSE = "collective", "node-network"
_ENTRY = "doctor.remote.smoke.launcher:main"
_IMPORT_SECONDS = 240
# Below the ports that Linux hands out by itself.
_PORTS = range(20000, 29000)
# What is tried after a failure. Each rank finds its own interface.
_REMEDIES = ("interface", "interface and no InfiniBand")
_FAILED = "The all-reduce"


def add_collective(targets: Sequence[Diagnosis], seconds: float, progress: Progress) -> None:
    groups: dict[object, list[Diagnosis]] = defaultdict(list)
    for target in targets:
        context, environment = target.context, target.environment
        if context and environment and environment.torch and target.smoke and context.machine.kind == "job":
            groups[node_of(context.machine).job, environment.python].append(target)
    for group in (group for group in groups.values() if len(group) > 1):
        progress.stage_begins(_STAGE)
        result = _Collective(group, seconds, progress).run()
        for target in group:
            target.smoke = [*(target.smoke or ()), result]
            target.adopt(finding for finding in result.findings if finding.cause == _CAUSE)
        progress.stage(result)


class _Collective:
    def __init__(self, targets: list[Diagnosis], seconds: float, progress: Progress) -> None:
        self._targets, self._seconds, self._progress = targets, seconds, progress
        self._nodes = [node_of(target.context.machine) for target in targets if target.context]
        self._inputs = [plan.inputs(t.context, t.environment) for t in targets if t.context and t.environment]
        has_cuda = all(t.environment and t.environment.torch and t.environment.torch.cuda for t in targets)
        whys = (
            each["why_cpu"] or ("" if each["collective"]["gpus"] else "a node has no idle GPU")
            for each in self._inputs
        )
        self._why_cpu = next(filter(None, whys), "" if has_cuda else "torch has no CUDA")
        self._between = f"between {len(targets)} nodes"

    def run(self) -> StageResult:
        stages = (stage for target in self._targets for stage in target.smoke or ())
        if failed := [s.stage for s in stages if s.status == "failed" and s.stage in ("import", "inference")]:
            why = f"nothing is tried {self._between} while `{failed[0]}` fails"
            return StageResult(_STAGE, "skipped", why)
        try:
            results = self._attempt("")
            faults = {node: result for node, result in results.items() if result.status != "passed"}
            if faults:
                return self._failure(faults)
        except TransportError as error:
            return StageResult(_STAGE, "failed", f"An all-reduce {self._between} did not finish. {error}")
        how = f"on CPUs, because {self._why_cpu}" if self._why_cpu else "with NCCL"
        detail = f"an all-reduce {self._between} gave the right sum, {how}"
        return StageResult(_STAGE, "passed", detail, on_gpu=not self._why_cpu)

    def _failure(self, faults: dict[str, StageResult]) -> StageResult:
        # A rank that fails by itself leaves the others waiting, which says nothing of the network.
        own = [entry for entry in faults.items() if not entry[1].detail.startswith(_FAILED)]
        name, first = (own or sorted(faults.items(), key=lambda entry: " hung " in entry[1].detail))[0]
        node, target = next((n, t) for n, t in zip(self._nodes, self._targets, strict=True) if n.name == name)
        assert target.context and target.environment
        result = replace(first, status="failed", detail=f"Rank on {name}: {first.detail}")
        interpreter = Interpreter(node.transport, target.context, target.environment, self._progress)
        result.findings = findings_in(result, Check(_STAGE), interpreter)
        if own:
            return result
        evidence = [f"on {each}: {fault.detail}" for each, fault in list(faults.items())[:4]]
        if variables := self._remedy():
            settings = list(dict.fromkeys(variables.values()))
            lines = [f"export {setting}   # on {where}" for where, setting in variables.items()]
            lines = lines if len(settings) > 1 else [f"export {settings[0]}"]
            fixes = [
                Offer(f"{_CAUSE}-by-hand", "manual", "Set this in the job's script.", instructions=lines)
            ]
            evidence.append(f"it works with {' or '.join(settings)}")
        elif any(each.severity == "error" and each.cause != _CAUSE for each in result.findings):
            return result
        else:
            fixes = [fix for each in result.findings if each.cause == _CAUSE for fix in each.fixes]
            evidence.append("it fails too on the interface that leads to the other nodes")
        summary = f"An all-reduce {self._between} fails, although torch works on each."
        return replace(result, findings=[Finding("error", summary, evidence, cause=_CAUSE, fixes=fixes)])

    def _remedy(self) -> dict[str, str]:
        """The variables with which it works, for each node. Empty where none helps."""
        for remedy in _REMEDIES[:1] if self._why_cpu else _REMEDIES:
            results = self._attempt(remedy)
            if all(each.status == "passed" for each in results.values()):
                return {node: each.detail for node, each in results.items()}
        return {}

    def _attempt(self, remedy: str) -> dict[str, StageResult]:
        """A rank that passes with a remedy gives its variables as the detail."""
        names = [node.name for node in self._nodes]
        job, environment = self._nodes[0].job, self._targets[0].environment
        assert environment
        rows = job.client.rows("sinfo", "--all", "--Node", f"--nodes={','.join(names)}", fields=["%N", "%o"])
        addresses = {row[0]: row[1] for row in rows}
        settings: dict[str, Any] = {
            "nodes": names,
            "addresses": [addresses.get(name, name) for name in names],
            "gpus": [] if self._why_cpu else [each["collective"]["gpus"][0] for each in self._inputs],
            "port": random.choice(_PORTS),
            "seconds": self._seconds,
            "remedy": remedy,
        }
        part = Check(_STAGE, round(_IMPORT_SECONDS + 2 * self._seconds), "collective_nodes")
        inputs = {**self._inputs[0], "between_nodes": settings}
        request = {"python": environment.python, "parts": [asdict(part)], "inputs": inputs, "overlay": ""}
        step = StepTransport(job, names, self._nodes[0].pythons)
        results = {}
        replies = step.call_all(_ENTRY, request, part.seconds + 30, self._progress.checkpoint)
        for name, reply in replies.items():
            if isinstance(reply, TransportError):
                raise TransportError(f"{name}: {reply}")
            try:
                results[name] = decode(StageResult, reply, strict=True)
            except ShapeError as error:
                raise TransportError(f"The reply of {name} is damaged: {error}.") from error
        return results
