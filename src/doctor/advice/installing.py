"""The arguments that make pip or uv install exact builds, in a shell or a Dockerfile."""

from collections.abc import Iterable, Sequence

from doctor.advice.printing import commands
from doctor.advice.shell import Dockerfile, pip
from doctor.model.resolution import Resolution, Variant
from doctor.model.snapshot.environment import Environment
from doctor.model.steps import InstallTool, SetVariable, Step, Tell
from doctor.remote.runtime.secrets import redact
from doctor.stack.context import CheckContext


def pip_arguments(
    requirements: Iterable[str], variants: Sequence[Variant], for_uv: bool = False
) -> list[str]:
    indexes = [word for each in variants for word in ("--extra-index-url", redact(each.url))]
    # uv stops at the first index that has a name, and PyTorch's holds stale copies of many packages.
    strategy = ["--index-strategy", "unsafe-best-match"] if indexes and for_uv else []
    return [*requirements, *indexes, *strategy]


def dockerfile_lines(
    context: CheckContext,
    environment: Environment,
    steps: Sequence[Step],
    resolutions: Sequence[Resolution] = (),
) -> list[str]:
    """A fix as lines for a Dockerfile of the person's own. Empty where it needs files that doctor makes."""
    shell, lines = Dockerfile(environment=environment), []
    for resolution in resolutions:
        if resolution.remove:
            lines += shell.lines([pip("uninstall", "-y", *resolution.remove)])
        if pins := [f"{name}=={resolution.install[name]}" for name in resolution.chosen] or resolution.pins:
            arguments = pip_arguments(pins, resolution.variants)
            lines += shell.lines([pip("install", "--no-cache-dir", *arguments)])
    others = [s for s in steps if not (isinstance(s, Tell) or (resolutions and s.replaces_packages))]
    if not all(isinstance(step, InstallTool | SetVariable) for step in others):
        return []
    return lines + [line for step in others for line in commands(step, shell, context, environment)]
