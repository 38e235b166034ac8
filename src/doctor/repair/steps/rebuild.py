"""Builds an extension again for this torch and these GPUs."""

from doctor.model.resolution import Resolution
from doctor.model.steps import Rebuild
from doctor.repair.agent_client import AgentClient
from doctor.repair.building.rebuilding import plan_line, rebuilt, source_for
from doctor.repair.change import Change, StepContext
from doctor.repair.wheels.installing import change_of


def rebuild(step_context: StepContext, step: Rebuild) -> Change:
    package = step_context.environment.package(step.package)
    assert package
    source, resolution = source_for(step_context, package), Resolution({package.name: package.version}, [])

    def built(agent: AgentClient) -> str | None:
        prefix, resolution.install = str(agent.call("staging:new_folder")), {}
        placements = rebuilt(step_context, prefix, [source], resolution, change.notes)
        change.stage_last = lambda _: placements
        return prefix if resolution.install else None

    change = change_of(step_context, resolution, {}, built, is_asked_for=True)
    change.lines = [plan_line(source, package)]
    return change
