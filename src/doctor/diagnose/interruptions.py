"""Runs of fixes that did not end, and the one command that ends each."""

from doctor.model.snapshot.environment import Environment
from doctor.model.structs import Frozen
from doctor.model.text import byte_size, command_line, listed
from doctor.stack.commands import place_arguments
from doctor.stack.context import CheckContext


class Interruption(Frozen):
    summary: str
    command: str
    # False where it only left downloads behind. Nothing is then half changed, and `--fix` can go on.
    blocks: bool = True

    def __str__(self) -> str:
        return f"{self.summary} Run: {self.command}"


def interruption_in(context: CheckContext, environment: Environment | None) -> Interruption | None:
    """That of an environment, or else of a Compose service."""
    container = context.machine.container
    journalled = environment or (container.service if container else None)
    if journalled is None:
        return None
    where = place_arguments(context, environment, assumed=False)
    undo = command_line(["doctor", "undo", *where])
    if environment and environment.is_locked:
        scan = command_line(["doctor", *place_arguments(context, environment)])
        return Interruption("Another doctor is changing this environment. Wait for it to finish.", scan)
    for run, state in journalled.runs.items():
        name = f"Run {run} of fixes in {journalled.name}"
        if state == "unreadable":
            return Interruption(f"{name} has a journal that cannot be read.", undo)
        if state in ("applied", "undone"):
            continue
        if environment and (changed := environment.overtaken.get(run)):
            return Interruption(
                f"{name} was interrupted, and cannot be undone: {listed(changed[:4])} changed since.",
                command_line(["doctor", "history", "--free", run, *where]),
            )
        return Interruption(f"{name} was interrupted. `doctor undo` restores what it changed.", undo)
    if environment and environment.staged_bytes:
        return Interruption(
            f"A fix was interrupted, and left {byte_size(environment.staged_bytes)} of "
            f"downloads in {environment.state_folder}/staging.",
            command_line(["doctor", "history", "--free", "staging", *where]),
            blocks=False,
        )
    return None
