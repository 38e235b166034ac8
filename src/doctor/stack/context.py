"""What a check looks at: a machine's facts, with the GPUs and the driver that it is judged against."""

import re
from dataclasses import dataclass, field, replace

from doctor.knowledge.cuda import cuda_of_driver
from doctor.knowledge.gpus import dotted, model_named, named_gpus
from doctor.knowledge.visibility import visible_gpus
from doctor.model.errors import UsageError
from doctor.model.snapshot.driver import Driver, Gpu
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.machine import Machine
from doctor.model.structs import Frozen
from doctor.model.text import listed
from doctor.model.workload import Workload

_CONSUMER_GPU = r"(?i)^(GeForce |TITAN|GTX |RTX [2-9]0[5-9]0)"
_DISPLAY_MEMORY = 4 * 2**30


class JudgedGpu(Frozen):
    name: str
    capability: int

    @property
    def target(self) -> str:
        return f"sm_{self.capability}"

    def __str__(self) -> str:
        return self.name if self.name.startswith("sm_") else f"{self.name} ({self.target})"


@dataclass(frozen=True)
class Assumptions:
    """`--gpu` (several with commas) and `--driver` as typed, and the causes to leave out, each with its reason."""

    gpu: str | None = None
    driver: str | None = None
    ignored: dict[str, str] = field(default_factory=dict)
    # The model that is to run.
    workload: Workload | None = None
    # Whether a warning fails the verdict, and having judged nothing leaves none.
    strict: bool = False
    # The text of each file of records that the config file adds, by its path.
    records: dict[str, str] = field(default_factory=dict)

    @property
    def gpus(self) -> list[str]:
        return named_gpus(self.gpu)

    def records_for(self, environment: Environment | None) -> dict[str, str]:
        return self.records | (environment.failure_records if environment else {})

    def __post_init__(self) -> None:
        if self.gpu is not None:
            object.__setattr__(self, "gpu", ",".join(self.gpus))
        if self.driver is not None and not re.fullmatch(r"\d{3,4}(\.\d{1,4}){0,2}", self.driver, re.ASCII):
            raise UsageError(f"{self.driver!r} is not a driver version. Give one such as 535 or 580.95.05.")


class CheckContext(Frozen):
    machine: Machine
    # The machine that holds the GPUs: a container's host, else the machine itself.
    host: Machine
    assumed: Assumptions = field(default_factory=Assumptions)
    # An environment's CUDA_VISIBLE_DEVICES.
    visible_devices: str | None = None
    # The causes of the errors in the machine's log.
    logged_errors: frozenset[str] = frozenset()

    @property
    def judges_hardware(self) -> bool:
        """False under `--gpu`: the machine's own GPUs and driver are then left alone."""
        return self.assumed.gpu is None

    @property
    def judges_host(self) -> bool:
        """Whether faults of the hardware and the kernel belong to this machine's entry."""
        return self.judges_hardware and self.machine is self.host

    @property
    def judges_real_gpu(self) -> bool:
        return self.judges_hardware and self.has_gpu

    def for_environment(self, environment: Environment) -> "CheckContext":
        return replace(self, visible_devices=environment.variables.get("CUDA_VISIBLE_DEVICES"))

    @property
    def driver(self) -> Driver:
        """The machine's own view, or its host's where it sees no GPU."""
        return self.machine.driver if self.machine.driver.gpus else self.host.driver

    @property
    def devices(self) -> list[Gpu]:
        """The real GPUs that programs here will use."""
        if self.visible_devices and (chosen := visible_gpus(self.driver, self.visible_devices)[0]):
            return chosen
        return [gpu for gpu in self.driver.gpus if not self.is_for_display(gpu)]

    def is_for_display(self, gpu: Gpu) -> bool:
        """A small card beside a much larger one drives the screen, and nobody runs a model on it."""
        size = gpu.memory_total or 0
        return 0 < size <= _DISPLAY_MEMORY and any(
            (other.memory_total or 0) > 2 * size for other in self.driver.gpus
        )

    @property
    def present_gpus(self) -> list[JudgedGpu]:
        """One of each kind of GPU that is really there."""
        return list(
            dict.fromkeys(JudgedGpu(short_name(g.name), g.capability) for g in self.devices if g.capability)
        )

    @property
    def gpus(self) -> list[JudgedGpu]:
        """What software is judged against."""
        return [JudgedGpu(*model_named(name)) for name in self.assumed.gpus] or self.present_gpus

    @property
    def gpus_to_suit(self) -> list[JudgedGpu]:
        """What a fix must work on: an assumed GPU as well as those that are there."""
        return list(dict.fromkeys([*self.gpus, *self.present_gpus]))

    @property
    def has_gpu(self) -> bool:
        """Also when a broken driver keeps its kind from being known."""
        # A container sees its host's cards whether or not it was given one.
        attached = self.host.driver.cards or self.host.driver.wsl_library
        is_attached = attached and not self.host.platform.in_container
        return bool(self.assumed.gpu or self.driver.gpus or is_attached)

    @property
    def driver_version(self) -> str | None:
        """None when there is none, or when it is assumed to be new enough."""
        if self.assumed.driver or not self.judges_hardware:
            return self.assumed.driver
        return self.host.driver.version or self.machine.driver.version

    def driver_cuda(self, environment: Environment | None = None) -> str | None:
        """The newest CUDA release of the libcuda that loads, which a compat library can raise above the driver's."""
        if self.judges_hardware and not self.assumed.driver:
            own, host = environment.libcuda if environment else None, self.host.driver
            for library in (own, self.machine.driver.libcuda, host.libcuda, host.nvml):
                if library and library.works and library.cuda:
                    return library.cuda
        return cuda_of_driver(self.driver_version) if self.driver_version else None


def short_name(name: str) -> str:
    return name.removeprefix("NVIDIA ").removeprefix("GeForce ").removeprefix("Tesla ")


def described(gpus: list[JudgedGpu]) -> str:
    return listed(f"the {gpu}" for gpu in gpus)


def names(gpus: list[JudgedGpu]) -> list[str]:
    return [gpu.name for gpu in gpus]


def arch_list_for(gpus: list[JudgedGpu]) -> str:
    """As TORCH_CUDA_ARCH_LIST takes them."""
    return ";".join(dotted(gpu.capability) for gpu in gpus)


def is_consumer_gpu(context: CheckContext) -> bool:
    return any(re.match(_CONSUMER_GPU, gpu.name) for gpu in context.gpus)
