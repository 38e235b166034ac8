"""Prints a fix as the lines that build it into an image: of a Dockerfile, or of an Apptainer definition file."""

import re
from collections.abc import Iterator
from dataclasses import replace

from doctor.advice.patches import patch_commands
from doctor.advice.printing import commands
from doctor.advice.shell import Dockerfile, export
from doctor.model import steps
from doctor.model.findings import Offer
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.machine import Machine
from doctor.model.text import command_line
from doctor.stack.context import CheckContext

# What these print runs in an image as it is. The others are advice.
_SHELL_STEPS = (steps.WriteTool, steps.InstallCompiler)


class _Definition(Dockerfile):
    """`%environment` is read by a shell."""

    def literal(self, text: str) -> str:
        return re.sub(r'([\\`"$])', r"\\\1", text)

    def _export(self, name: str, value: str) -> str:
        if "-" in name:
            return f"Start it with: env {command_line([f'{name}={value}'])} YOUR_COMMAND"
        return f'ENV export {name}="{value}"'


def is_mounted(machine: Machine, environment: Environment) -> bool:
    return any(f"{environment.site}/".startswith(f"{mount.rstrip('/')}/") for mount in machine.mounts)


def as_lines(offer: Offer, context: CheckContext, environment: Environment) -> Offer:
    """Unchanged where doctor can apply it after all: to an environment that is only bound into a .sif."""
    machine, pod = context.machine, context.machine.pod
    is_outside = is_mounted(machine, environment)
    if offer.safety == "manual" or (is_outside and not pod):
        return offer
    if pod and (variables := _only_variables(offer)):
        lines = patch_commands(pod, {"env": variables})
    elif is_outside:
        gpus = ["--gpu", ",".join(gpu.target for gpu in context.gpus)] if context.gpus else []
        lines = [
            f"# {environment.name} is on a volume, and not in the image. Where that can be written to, run:",
            command_line(["doctor", "--python", environment.name, *gpus, "--fix", "--only", offer.id]),
        ]
    elif pod:
        lines = [
            "# Build and push an image from this Dockerfile. If yours does not run as root, put USER lines around RUN.",
            f"FROM {pod.image}",
            *_instructions(offer, Dockerfile(environment=environment), context),
            "# Then, with its name in place of NEW_IMAGE:",
            *patch_commands(pod, {"image": "NEW_IMAGE"}),
        ]
    else:
        instructions = list(_instructions(offer, _Definition(environment=environment), context))
        lines = _definition(machine, instructions)
    return replace(offer, safety="manual", steps=[], instructions=lines)


def _only_variables(offer: Offer) -> list[dict[str, object]]:
    """A variable in a pod's spec overrides the image's, so one with a plain value is set there."""
    variables: list[dict[str, object]] = []
    for step in offer.steps:
        if not isinstance(step, steps.SetVariable) or step.value is None:
            return []
        variables.append({"name": step.name, "value": step.value.replace("$(", "$$("), "valueFrom": None})
    return variables


def _instructions(offer: Offer, shell: Dockerfile, context: CheckContext) -> Iterator[str]:
    """Each is `RUN ...`, `ENV ...` or a comment."""
    for step in offer.steps:
        if isinstance(step, steps.UnsetVariable):
            is_shell = isinstance(shell, _Definition)
            yield from [f"ENV unset {step.name}"] if is_shell else shell.lines([export(step.name, "")])
            continue
        lines = list(commands(step, shell, context, shell.environment))
        if isinstance(step, steps.Search) and not lines:
            lines = [f"Find versions of {step.caller} and {step.provider} that work together, and pin them."]
        for line in lines:
            is_instruction = line.startswith(("RUN ", "ENV ")) and not isinstance(step, steps.Tell)
            yield line if is_instruction else f"RUN {line}" if isinstance(step, _SHELL_STEPS) else f"# {line}"


def _definition(machine: Machine, instructions: list[str]) -> list[str]:
    lines = ["Bootstrap: localimage", f"From: {machine.name}"]
    for section, prefix in (("%post", "RUN "), ("%environment", "ENV ")):
        own = [f"    {line.removeprefix(prefix)}" for line in instructions if line.startswith(prefix)]
        lines += [section, *own] if own else []
    return [
        "# Add these sections to its definition file, or build these lines: apptainer build fixed.sif fixed.def",
        *(line for line in instructions if line.startswith("#")),
        *lines,
    ]
