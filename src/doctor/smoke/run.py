"""Asks a target to run the smoke stages that apply to an environment, and reads their failures."""

from dataclasses import replace
from itertools import groupby

from doctor.model.checks import Check
from doctor.model.findings import Finding
from doctor.model.results import StageResult
from doctor.model.snapshot.environment import Environment
from doctor.progress import Progress
from doctor.smoke import plan
from doctor.smoke.asking import Interpreter
from doctor.stack.context import CheckContext
from doctor.transport.base import Transport


def run_smoke(
    transport: Transport,
    context: CheckContext,
    environment: Environment,
    command: str | None,
    progress: Progress,
) -> list[StageResult]:
    parts, interpreter = (
        plan.parts(context, environment, command),
        Interpreter(transport, context, environment, progress),
    )
    # A part may wait for a later one, which was started first; and it may run twice.
    results, seconds = [], 2 * sum(part.seconds for part in parts)
    with interpreter.launcher(parts) as launcher:
        for stage, of_stage in groupby(parts, key=lambda part: part.stage):
            progress.stage_begins(stage)
            ran = [(part, interpreter.result_of(part, launcher, seconds)) for part in of_stage]
            result = _as_one([each for _, each in ran])
            for part, each in ran:
                known = {finding.key for finding in result.findings}
                result.findings += [f for f in findings_in(each, part, interpreter) if f.key not in known]
            results.append(result)
            progress.stage(result)
        # It removes its temporary files last.
        launcher.wait_for_end(60)
    return results


def findings_in(result: StageResult, check: Check, interpreter: Interpreter) -> list[Finding]:
    if result.status != "failed":
        return []
    from doctor.smoke.failures import question_output

    failure = question_output(result.output or result.detail, replace(interpreter, progress=Progress()))
    frames = failure.blame.lack.raised.frames if failure.blame and failure.blame.is_missing else []
    # What only doctor's own computation imports is nothing that the person lacks.
    is_ours = bool(frames) and frames[-1].path.startswith("<doctor's test")
    return [] if failure.is_suspected or is_ours else failure.findings(check)


def _as_one(results: list[StageResult]) -> StageResult:
    """A failure decides. Otherwise the detail says what ran and what did not."""
    first, *_ = ordered = sorted(results, key=lambda part: ("failed", "passed", "skipped").index(part.status))
    first = replace(first, imported=[name for part in results for name in part.imported])
    if first.status == "failed":
        return replace(first, passed_in_part=any(part.status == "passed" for part in results))
    details = (part.detail if part.status == first.status else f"skipped: {part.detail}" for part in ordered)
    return replace(first, detail="; ".join(details), on_gpu=any(part.on_gpu for part in results))
