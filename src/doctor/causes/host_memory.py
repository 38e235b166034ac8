"""Too little system memory.

A model passes through system memory on its way to the GPU, and each compiler of a parallel build takes gigabytes. The
limit may be a container's, a job's or WSL's, and far below the machine's memory. More GPU memory does not help.

It shows as "Killed", as exit code 137, as "DefaultCPUAllocator: not enough memory", or on Windows as a paging file that
is too small.

Raise the limit of the container or the job, close other programs, add swap, or use a smaller model. For a build, set
`MAX_JOBS=2`.

Where a run is killed while it compiles kernels, `--fix` sets `MAX_JOBS=2`.
"""

from collections.abc import Iterator

from doctor.causes import Cause
from doctor.model.findings import Finding, Observation
from doctor.model.text import byte_size
from doctor.stack.context import CheckContext

_TOO_LITTLE = 2**29


def check_machine(context: CheckContext) -> Iterator[Observation]:
    limits = context.machine.limits
    if not (limits and context.judges_real_gpu):
        return
    if limits.memory_bytes and limits.oom_kills:
        summary = f"The memory limit of {byte_size(limits.memory_bytes)} has killed a process."
        evidence = [f"its cgroup counts {limits.oom_kills} under oom_kill"]
        command = "Raise the limit: --memory in Docker, resources.limits.memory in a pod, --mem under Slurm."
    elif context.judges_host and limits.available_bytes is not None and limits.available_bytes < _TOO_LITTLE:
        summary = f"Only {byte_size(limits.available_bytes)} of system memory and swap is free."
        evidence = ["importing torch alone takes more"]
        command = "ps -eo rss,pid,comm --sort=-rss | head   # lists the processes that use the most memory"
    else:
        return
    yield Finding("warning", summary, evidence, values={"memory_commands": [command]})


# A scan sees a limit and the kills under it, but not what a program will need.
CAUSE = Cause(__doc__, needs_a_run=True, check_machine=check_machine)
