"""What the last stage of a Dockerfile installs, with the files that it copies for that."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from doctor.model.errors import UsageError
from doctor.projects.files.declared import Declared, Position, Python
from doctor.projects.files.installers import Session, chosen
from doctor.projects.files.options import UNKNOWN, Word
from doctor.projects.files.shell import Command, Shell, expanded
from doctor.projects.files.texts import Files

_CPUS = {"amd64": "x86_64", "arm64": "aarch64"}
# The Python of each release's own packages.
_PYTHON_OF = {
    "ubuntu.?20.04": "3.8", "ubuntu.?22.04": "3.10", "ubuntu.?24.04": "3.12", "debian:(?:12|bookworm)": "3.11",
    "debian:(?:13|trixie)": "3.13",
}  # fmt: skip
# These hold no GPU package for Python.
_PLAIN_BASE = re.compile(
    r"(?:.*/)?(?:python|ubuntu|debian|cuda|uv|rockylinux|almalinux|fedora|amazonlinux|ubi\d*|miniconda3|miniforge3|"
    r"micromamba|scratch)(?:[:@].*)?"
)
# The first alternatives step over quoted text.
_HEREDOC = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'|(?<!\S)\d?<<-?(["']?)(?P<end>\w+)\1""")
_SYSTEM_PACKAGES = re.compile(
    r"/|/usr(?:/local)?(?:/lib(?:/python.*)?)?|.*/\.local(?:/lib.*)?|/opt(?:/conda)?"
)


class _Instruction(NamedTuple):
    word: str
    # With its line breaks, and spaces in place of the word, so that each part stays where it is in the file.
    text: str
    at: Position
    last_line: int
    heredocs: list[str]

    @property
    def rest(self) -> str:
        return self.text.replace("\\\n", "").strip()


@dataclass
class _Stage:
    base: str
    session: Session
    cpu: str | None = None
    cpu_line: int = 0
    # The names that ENV has set. No ARG changes those.
    settled: set[str] = field(default_factory=set)
    # What is copied from the build's folder: the source, and where it goes.
    copies: list[tuple[str, str]] = field(default_factory=list)
    # What SHELL puts in front of the shell, such as `conda run -n NAME`.
    wrapper: list[str] = field(default_factory=list)
    start: dict[str, _Instruction] = field(default_factory=dict)
    last_line: int = 0


def is_plain(base: str) -> bool:
    return _PLAIN_BASE.fullmatch(base) is not None


def read(files: Files, path: Path) -> Declared:
    stages: dict[str, _Stage] = {}
    arch = next((name for name, cpu in _CPUS.items() if cpu == files.cpu), UNKNOWN)
    given = {"TARGETARCH": arch, "TARGETPLATFORM": f"linux/{arch}", "TARGETOS": "linux"}
    stage = before = _Stage("", Session(files, variables=given))
    for instruction in _instructions(path, files.text(path)):
        session, word = stage.session, instruction.word
        rest = expanded(instruction.rest, (before if word == "FROM" else stage).session.variables)
        if word == "FROM":
            stage = _start(rest, instruction.at, stages, files)
        elif word in ("ARG", "ENV"):
            for name, value in _assignments(word, rest):
                if word == "ENV" or name not in stage.settled:
                    session.variables[name] = (
                        before.session.variables.get(name, "") if value is None else value
                    )
                stage.settled |= {name} if word == "ENV" else set()
        elif word == "WORKDIR":
            session.folder = session.path(rest.strip("\"'"))
        elif word in ("COPY", "ADD"):
            _copy(_words(rest), stage, stages)
        elif word == "SHELL":
            stage.wrapper = _words(rest)[:-2] if "run" in _words(rest) else []
        elif word in ("ENTRYPOINT", "CMD"):
            stage.start[word] = instruction
        elif word == "RUN":
            count = len(session.installs)
            _run(instruction, stage)
            if not all(install.is_empty for install in session.installs[count:]):
                stage.last_line = instruction.last_line
    if stage is before:
        raise UsageError(f"{path} has no FROM line, so it is not a Dockerfile.")
    installs = chosen(stage.session, _started(stage))
    declared = Declared(path, path.parent, installs, python=stage.session.python, base=stage.base)
    return replace(declared, cpu=stage.cpu, cpu_line=stage.cpu_line, last_line=stage.last_line)


