"""The tensor-parallel size does not suit the model or the machine.

vLLM and SGLang give each GPU the same number of attention heads, so their count must be a multiple of the
tensor-parallel size. The machine must also have that many GPUs.

It shows as "Total number of attention heads must be divisible by tensor parallel size".

Choose a tensor-parallel size that divides the number of heads. Pipeline parallelism takes any number of GPUs.
"""

from collections.abc import Iterator

from doctor.causes import Cause
from doctor.model.findings import Finding, Observation
from doctor.model.text import command_line, counted, listed
from doctor.stack.context import CheckContext
from doctor.stack.fit import fit_of


def check_machine(context: CheckContext) -> Iterator[Observation]:
    if not ((fit := fit_of(context)) and fit.serving.engine):
        return
    size, attention = fit.serving.tensor_parallel or 1, fit.checkpoint.attention
    flags = fit.flags()
    values = {"model_flags": command_line(flags)} if flags else {}
    if attention and not fit.divides(size):
        usable = listed(str(each) for each in range(1, 17) if fit.divides(each))
        evidence = [
            f"it has {attention.heads} heads and {attention.kv_heads} KV heads",
            f"these sizes work: {usable}",
        ]
        summary = f"The heads of {fit.checkpoint.name} cannot be shared evenly among {size} GPUs."
        yield Finding("error", summary, evidence, "model", values=values)
    elif 0 < len(fit.cards) < (fit.asked_gpus or 1) and not fit.serving.has_other_nodes:
        usable = counted(len(fit.cards), "GPU")
        summary = f"The command asks for {fit.asked_gpus} GPUs, and can use {usable} here."
        yield Finding("error", summary, [], "model", values=values)


CAUSE = Cause(__doc__, check_machine=check_machine)
