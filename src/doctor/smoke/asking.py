"""Runs checks in an environment, on any target, and puts the questions about a failure to it."""

import os
import sys
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

from doctor.model.checks import Check, Question
from doctor.model.codec import ShapeError, decode
from doctor.model.errors import TransportError
from doctor.model.raised import Frame, Raised
from doctor.model.results import StageResult
from doctor.model.snapshot.environment import Environment
from doctor.progress import Progress
from doctor.smoke import plan
from doctor.stack.context import CheckContext
from doctor.tracebacks.blame import Owners
from doctor.tracebacks.inquiry import Answers
from doctor.tracebacks.missing_names import Lack, emptied_name, module_of
from doctor.transport.base import Transport
from doctor.transport.payload import Conversation

_SECONDS = 300
_Reply = TypeVar("_Reply")
# A folder of this machine in which one check leaves bytecode for the next.
bytecode_folder = ContextVar("bytecode_folder", default="")


@dataclass
class PluginUses:
    """What the plug-ins that load now rely on."""

    imports: list[str] = field(default_factory=list)
    # The text of each one's requirements.txt.
    requirements: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Interpreter:
    transport: Transport
    context: CheckContext
    environment: Environment
    progress: Progress

    def run(self, check: Check, overlay: str = "") -> StageResult:
        """The packages in the folder `overlay` are imported in place of the environment's."""
        with self.launcher([check], overlay) as launcher:
            result = self.result_of(check, launcher, check.seconds)
            launcher.wait_for_end(60)
        return result

    def launcher(self, parts: list[Check], overlay: str = "") -> Conversation:
        return self._start(
            "launcher:main", parts=[asdict(part) for part in parts if not part.why_skipped], overlay=overlay
        )

    def result_of(self, part: Check, launcher: Conversation, seconds: float) -> StageResult:
        if part.why_skipped:
            return StageResult(part.stage, "skipped", part.why_skipped)
        result = self._receive(launcher, StageResult, seconds + 30)
        if part.is_optional and result.status == "failed":
            why = f"{part.subject} fails, and no package needs it to start ({result.detail})"
            return StageResult(part.stage, "skipped", why)
        return result

    def owners(self, lack: Lack) -> Owners:
        frames = lack.raised.frames
        request: dict[str, Any] = {
            "packages": self._records(),
            "files": list(dict.fromkeys(filter(None, (frame.in_site for frame in frames)))),
            "own_files": [frame.path for frame in frames if frame.is_own][-1:],
            **{key: getattr(lack, key) for key in ("module", "holder", "function", "name")},
        }
        return self.call("owners:main", Owners, **request)

    def answers(self, lack: Lack, owners: Owners, question: Question | None, began: float | None) -> Answers:
        """The program `began` so many seconds ago."""
        involved = {owners.module, *owners.definers, *owners.files.values()}
        in_site = [frame.in_site for frame in lack.raised.frames[-1:] if frame.in_site]
        asked = _about(lack.raised) | {
            "module": lack.module,
            "name": lack.name,
            "question": question and asdict(question),
            "packages": [row for row in self._records() if row[0] in involved],
            "last_in_site": in_site[0] if in_site and lack.kind == "import" else "",
            "began": began,
        }
        return self.ask("inquiry", asked, Answers)

    def swallowed(self, raised: Raised) -> str:
        """The statement and the traceback of the import whose failure has led to this one."""
        if not (emptied := emptied_name(raised)):
            return ""
        frame = raised.frames[-1]
        package = (
            module_of(frame) if frame.path.endswith("/__init__.py") else module_of(frame).rpartition(".")[0]
        )
        swallower = {"file": frame.path, "package": package, "use": emptied[0], "used": emptied[1]}
        return self.ask("inquiry", _about(raised) | {"swallower": swallower}, Answers).swallowed

    def plugin_uses(self, failed: list[str]) -> PluginUses:
        return self.ask("plugins", {"failed": failed}, PluginUses)

    def _records(self) -> list[tuple[str, str, str]]:
        return [(package.name, package.location, package.record) for package in self.environment.packages]

    def ask(self, module: str, asked: dict[str, Any], kind: type[_Reply]) -> _Reply:
        return self.call("launcher:answers", kind, module=module, asked=asked, limit=_SECONDS)

    def call(self, entry: str, kind: type[_Reply], seconds: float = _SECONDS + 30, **request: Any) -> _Reply:
        """Runs a program of remote/smoke that gives one reply, of that kind."""
        with self._start(entry, **request) as program:
            reply = self._receive(program, kind, seconds)
            program.wait_for_end(60)
        return reply

    def _start(self, entry: str, **request: Any) -> Conversation:
        request |= {"python": self.environment.python, "inputs": plan.inputs(self.context, self.environment)}
        request["bytecode"] = bytecode_folder.get() if self.transport.is_local else ""
        return Conversation(
            self.transport, f"doctor.remote.smoke.{entry}", request, on_wait=self.progress.checkpoint
        )

    def _receive(self, program: Conversation, kind: type[_Reply], seconds: float) -> _Reply:
        try:
            return decode(kind, program.receive(seconds), strict=True)
        except ShapeError as error:
            raise TransportError(f"{self.transport.name} gave a damaged reply: {error}.") from error


def _about(raised: Raised) -> dict[str, Any]:
    own = [frame.path for frame in raised.frames if frame.is_own and not frame.path.startswith("<")]
    return {
        "folder": _first_on_path(raised.frames),
        "file": own[-1] if own else "",
        "doctors_prefix": os.path.realpath(sys.prefix),
        "module": "",
        "name": "",
        "question": None,
        "swallower": None,
        "packages": [],
        "last_in_site": "",
        "began": None,
    }


def _first_on_path(frames: tuple[Frame, ...]) -> str:
    """A script's own folder; the working folder under `-m`, `-c` and in a notebook; none for a package's command."""
    if not frames or "runpy" in frames[0].path or (frames[0].is_own and frames[0].path.startswith("<")):
        return "."
    return (frames[0].path.rpartition("/")[0] or ".") if frames[0].is_own else ""