def _instructions(path: Path, text: str) -> Iterator[_Instruction]:
    escape = "`" if re.match(r"(?:#.*\n)*?# *escape *= *`", text) else "\\"
    lines = enumerate([*text.split("\n"), "END"], 1)
    held: list[str] = []
    for number, line in lines:
        if line.lstrip().startswith("#") or not line.strip():
            held += ["\\"] if held else []
        elif line.rstrip().endswith(escape):
            held.append(line.rstrip()[:-1] + "\\")
        else:
            whole, at, held = "\n".join([*held, line]), Position(path, number - len(held)), []
            word = re.findall(r"^\s*\w*", whole)[0]
            ends = [found["end"] for found in _HEREDOC.finditer(whole) if found["end"]]
            bodies = []
            for end in ends if word.strip().upper() in ("RUN", "COPY", "ADD") else ():
                bodies.append("")
                for number, line in lines:  # noqa: B007
                    if line.strip() == end:
                        break
                    bodies[-1] += f"{line}\n"
            yield _Instruction(word.strip().upper(), " " * len(word) + whole[len(word) :], at, number, bodies)


def _listed(text: str) -> list[str] | None:
    """The words of an instruction in its JSON form."""
    try:
        return list(map(str, json.loads(text))) if text.startswith("[") else None
    except ValueError:
        return None


def _words(text: str) -> list[str]:
    try:
        return _listed(text) or shlex.split(text)
    except ValueError:
        return text.split()


def _assignments(word: str, rest: str) -> Iterator[tuple[str, str | None]]:
    words = _words(rest)
    if word == "ENV" and words and "=" not in words[0]:
        words = [f"{words[0]}={' '.join(words[1:])}"]
    for name, is_set, value in (each.partition("=") for each in words):
        yield name, value if is_set else None


def _start(rest: str, at: Position, stages: dict[str, _Stage], files: Files) -> _Stage:
    base, *named = [word for word in rest.split() if not word.startswith("--")] or [""]
    parent = stages.get(base.lower()) or _Stage(base.replace(UNKNOWN, "?"), Session(files))
    copies, old = [*parent.copies], parent.session
    session = replace(
        old, find=lambda name: _in_context(name, copies, at.file.parent), installs=[*old.installs]
    )
    session.variables, session.configured = dict(old.variables), dict(old.configured)
    stage = replace(
        parent, session=session, copies=copies, settled={*parent.settled}, start=dict(parent.start)
    )
    if platform := re.search(r"--platform=[\"']?linux/(amd64|arm64)", rest):
        stage.cpu, stage.cpu_line = _CPUS[platform[1]], at.number
    tagged = re.search(r"(?:python:?|py)(3\.\d+)", base)
    own = next((version for name, version in _PYTHON_OF.items() if re.search(name, base)), None)
    if version := tagged[1] if tagged else own:
        session.python = session.python or Python(at.file, at.number, version)
    stages[str(len(set(map(id, stages.values()))))] = stage
    stages.update((name.lower(), stage) for name in named[1:])
    return stage


def _copy(words: list[str], stage: _Stage, stages: dict[str, _Stage]) -> None:
    source = next((word[7:] for word in words if word.startswith("--from=")), None)
    *paths, target = [word for word in words if not word.startswith("--")] or [""]
    session = stage.session
    if source is None:
        stage.copies += [(each, session.path(target)) for each in paths]
    elif other := stages.get(source.lower()):
        folders = [posixpath.normpath("/" + each.lstrip("/")) for each in paths]
        for install in other.session.installs:
            if install not in session.installs and any(_holds(each, install.environment) for each in folders):
                is_system = (
                    _SYSTEM_PACKAGES.fullmatch(session.path(target)) and "/envs/" not in install.environment
                )
                session.installs.append(replace(install, environment="") if is_system else install)
                session.environments.append(session.installs[-1].environment)
                session.python = other.session.python or session.python


