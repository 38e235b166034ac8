"""A repair inside a container, and the lines that would make it last."""

from doctor.advice.run_command import run_command
from doctor.model.findings import Offer
from doctor.model.snapshot.container import Container
from doctor.model.snapshot.environment import Environment
from doctor.model.steps import SetVariable, Tell
from doctor.model.text import command_line
from doctor.places.docker import derived
from doctor.places.environment import EnvironmentPlace, why_unwritable
from doctor.stack.context import CheckContext
from doctor.transport.container import ContainerTransport


class InPlace(EnvironmentPlace):
    def __init__(
        self, inside: ContainerTransport, context: CheckContext, environment: Environment, seconds: float
    ) -> None:
        access = why_unwritable(inside, environment)
        self.is_read_only = access == "read-only"
        # Root then works as whoever owns the environment.
        self.as_root = access == "denied"
        super().__init__(inside.as_root() if self.as_root else inside, context, environment, seconds)


def how_to_make_it_last(context: CheckContext, environment: Environment, offer: Offer) -> list[str]:
    container = context.machine.container
    assert container
    steps = [step for step in offer.steps if not isinstance(step, Tell)]
    settings = [step for step in steps if isinstance(step, SetVariable)]
    variables = [step.name for step in settings]
    if settings == steps and not container.service and not any(step.tool_path for step in settings):
        flags = [word for step in settings for word in ("--env", f"{step.name}={step.value}")]
        return _under("This command makes the same fix:", run_command(container, flags, without=variables))
    command = image_fix_command(context, container, offer)
    if dockerfile := derived.printed_dockerfile(context, environment, steps):
        lines = _under("This Dockerfile makes the same fix:", dockerfile)
        lines.append(f"Or let doctor build it: {command}")
    else:
        lines = [f"doctor builds a repaired image: {command}"]
    if container.service:
        return [*lines, "Then name that image in its Compose file."]
    start = run_command(container, image="NEW_IMAGE", without=variables)
    return lines + _under("Then start that image:", start)


def _under(heading: str, lines: list[str]) -> list[str]:
    return [heading, *(f"    {line}" for line in lines)]


def image_fix_command(context: CheckContext, container: Container, offer: Offer) -> str:
    flags = {
        "--ssh": context.machine.address.ssh,
        "--image": container.image,
        "--gpu": context.assumed.gpu,
        "--driver": context.assumed.driver,
    }
    words = [word for flag, value in flags.items() if value for word in (flag, value)]
    consent = ["--yes"] if offer.safety == "disruptive" else []
    return command_line(["doctor", *words, "--fix", *consent, "--only", offer.id])
