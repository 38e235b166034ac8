"""A container, image or service that is about to be probed, and how to reach it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from doctor.model.snapshot.container import Container
from doctor.model.snapshot.machine import Machine
from doctor.model.structs import Struct
from doctor.places.docker.engine import Client
from doctor.places.secrets import Secrets
from doctor.transport.container import ContainerTransport, ImageTransport


@dataclass(frozen=True, order=True)
class Mount:
    destination: str
    # bind or volume.
    kind: str
    source: str
    writable: bool = True

    def holds(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self.destination}/")

    def flag(self, program: str, writing: bool) -> str:
        """Unlike `--volume`, this never creates a missing folder or fills an empty volume."""
        fields = [f"type={self.kind}", f"source={self.source}", f"target={self.destination}"]
        fields += [] if writing and self.writable else ["readonly"]
        fields += ["volume-nocopy"] if self.kind == "volume" and program == "docker" else []
        return "--mount=" + ",".join('"{}"'.format(f.replace('"', '""')) if "," in f else f for f in fields)


class Handle(Struct):
    """Holds what must not reach a snapshot beside the Machine that will."""

    client: Client
    machine: Machine
    facts: Container
    variables: dict[str, str]
    secrets: Secrets
    mounts: list[Mount] = field(default_factory=list)
    folder: str = ""
    started_at: str = ""
    # When its previous run ended; for one that has exited, this run.
    finished_at: str = ""
    start_error: str = ""
    # The flags that give another container the same GPUs.
    gpu_flags: list[str] = field(default_factory=list)
    # The entry point and its arguments, secrets and all.
    command: Sequence[str] = ()
    # A throw-away container that stands for it while it is repaired without running.
    double: ContainerTransport | None = None

    @property
    def is_running(self) -> bool:
        return self.facts.state == "running"

    @property
    def has_gpu(self) -> bool:
        """Whether what is run for it has been given the GPU."""
        return self.facts.grant is not None if self.is_running else self.facts.probed_with_gpu

    @property
    def hints(self) -> list[str]:
        """The program that it runs may be in an environment that a search would not find."""
        prefix, found, name = "".join(self.command[:1]).rpartition("/bin/")
        return [prefix] if found and prefix.startswith("/") and "/" not in name else []

    def has_mounted(self, path: str) -> bool:
        return any(mount.holds(path) for mount in self.mounts)

    def in_place(self, pythons: Sequence[str]) -> ContainerTransport:
        host, program = self.client.host, self.client.program
        return ContainerTransport(host, program, self.facts.name, [*pythons, *self.hints])

    def throw_away(
        self, pythons: Sequence[str] = (), mounts: bool = True, gpu: bool = False, writing: Sequence[str] = ()
    ) -> ImageTransport:
        """Like it in all that a probe can see, apart from its own layer. Only mounts that hold a path in
        `writing` can be written to.
        """
        facts = self.facts
        flags = [f"--env={name}={value}" for name, value in facts.variables.items()]
        flags += [f"--user={facts.user}"] if facts.user else []
        flags += [f"--workdir={self.folder}"] if self.folder else []
        flags += [f"--shm-size={facts.shm_bytes or 2**30}"]
        if mounts:
            # A socket is no file to read, and mounting it read-only does not keep anyone from using it.
            flags += [
                mount.flag(self.client.program, any(map(mount.holds, writing)))
                for mount in self.mounts
                if not mount.source.endswith(".sock")
            ]
        if gpu:
            flags += self.gpu_flags
        elif facts.engine.default_runtime == "nvidia":
            flags.append("--env=NVIDIA_VISIBLE_DEVICES=void")
        host, program, hints = self.client.host, self.client.program, [*pythons, *self.hints]
        return ImageTransport(host, program, facts.image_id, hints, flags, self.machine.name)
