"""Facts about memory limits, network devices and caches."""

from dataclasses import field

from doctor.model.structs import Struct


class Limits(Struct):
    # Free memory and free swap.
    available_bytes: int | None = None
    # The limit of the container or the job, and how often it has killed a process.
    memory_bytes: int | None = None
    oom_kills: int = 0
    # `ulimit -l`; None where there is no limit.
    locked_bytes: int | None = None
    # Whether an InfiniBand or RoCE port is up, and can be opened here.
    has_rdma: bool = False
    interfaces: list[str] = field(default_factory=list)


class Cache(Struct):
    package: str
    # The variable that moves it.
    variable: str
    path: str
    is_empty: bool = False
    # denied, full, noexec, or file where one stands in the way.
    fault: str | None = None
