"""Facts about a place with its own file system: a host, a container, an image or a service."""

from dataclasses import field

from doctor.model.address import Address
from doctor.model.findings import Unknown
from doctor.model.snapshot.container import Container
from doctor.model.snapshot.driver import Driver
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.pod import Pod
from doctor.model.snapshot.resources import Limits
from doctor.model.structs import Struct

FORMAT = 1


class Platform(Struct):
    system: str = ""
    machine: str = ""
    kernel: str = ""
    distribution: str = ""
    # ID and ID_LIKE of /etc/os-release.
    families: list[str] = field(default_factory=list)
    # VERSION_ID of /etc/os-release.
    release: str | None = None
    # jetson, dgx-spark, dgx, cloud or laptop.
    product: str | None = None
    # A node, or in a container a pod.
    in_kubernetes: bool = False
    glibc: str | None = None
    wsl: bool = False
    in_container: bool = False
    # Whether /dev/kfd, the device that ROCm uses, is there.
    amd_compute: bool = False
    # The targets of the GPUs that ROCm's driver has bound, such as gfx1100.
    amd_targets: list[str] = field(default_factory=list)
    # AMD, Intel or Apple, where such a GPU is here. Intel's built-in graphics do not count.
    other_maker: str | None = None
    memory_bytes: int | None = None
    shm_bytes: int | None = None
    # The driver version of the forward-compatibility libcuda that a CUDA image carries.
    compat_driver: str | None = None

    @property
    def is_windows(self) -> bool:
        return self.system == "Windows"


class LogLine(Struct):
    number: int
    text: str


class Machine(Struct):
    id: str
    name: str
    # `host`, or a kind that a provider has. A later release may add kinds.
    kind: str = "host"
    parent: str | None = None
    address: Address = field(default_factory=Address)
    platform: Platform = field(default_factory=Platform)
    driver: Driver = field(default_factory=Driver)
    # None where there is no /proc.
    limits: Limits | None = None
    variables: dict[str, str] = field(default_factory=dict)
    # The folder of the user that it was probed as.
    home: str = ""
    environments: list[Environment] = field(default_factory=list)
    programs: list[Environment] = field(default_factory=list)
    unknowns: list[Unknown] = field(default_factory=list)
    # Why it could not be probed at all.
    unreachable: str | None = None
    # Asked only of a host that is reached over a network.
    has_containers: bool | None = None
    # What the engine says of it; None for a host.
    container: Container | None = None
    pod: Pod | None = None
    # For a pod or a .sif: the folders that are not part of its image.
    mounts: list[str] = field(default_factory=list)
    # The lines of its log around each known message, without secrets.
    log: list[LogLine] = field(default_factory=list)

    def inner(self, kind: str, name: str, address: Address | None = None) -> "Machine":
        """A container, image or service on this host, not probed yet."""
        address = address or self.address.inside(kind, name)
        return Machine(f"{self.id}/{kind}/{name}", name, kind, self.id, address)

    def id_of(self, environment: Environment) -> str:
        return f"{self.id}:{environment.name}"


class Snapshot(Struct):
    machines: list[Machine]
    format: int = FORMAT

    def host_of(self, machine: Machine) -> Machine:
        others = self.machines if machine.parent else ()
        return next((other for other in others if other.id == machine.parent), machine)
