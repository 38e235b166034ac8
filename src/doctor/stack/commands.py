"""The commands that a report suggests, and the flags that name a place in them."""

from doctor.model.snapshot.environment import Environment
from doctor.model.text import command_line
from doctor.stack.context import CheckContext


def place_arguments(
    context: CheckContext, environment: Environment | None, assumed: bool = True
) -> list[str]:
    kind = environment.kind if environment and environment.kind in ("program", "project") else "python"
    flags = {
        f"--{kind}": environment.name if environment else None,
        "--gpu": context.assumed.gpu if assumed else None,
        "--driver": context.assumed.driver if assumed else None,
    }
    own = [word for flag, value in flags.items() if value for word in (flag, value)]
    return [*context.machine.address.arguments, *own]


def pip_command(environment: Environment, verb: str, *arguments: str) -> str:
    if environment.package("pip"):
        return command_line([environment.python, "-m", "pip", verb, *arguments])
    return command_line(["uv", "pip", verb, "--python", environment.python, *arguments])
