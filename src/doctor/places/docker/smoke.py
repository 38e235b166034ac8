"""The smoke test in a container, and one more stage for a service: that it stays up."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from doctor.diagnose.diagnosis import Diagnosis
from doctor.model.errors import TransportError
from doctor.model.results import StageResult
from doctor.model.structs import Struct
from doctor.places.docker.handle import Handle
from doctor.places.docker.probing import Prober, has_ended
from doctor.places.secrets import RedactedProgress, without_secrets
from doctor.progress import Progress
from doctor.smoke.run import run_smoke


class ContainerSmoke(Struct):
    prober: Prober
    # Gives the container as it is at that moment.
    look: Callable[[], Handle]
    command: str | None
    progress: Progress

    def run(self, targets: Sequence[Diagnosis], was_recreated: bool) -> list[StageResult]:
        handle = self.look()
        should_run = handle.facts.service and (handle.is_running or was_recreated)
        try:
            stages = self._stages(handle, targets)
        except TransportError:
            if not (handle.is_running and has_ended(handle)):
                raise
            stages = self._stages(handle, targets)
        if should_run:
            stages.append(_stays_up(handle, self.look()))
            self.progress.stage(stages[-1])
        return [without_secrets(stage, handle.secrets.hide) for stage in stages]

    def _stages(self, handle: Handle, targets: Sequence[Diagnosis]) -> list[StageResult]:
        if targets[0].context and targets[0].context.machine.container:
            handle.facts.probed_with_gpu = targets[0].context.machine.container.probed_with_gpu
        readable = [
            (t.context, t.environment)
            for t in targets
            if t.context and t.environment and not (t.environment.unreadable or t.environment.is_program)
        ]
        if not readable:
            return [StageResult("import", "skipped", "it has no environment with GPU packages")]
        stages: list[StageResult] = []
        progress = RedactedProgress(self.progress, handle.secrets.hide)
        with self.prober.reach(handle) as inside:
            for context, environment in readable:
                sees_a_gpu = context.assumed.gpu or context.machine.driver.gpus or handle.has_gpu
                if context.gpus and not sees_a_gpu:
                    # It is judged against the host's GPU, and cannot run on it.
                    context = replace(context, assumed=replace(context.assumed, gpu=context.gpus[0].target))
                suffix = f" ({environment.name})" if stages else ""
                results = run_smoke(inside, context, environment, self.command, progress)
                stages += [replace(result, stage=result.stage + suffix) for result in results]
        return stages


def _stays_up(before: Handle, now: Handle) -> StageResult:
    facts = now.facts
    if now.is_running and now.started_at == before.started_at:
        return StageResult("service", "passed", f"{facts.name} is running")
    if not facts.crashed and not now.is_running:
        return StageResult("service", "skipped", f"{facts.name} is not running ({facts.condition})")
    how = facts.condition if facts.state == "exited" else "keeps restarting"
    logs = f"{facts.engine.program} logs {facts.name}"
    return StageResult("service", "failed", f"{facts.name} {how}; `{logs}` says why")
