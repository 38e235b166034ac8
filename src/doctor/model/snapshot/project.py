"""What a project's files say, for an environment that is not installed; and fixes that something has reverted."""

from dataclasses import field

from doctor.model.structs import Struct


class Project(Struct):
    # The file that was read.
    file: str
    # For each package, the line that brings it: "requirements.txt:3 asks for vllm, which needs torch".
    origins: dict[str, str] = field(default_factory=dict)
    # Whether it was read with this machine's libraries, compilers and variables. If not, those are unknown.
    is_here: bool = False
    # The packages whose GPU targets come from the first kernels of a large library.
    sampled: list[str] = field(default_factory=list)
    # The packages that have wheels only for another CPU, and which.
    foreign: dict[str, str] = field(default_factory=dict)
    # The size of all its wheels, and how much of that was read.
    wheel_bytes: int = 0
    read_bytes: int = 0


class Reverted(Struct):
    """A fix that the journal holds as applied, and whose files are gone."""

    run: str
    cause: str
    # A package with its version, or a start-up hook.
    gone: str
