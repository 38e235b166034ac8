"""Too little GPU memory is free.

Either the model, its batch and its cache do not fit, or another process holds the memory. vLLM and SGLang reserve
a fixed share of the whole GPU when they start, so they fail as soon as anything else uses it.

It shows as "CUDA out of memory", as "Free memory on device is less than desired GPU memory utilization",
or as a KV cache too small for the model's context. `doctor --model ID` says beforehand whether a model fits.

`nvidia-smi` lists the programs that use the memory. Stop what you do not need. Otherwise lower the batch size or
the context length, use a quantized model, or spread it over more GPUs.
"""

from collections.abc import Iterator

from doctor.causes import Cause
from doctor.model.findings import Finding, Observation, RuledOut
from doctor.model.snapshot.driver import GpuProcess
from doctor.model.text import byte_size
from doctor.stack import model_memory
from doctor.stack.context import CheckContext
from doctor.stack.fit import fit_of

# How vLLM and SGLang title their workers, in the 15 characters that the kernel keeps.
_WORKERS = ("VLLM::", "sglang::")


def check_machine(context: CheckContext) -> Iterator[Observation]:
    """A server that fills the GPU is doing its job. Only memory that serves nobody is a finding."""
    if fit := fit_of(context):
        yield from model_memory.judge(context, fit)
    if not context.judges_host:
        return
    for index, gpu in enumerate(context.machine.driver.gpus):
        subject = f"GPU {index}"
        idle = {process.pid: why for process in gpu.processes or () if (why := _why_idle(context, process))}
        held = sum(process.memory or 0 for process in gpu.processes or () if process.pid in idle)
        # A GPU that shares the CPU's memory has no total.
        if held > (gpu.memory_total or 2**36) // 10:
            summary = f"{byte_size(held)} of {subject}'s memory is held by processes that do no work."
            command = f"kill -KILL {' '.join(map(str, idle))}   # whatever they have not saved is lost"
            yield Finding(
                "warning", summary, list(idle.values()), subject, values={"kill_commands": [command]}
            )
        elif gpu.processes and gpu.memory_total and (gpu.memory_free or 0) < gpu.memory_total // 4:
            largest = max(gpu.processes, key=lambda process: process.memory or 0)
            why = f"Process {largest.pid} {largest.name} is using it. A second model will not fit beside it."
            free = byte_size(gpu.memory_free or 0)
            yield RuledOut(f"Only {free} of {subject}'s memory is free", why, subject)


def _why_idle(context: CheckContext, process: GpuProcess) -> str | None:
    # In a container the ids may be the host's, and process 1 is often the server itself.
    if context.machine.platform.in_container:
        return None
    if process.stopped:
        return f"process {process.pid} ({process.name}) is suspended, as by Ctrl+Z"
    if process.orphaned and process.name.startswith(_WORKERS):
        return f"process {process.pid} ({process.name}) is a worker whose server has gone"
    return None


CAUSE = Cause(__doc__, check_machine=check_machine)
