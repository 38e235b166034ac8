"""What a step is asked, and what it answers."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field

from doctor.model.checks import Check
from doctor.model.errors import DoctorError
from doctor.model.findings import Finding, Offer
from doctor.model.resolution import Resolution
from doctor.model.snapshot.environment import Environment
from doctor.progress import Progress
from doctor.repair.agent_client import AgentClient
from doctor.smoke.asking import Interpreter
from doctor.stack.context import CheckContext
from doctor.transport.base import Transport

# For each path in the target: the staged file or folder to put there, or None to take the path away.
Placements = dict[str, str | None]


class NotApplicableError(DoctorError):
    """This recipe cannot help here. The message says why, and the next recipe is tried."""


class UnsuitableError(DoctorError):
    """What was downloaded would not work here. Other versions may."""


@dataclass(frozen=True)
class StepContext:
    transport: Transport
    context: CheckContext
    environment: Environment
    finding: Finding
    progress: Progress
    # The Python that source packages are built with, which runs their code. Without one, only wheels are taken.
    builder: str = ""

    @property
    def interpreter(self) -> Interpreter:
        return Interpreter(self.transport, self.context, self.environment, self.progress)

    def tool_folder(self, name: str) -> str:
        return f"{self.environment.state_folder}/tools/{name}"


@dataclass
class Change:
    """A planned step. Planning changes nothing; `stage` fetches and prepares, and the runner does the rest."""

    # Exactly what will change, a line each.
    lines: list[str]
    stage: Callable[[AgentClient], Placements] = lambda _: {}
    notes: list[str] = field(default_factory=list)
    # None: something will be downloaded, and its size is not known.
    download_bytes: int | None = 0
    # Why this needs consent here, even where its recipe is safe.
    disruptive: str | None = None
    # Notes on a lock that would undo it, for where doctor cannot change that lock.
    reverts: list[str] = field(default_factory=list)
    # Which packages it swaps.
    resolution: Resolution | None = None
    # Like `stage`, at the last moment: for files that the person may save meanwhile.
    stage_last: Callable[[AgentClient], Placements] = lambda _: {}
    # Called once its files are in place.
    finish: Callable[[], None] = lambda: None
    # Where what to change is not known yet: finds it out, changing nothing, and gives the fixes to plan instead.
    search: Callable[[Offer], Generator[Offer, None, None]] | None = None
    # For a dry run: what the search would most likely change.
    preview: Callable[[], list[str]] = list
    # What those fixes must pass.
    check: Check | None = None
    # The packages that the plan says it will break.
    gives_up: list[str] = field(default_factory=list)
