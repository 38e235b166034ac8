"""Plans the steps that put a wheel or a file among the tools."""

from pathlib import Path

from doctor.model.steps import InstallTool, WriteTool
from doctor.repair.agent_client import AgentClient
from doctor.repair.change import Change, Placements, StepContext
from doctor.repair.scratch import scratch_folder
from doctor.repair.wheels import fetch


def install_tool(step_context: StepContext, step: InstallTool) -> Change:
    """Unpacks wheels beside the environment, where they take no part in its imports or its requirements."""
    folder = step_context.tool_folder(step.name)

    def stage(agent: AgentClient) -> Placements:
        step_context.progress.step(f"Downloading {' '.join(step.requirements)}")
        staged = fetch.staged(
            step_context, agent, lambda local: fetch.unpack(step_context, local, step.requirements)
        )
        for program in step.programs:
            agent.call("staging:make_executable", path=f"{staged}/{program}")
        return {folder: staged}

    lines = [f"Unpack {' '.join(step.requirements)} into {folder}"]
    return Change(lines, stage, download_bytes=fetch.download_size(step_context, step.requirements))


def write_tool(step_context: StepContext, step: WriteTool) -> Change:
    """Writes a small file beside the environment."""
    folder = step_context.tool_folder(step.name)

    def stage(agent: AgentClient) -> Placements:
        with scratch_folder() as local:
            Path(local, step.file).write_text(f"{step.line}\n", encoding="utf-8")
            return {folder: agent.stage_folder(local)}

    return Change([f"Write {step.line} to {folder}/{step.file}"], stage)
