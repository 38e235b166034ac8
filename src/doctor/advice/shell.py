"""The one printer of instructions: for a POSIX shell, PowerShell, a notebook or a Dockerfile, in a given place."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field
from typing import TYPE_CHECKING

from doctor.failures.conditions import Facts, filled, holds
from doctor.model.findings import Offer
from doctor.model.instructions import Instruction
from doctor.model.snapshot.environment import Environment
from doctor.model.structs import Frozen
from doctor.model.text import command_line, powershell_line

if TYPE_CHECKING:
    from doctor.failures.record import Fix

_NEVER_WHERE = {"linux": "windows", "host": "windows", "packages": "windows", "driver": "windows_host"}
_RED_HAT_NAMES = {"build-essential": "gcc gcc-c++ make", r"-dev\b": "-devel"}


class Shell(Frozen):
    # Those of a log. With none, it is a POSIX shell on a Debian host.
    facts: Facts = field(default_factory=dict)

    @staticmethod
    def of(is_windows: bool) -> "Shell":
        return Shell({"windows": "yes"} if is_windows else {})

    @property
    def is_powershell(self) -> bool:
        return "windows" in self.facts

    def lines(self, instructions: Iterable[Instruction]) -> list[str]:
        """Leaves out what does not exist in this place, and says where the rest belongs."""
        kept = [each for each in instructions if _NEVER_WHERE.get(each.kind) not in self.facts]
        kinds = {each.kind for each in kept}
        on_host = bool(kinds & {"host", "driver"})
        return [
            *(self._remark("on-the-host") if on_host else ()),
            *(self._command(each, on_host) + self._note(each) for each in kept),
            *(self._remark("variables") if "export" in kinds else ()),
            *(self._remark("system-packages") if "packages" in kinds and not on_host else ()),
        ]

    def quoted(self, words: Sequence[str]) -> str:
        return powershell_line(words) if self.is_powershell else command_line(words)

    def setting(self, name: str, value: str) -> str:
        """The command that gives a variable exactly this value, or unsets it for an empty one."""
        if self.is_powershell:
            return self._export(name, self.literal(value)) if value else f"Remove-Item Env:{name}"
        return f"export {name}={command_line([value])}" if value else f"unset {name}"

    def tool_path(self, path: str) -> str:
        return f"$HOME/{self.literal(path)}"

    def literal(self, text: str) -> str:
        """Escapes text for use between double quotes."""
        return re.sub(r'([`"$])', r"`\1", text) if self.is_powershell else re.sub(r'([\\`"$])', r"\\\1", text)

    def _remark(self, about: str) -> Iterator[str]:
        remarks = _shared_fixes(f"where-{about}") if self.facts else []
        yield from [filled(each.summary, self.facts) for each in remarks if holds(each.when, self.facts)][:1]

    def _note(self, instruction: Instruction) -> str:
        # A Dockerfile would take it for more variables.
        is_env = instruction.kind == "export" and "image_build" in self.facts
        return f"   # {instruction.note}" if instruction.note and not is_env else ""

    def _command(self, instruction: Instruction, on_host: bool) -> str:
        kind, text, _ = instruction
        run = "RUN " if "image_build" in self.facts and not on_host else ""
        match kind:
            case "export":
                return self._export(*text.split("=", 1))
            case "pip":
                return run + self._pip(text)
            case "python":
                return f"{run}{self._python()} {text}"
            case "packages":
                return run + self._packages(text, "in_container" in self.facts and not on_host)
        return text

    def _export(self, name: str, value: str) -> str:
        if self.is_powershell:
            return f'${{env:{name}}} = "{value}"' if re.search(r"\W", name) else f'$env:{name} = "{value}"'
        if "image_build" in self.facts and "$(" not in value:
            return f'ENV {name}="{value}"'
        if "-" in name:
            # A shell cannot export a name with a hyphen, and Triton 3.3 reads one.
            return f'env "{name}={value}" YOUR_COMMAND'
        return (
            f"export {name}={value}" if re.fullmatch(r"[\w./:=,+-]+", value) else f'export {name}="{value}"'
        )

    def _python(self) -> str:
        if self.is_powershell and "embedded_python" in self.facts:
            return f".\\{self.facts['embedded_python']}\\python.exe"
        venv = self.facts.get("windows_venv") if self.is_powershell else None
        return f"{venv}\\Scripts\\python.exe" if venv else "python"

    def _pip(self, arguments: str) -> str:
        if self.is_powershell:
            # cmd takes only double quotes.
            arguments = arguments.replace("'", '"')
        if "uv" in self.facts and "embedded_python" not in self.facts:
            return "uv pip " + arguments.replace("uninstall -y", "uninstall")
        if "notebook" in self.facts:
            return f"%pip {arguments}"
        return f"{self._python()} -m pip {arguments}" if self.is_powershell else f"pip {arguments}"

    def _packages(self, packages: str, is_root: bool) -> str:
        if "red_hat" in self.facts:
            for debian, name in _RED_HAT_NAMES.items():
                packages = re.sub(debian, name, packages)
            return f"dnf install -y {packages}" if is_root else f"sudo dnf install {packages}"
        return f"apt update && apt install {packages} -y" if is_root else f"sudo apt install {packages}"


class Dockerfile(Shell):
    """For an image that was scanned, so that its Python is known."""

    environment: Environment = field(kw_only=True)

    def tool_path(self, path: str) -> str:
        return f"{self.environment.state_folder}/tools/{path}"

    def literal(self, text: str) -> str:
        return text

    def _pip(self, arguments: str) -> str:
        python = command_line([self.environment.python])
        # uv's environments have no pip.
        ensure = "" if self.environment.package("pip") else f"{python} -m ensurepip && "
        return f"RUN {ensure}{python} -m pip {arguments}"

    def _export(self, name: str, value: str) -> str:
        return f"ENV {name}={json.dumps(value)}"


def by_hand(cause: str, summary: str, *instructions: Instruction) -> Offer:
    """A fix that only the person can apply."""
    lines = Shell().lines(instructions)
    return Offer(f"{cause}-by-hand", "manual", summary, instructions=lines, by_hand=list(instructions))


def shared_by_hand(cause: str, name: str) -> Offer:
    """The first fix of that name in failures/shared.toml, for a scan that has found the same as a log would."""
    fix = _shared_fixes(name)[0]
    return by_hand(cause, fix.summary, *fix.instructions({}))


def _shared_fixes(name: str) -> list["Fix"]:
    """Most scans need none, and the reader of records is slow to import."""
    from doctor.failures.files import shared_fixes

    return shared_fixes(name)


def pip(*arguments: str, note: str = "") -> Instruction:
    return Instruction("pip", command_line(arguments), note)


def say(text: str) -> Instruction:
    return Instruction("say", text)


def export(name: str, value: str) -> Instruction:
    return Instruction("export", f"{name}={value}")
