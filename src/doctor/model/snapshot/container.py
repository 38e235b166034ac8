"""What a container engine says about a container, an image or a Compose service."""

from dataclasses import field
from typing import Any, Literal

from doctor.model.findings import Safety, Severity
from doctor.model.structs import Struct

State = Literal["running", "paused", "restarting", "exited", "created", "not started", "image"]
# How the GPU is given: `--gpus` or a Compose reservation, a CDI name, the nvidia runtime, or plain device nodes.
Grant = Literal["request", "cdi", "runtime", "devices"]
# What `docker inspect` or a Compose file says of one thing.
Document = dict[str, Any]

DEFAULT_SHM_BYTES = 64 * 2**20
# 128 plus SIGINT, SIGKILL and SIGTERM: what `docker stop` and Ctrl+C leave.
_STOPPED_ON_PURPOSE = (0, 130, 137, 143)


class Engine(Struct):
    program: str = "docker"
    version: str = ""
    # As `uname -m` names it.
    machine: str = ""
    runtimes: list[str] = field(default_factory=list)
    default_runtime: str = ""
    cgroup_driver: str = ""
    # Docker Desktop brings its own GPU support.
    desktop: bool = False
    # Both None where the engine's files are not this machine's.
    has_hook: bool | None = None
    has_cdi: bool | None = None
    # The NVIDIA Container Toolkit's version, and the `mode` in its config.toml.
    toolkit: str | None = None
    toolkit_mode: str | None = None

    @property
    def gives_gpus(self) -> bool:
        """False only when it is known that it cannot."""
        if self.desktop or self.has_hook is None:
            return True
        has_toolkit = self.has_hook or "nvidia" in self.runtimes
        return bool(self.has_cdi or (self.program == "docker" and has_toolkit))


class Service(Struct):
    project: str
    name: str
    files: list[str]
    folder: str = ""
    env_files: list[str] = field(default_factory=list)
    profiles: list[str] = field(default_factory=list)
    # Whether Compose 1 made its container. The two generations name containers differently.
    legacy: bool = False
    # FILE:LINE of the service, under "", and of each of its keys.
    lines: dict[str, str] = field(default_factory=dict)
    # The state of each run of fixes in its journal.
    runs: dict[str, str] = field(default_factory=dict)

    @property
    def has_runs_to_undo(self) -> bool:
        return any(state != "undone" for state in self.runs.values())


class SavedStep(Struct):
    kind: str
    lines: list[str] = field(default_factory=list)


class SavedFix(Struct):
    id: str
    safety: Safety
    summary: str
    steps: list[SavedStep] = field(default_factory=list)
    works_around: bool = False


class SavedFinding(Struct):
    """What release 0.1 saved of a container's log, in place of its lines."""

    severity: Severity
    summary: str
    evidence: list[str] = field(default_factory=list)
    subject: str = ""
    gpus: list[str] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)
    cause: str = ""
    caused_by: str | None = None
    fixes: list[SavedFix] = field(default_factory=list)
    line_number: int | None = None
    line: str | None = None


class Container(Struct):
    state: State
    engine: Engine = field(default_factory=Engine)
    # Both empty for an image, and for a service that has not been started.
    id: str = ""
    name: str = ""
    # Whether the person named it, which says that it is meant for the GPU.
    named: bool = False
    image: str = ""
    image_id: str = ""
    image_machine: str = ""
    # Where doctor derived the image: the image that it was derived from, and whether that has changed since.
    base: str | None = None
    base_rebuilt: bool = False
    exit_code: int = 0
    user: str = ""
    # The entry point and its arguments, without secrets.
    command: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    grant: Grant | None = None
    runtime: str = ""
    # Whether the container that was probed had been given the GPU. If not, its driver facts say little.
    probed_with_gpu: bool = False
    # None when /dev/shm is the host's, another container's, or a mount.
    shm_bytes: int | None = None
    read_only: bool = False
    auto_remove: bool = False
    mount_points: list[str] = field(default_factory=list)
    # The flags of a `docker run` that makes the same container, without the values of secrets.
    run_flags: list[str] = field(default_factory=list)
    run_arguments: list[str] = field(default_factory=list)
    service: Service | None = None
    # Only in snapshots of release 0.1.
    logged: list[SavedFinding] = field(default_factory=list)

    @property
    def is_meant_for_gpu(self) -> bool:
        """Many containers hold a CUDA torch only because PyPI's is one, and work on the CPU."""
        return self.named or self.grant is not None

    def is_mounted(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{point.rstrip('/')}/") for point in self.mount_points)

    @property
    def crashed(self) -> bool:
        has_failed = self.state == "exited" and self.exit_code not in _STOPPED_ON_PURPOSE
        return has_failed or self.state == "restarting"

    @property
    def condition(self) -> str:
        return f"exited with {self.exit_code}" if self.state == "exited" else self.state
