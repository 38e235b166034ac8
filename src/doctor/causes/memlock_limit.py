"""The locked-memory limit is too low for RDMA or pinned memory.

InfiniBand and RoCE need their buffers locked in memory. Containers, services and Slurm's daemons often start with a
limit of 64 KiB or 8 MiB, which `ulimit -l` shows.

It shows as NCCL's "Call to ibv_reg_mr failed", or as llama.cpp's "failed to mlock".

Remove the limit where the program is started: `--ulimit memlock=-1` in Docker, `LimitMEMLOCK=infinity` for a
service, or `memlock unlimited` in `/etc/security/limits.conf`.

`doctor --fix --only memlock-limit` makes NCCL work without RDMA, which is slower. Only root can raise the limit.
"""

from collections.abc import Iterator

from doctor.causes import Cause
from doctor.model.findings import Finding, Observation
from doctor.model.snapshot.environment import Environment
from doctor.model.text import byte_size
from doctor.stack.context import CheckContext

_LIFT_IT = (
    "Remove the limit where the program is started: `--ulimit memlock=-1` in Docker, `LimitMEMLOCK=infinity` for a "
    "service, or `memlock unlimited` in `/etc/security/limits.conf`."
)
_ENOUGH = 2**30


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    limits = context.machine.limits
    if not (limits and limits.has_rdma and context.judges_real_gpu and environment.torch_cuda):
        return
    uses_rdma = environment.variables.get("NCCL_IB_DISABLE") != "1"
    if uses_rdma and limits.locked_bytes is not None and limits.locked_bytes < _ENOUGH:
        yield Finding(
            "warning",
            f"Only {byte_size(limits.locked_bytes)} may be locked in memory, which is too little for NCCL over RDMA.",
            ["an InfiniBand or RoCE port is active"],
            "torch",
            values={"rdma_package": "torch", "memlock_advice": _LIFT_IT},
        )


CAUSE = Cause(__doc__, explains=("node-network", "host-memory"), check_environment=check_environment)