def _holds(folder: str, environment: str) -> bool:
    """Whether copying this folder brings that environment's packages."""
    if not environment:
        return bool(_SYSTEM_PACKAGES.fullmatch(folder))
    return f"{environment}/".startswith(f"{folder.rstrip('/')}/") or folder.startswith(f"{environment}/lib")


def _run(instruction: _Instruction, stage: _Stage) -> None:
    session, at = stage.session, instruction.at
    flags = re.findall(r"^(?:\s|\\\n|--\S+)*", instruction.text)[0]
    for mount in re.findall(r"--mount=(\S*)", flags):
        keys = dict(part.partition("=")[::2] for part in expanded(mount, session.variables).split(","))
        target = keys.get("target") or keys.get("dst") or keys.get("destination")
        if keys.get("type", "bind") == "bind" and "from" not in keys and target:
            stage.copies.append((keys.get("source") or keys.get("src", "."), session.path(target)))
    text = re.sub(r"--\S+", lambda found: " " * len(found[0]), flags) + instruction.text[len(flags) :]
    if instruction.heredocs:
        text = _HEREDOC.sub(lambda found: "" if found["end"] else found[0], text)
        if re.fullmatch(r"(?:\s|\\|\S*sh\b|-\w+)*", text):
            text, at = instruction.heredocs[0], Position(at.file, at.number + text.count("\n") + 1)
        else:
            # Another program reads it, and only its words show whether it installs.
            text += " " + shlex.quote("".join(instruction.heredocs))
    words = _listed(text.replace("\\\n", "").strip()) or (
        stage.wrapper and [*stage.wrapper, "sh", "-c", text]
    )
    if words:
        session.carry_out(Command([Word(each, at, each) for each in words], session.variables))
    else:
        session.run(text, at)


def _started(stage: _Stage) -> str:
    """The environment of the start command. `uv run` installs the project's lock first."""
    session = stage.session
    own = [stage.start[word] for word in ("ENTRYPOINT", "CMD") if word in stage.start]
    text = " ".join(shlex.join(words) if (words := _listed(each.rest)) else each.rest for each in own)
    command = next(Shell(dict(session.variables)).commands(text, own[0].at), None) if own else None
    if command and (re.search(r"\buv run\b|\bpip[\d.]* install\b", text) or ".sh" in command.words[0].text):
        count = len(session.installs)
        session.run(text, own[0].at)
        # The rest of it is the program.
        session.installs[count:] = [each for each in session.installs[count:] if not each.is_empty]
        if session.installs[count:]:
            return session.installs[-1].environment
    return session.environment_of(command.words[0].text if command else "", session.variables)


def _in_context(wanted: str, copies: list[tuple[str, str]], beside: Path) -> Path | None:
    """The file that a path in the image was copied from. The build's folder is the Dockerfile's, or one above."""
    for context in (beside, beside / "..", Path()) if UNKNOWN not in wanted else ():
        for source, target in reversed(copies):
            inner, source = posixpath.relpath(wanted, target), source.lstrip("/")
            name = posixpath.join(posixpath.dirname(source), inner)
            found = context / (
                source if inner == "." else name if fnmatch(name, source) else f"{source}/{inner}"
            )
            if not inner.startswith("..") and UNKNOWN not in source and found.exists():
                # A folder that a project's file was copied into stands for that project.
                is_folder = found.name in ("pyproject.toml", "setup.py") and not wanted.endswith(found.name)
                return found.parent if is_folder else found
    return None
