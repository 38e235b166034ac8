"""The server refuses the arguments of its command.

`doctor run --dry-run` asks the installed vLLM or SGLang to check the command's arguments, and quotes its answer.
Releases add and remove flags, and what a model accepts depends on its configuration.

Change or remove the argument that the server names. `vllm serve --help=all` lists the flags of the installed vLLM.
"""

from collections.abc import Iterator

from doctor.causes import Cause
from doctor.model.findings import Finding, Observation, Unknown
from doctor.stack.context import CheckContext
from doctor.stack.fit import fit_of


def check_machine(context: CheckContext) -> Iterator[Observation]:
    if not ((fit := fit_of(context)) and fit.serving.engine):
        return
    check, fact = fit.serving.check, f"Whether {fit.serving.engine} accepts the arguments"
    if check is None:
        why = "The server was not asked. Asking needs the GPU's name and the installed server."
        yield Unknown(fact, why, needed=False)
    elif check.refusal:
        first, _, rest = check.refusal.partition(". ")
        summary = f"{check.server} refuses the command: {first}."
        yield Finding("error", summary, [rest] if rest else [], "model")
    elif check.obstacle:
        yield Unknown(fact, f"{check.server} could not check them: {check.obstacle}.", "model")


CAUSE = Cause(__doc__, check_machine=check_machine)
