"""Fetches wheels with uv, on this machine, for the target's Python and platform."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import tomli

from doctor.knowledge.cuda import numbers
from doctor.model.errors import DoctorError, TransportError
from doctor.model.resolution import Resolution, Variant
from doctor.model.text import shortened
from doctor.progress import Progress
from doctor.remote.runtime.secrets import redact
from doctor.repair.agent_client import AgentClient
from doctor.repair.change import StepContext
from doctor.repair.scratch import scratch_folder
from doctor.repair.wheels.conflicts import why_no_solution
from doctor.repair.wheels.indexes import IndexSettings, index_settings
from doctor.repair.wheels.resolving import name_in, write_project
from doctor.stack.requirements import from_an_index
from doctor.transport.base import Completed, Process

# The glibc minor versions that uv's --python-platform has a name for.
_MANYLINUX = (17, 28, *range(31, 41))
DOWNLOAD_SECONDS = 4 * 3600
_LOOKUP_SECONDS = 20
_is_stalled: WeakKeyDictionary[Progress, bool] = WeakKeyDictionary()
# A package's entry in a pylock.toml.
Locked = dict[str, Any]
_answers: WeakKeyDictionary[Progress, dict[object, list[Locked]]] = WeakKeyDictionary()
# Set over the person's own. An empty one is unset.
Variables = dict[str, str] | None


class IndexUnreachableError(DoctorError):
    """An index did not answer."""


class UnresolvableError(DoctorError):
    def __init__(self, message: str, details: str) -> None:
        """`details` is all that uv said."""
        super().__init__(message)
        self.details = details


def settings_for(step_context: StepContext) -> IndexSettings:
    return index_settings(step_context.environment.prefix if step_context.transport.is_local else None)


def staged(step_context: StepContext, agent: AgentClient, fill: Callable[[str], None]) -> str:
    """The path of a new staging folder in the target, with what `fill` has put into a folder of this machine."""
    if agent.shares_files:
        fill(folder := str(agent.call("staging:new_folder")))
        return folder
    with folder_for_sending(step_context) as folder:
        fill(folder)
        step_context.progress.step(f"Sending it to {step_context.transport.name}")
        return agent.stage_folder(folder)


def unpack(
    step_context: StepContext,
    folder: str,
    pins: list[str],
    variants: Sequence[Variant] = (),
    flag: str = "--target",
) -> None:
    """Exactly these wheels. With the flag `--prefix` they are laid out as an environment is, with lib/ and bin/."""
    _install(step_context, pins, variants, [flag, folder], DOWNLOAD_SECONDS)


def folder_for_sending(step_context: StepContext) -> AbstractContextManager[str]:
    # Beside uv's cache the files are links, while /tmp is often small and in memory.
    beside = os.path.dirname(cache_folder(step_context))
    return scratch_folder(beside if os.access(beside, os.W_OK) else None)


def is_cached(step_context: StepContext, resolution: Resolution) -> bool:
    with scratch_folder() as folder:
        flags = ["--dry-run", "--target", folder]
        said = _install(step_context, resolution.pins, resolution.variants, flags, _LOOKUP_SECONDS)
    return "Would download" not in said


def _install(
    step_context: StepContext, pins: list[str], variants: Sequence[Variant], flags: list[str], seconds: float
) -> str:
    with scratch_folder() as scratch:
        project = write_project(Path(scratch), pins, variants)
        # Bytecode would be for doctor's Python, not the target's.
        arguments = ["install", "--no-deps", "--no-compile-bytecode", *flags, "-r", project]
        return _run(step_context, arguments, seconds).errors


def cache_folder(step_context: StepContext) -> str:
    with Process("uv", [_uv(), "cache", "dir"], settings_for(step_context).variables) as process:
        return os.path.abspath(os.fsdecode(process.finish().output).strip() or tempfile.gettempdir())


def locked(
    step_context: StepContext, requirements: Iterable[str], *flags: str, seconds: float = 300
) -> list[Locked]:
    """The release that uv takes for each requirement by itself. One run asks each question only once."""
    lines, environment = from_an_index(requirements), step_context.environment
    platform = (environment.python_version, environment.machine, step_context.context.machine.platform.glibc)
    asked = (flags, environment.prefix, platform, step_context.builder)
    answers = _answers.setdefault(step_context.progress, {})
    if new := [line for line in lines if (line, asked) not in answers]:
        arguments = ["compile", "--no-deps", "--format", "pylock.toml", *flags, "-"]
        packages = tomli.loads(run_uv(step_context, arguments, seconds, "\n".join(new))).get("packages", [])
        answers |= {(line, asked): [p for p in packages if p["name"] == name_in(line)] for line in new}
    return [package for line in lines for package in answers[line, asked]]


def sizes(step_context: StepContext, resolution: Resolution) -> dict[str, int]:
    """Of the wheels whose index tells. An index of variants is a plain page of links, and does not."""
    tied = {name for variant in resolution.variants for name in variant.packages}
    packages = locked(step_context, (pin for pin in resolution.pins if name_in(pin) not in tied))
    found = {p["name"]: max((w.get("size", 0) for w in p.get("wheels", [])), default=0) for p in packages}
    return {name: size for name, size in found.items() if size}


def download_size(step_context: StepContext, requirements: list[str]) -> int | None:
    """None when the index cannot be reached, or does not say."""
    try:
        packages = locked(step_context, requirements, seconds=_LOOKUP_SECONDS)
        return sum(int(package["wheels"][0]["size"]) for package in packages)
    except (DoctorError, LookupError, ValueError):
        return None


def wants_a_login(step_context: StepContext, name: str, index: str) -> bool:
    """uv tells of a refusal only where the index is not tied to one package."""
    refused = _refusal(_look_up(step_context, name, {"UV_INDEX": index}))
    # A bucket, as many wheel indexes are, answers 403 for a folder that it lacks.
    return refused is not None and refused[2] == "401"


def run_uv(
    step_context: StepContext,
    arguments: Sequence[str],
    seconds: float,
    text: str = "",
    variables: Variables = None,
) -> str:
    """Runs `uv pip ...` and gives its standard output. Only on Windows does it run the target's Python."""
    return _run(step_context, arguments, seconds, text, variables).output.decode()


def in_project(folder: Path, arguments: Sequence[str], seconds: float, downloads_python: bool = False) -> str:
    """Runs uv as the person would there. pip's settings are not passed on, since they would end up in the lock."""
    variables = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
    command = [_uv(), *arguments, "--color=never", f"--directory={folder}"]
    if not downloads_python:
        command.append("--no-python-downloads")
    try:
        with Process("uv", command, variables) as process:
            completed = process.finish(seconds=seconds)
    except TransportError as error:
        raise DoctorError(f"`uv {arguments[0]}` failed: {error}") from error
    if completed.status:
        raise DoctorError(f"`uv {arguments[0]}` failed: {_reason(completed.errors)}")
    return completed.output.decode()


def _run(
    step_context: StepContext,
    arguments: Sequence[str],
    seconds: float,
    text: str = "",
    variables: Variables = None,
) -> Completed:
    _check_index(step_context, variables)
    try:
        completed = _start(step_context, arguments, seconds, text, variables)
    except TransportError as error:
        # It is uv that did not answer, and the target is as well as ever.
        raise DoctorError(f"The download failed: {error}") from error
    if completed.status == 0:
        return completed
    reason = _reason(completed.errors)
    if "No space left on device" in completed.errors:
        written = re.search(r"`(/[^`]+)`", completed.errors)
        where = written[1] if written else "the download"
        raise DoctorError(f"The disk is full. No space left for {where}.")
    if step_context.builder and re.search(r"Failed to [\w ]*build|Git operation", completed.errors):
        # A build's own reason is the last error that it printed.
        said = re.findall(r"(?m)^\W*((?:[\w.]*Error|fatal|error): .*)", completed.errors)
        raise UnresolvableError(shortened(said[-1], 300) if said else reason, completed.errors)
    if refused := _refusal(completed.errors):
        raise IndexUnreachableError(
            f"The index {redact(refused[1])} wants a login. Put it in ~/.netrc, or in the index's address."
        )
    if "No solution found" in completed.errors:
        lacking = re.search(r"there (?:is|are) no versions? of ([\w.-]+)", reason)
        if lacking and "there are no versions" in _look_up(step_context, lacking[1], variables):
            raise IndexUnreachableError(
                f"The index answers, but lists no release of {lacking[1]}. A login page or a proxy may be "
                "answering in its place. Open the index in a browser to see."
            )
        raise UnresolvableError(why_no_solution(completed.errors), completed.errors)
    if not re.search(r"Failed to fetch|error sending request", completed.errors):
        raise DoctorError(f"The download failed: {reason}")
    if found := re.search(r"(?s)(http[^`\s)]+).*(?:cause|Caused by): ([^\n]+)", completed.errors):
        reason = f"{found[1]} cannot be fetched ({found[2].strip()})."
    raise IndexUnreachableError(f"The download failed: {reason}")


def _check_index(step_context: StepContext, variables: Variables) -> None:
    """Once per run. uv would wait minutes for a stalled index, and do so again for each recipe."""
    if step_context.progress not in _is_stalled:
        _is_stalled[step_context.progress] = not _look_up(step_context, "pip", variables)
    if _is_stalled[step_context.progress]:
        raise IndexUnreachableError(
            f"The package index did not answer within {_index_seconds():g} s. UV_HTTP_TIMEOUT=SECONDS allows more."
        )


def _look_up(step_context: StepContext, name: str, variables: Variables) -> str:
    """What uv says of a version that cannot exist, for which it reads one page of the index. Empty if it stalls."""
    arguments = ["compile", "--no-deps", "-"]
    try:
        return _start(step_context, arguments, _index_seconds(), f"{name}>=9999!0", variables).errors or "?"
    except TransportError:
        return ""


def _index_seconds() -> float:
    chosen = os.environ.get("UV_HTTP_TIMEOUT", "")
    return max(_LOOKUP_SECONDS, int(chosen) if chosen.isdecimal() else 0)


def _start(
    step_context: StepContext, arguments: Sequence[str], seconds: float, text: str, variables: Variables
) -> Completed:
    environment, settings = step_context.environment, settings_for(step_context)
    glibc = numbers(step_context.context.machine.platform.glibc or "2.28")[-1]
    minor = max((known for known in _MANYLINUX if known <= glibc), default=_MANYLINUX[0])
    python, platform = sys.executable, f"{environment.machine}-manylinux_2_{minor}"
    if environment.is_windows:
        # There a package's commands are programs, with the path of the Python that uv is given built in.
        python, platform = environment.python, f"{environment.machine}-pc-windows-msvc"
    command = [
        _uv(),
        "pip",
        arguments[0],
        "--color=never",
        "--python",
        step_context.builder or python,
    ]
    command += ["--python-version", environment.python_version, "--python-platform", platform]
    if not step_context.builder:
        command.append("--only-binary=:all:")
    command += [*settings.arguments, *arguments[1:]]

    def on_error_line(line: str) -> None:
        # The plan names the packages, and a failure is told once, by whoever catches it.
        if line.lstrip().startswith(("Download", "Building", "Prepared", "Installed")):
            step_context.progress.output(line)

    merged = {name: value for name, value in (settings.variables | (variables or {})).items() if value}
    with Process("uv", command, merged, on_error_line, step_context.progress.checkpoint) as process:
        return process.finish(text.encode(), seconds)


def _refusal(errors: str) -> re.Match[str] | None:
    """The index that refused, and its status."""
    return re.search(r"index (?:URL )?\((\S+)\)[^.]*\b(40[13]) ", " ".join(errors.split()))


def _reason(errors: str) -> str:
    noise = ("Using ", "warning:", "Resolved ", "Download", "Prepared ")
    lines = [line for line in errors.splitlines() if line.strip() and not line.lstrip().startswith(noise)]
    return shortened(" ".join(lines).removeprefix("error: "), 600)


def _uv() -> str:
    # The offline GPU check builds with this module, and does not carry uv.
    import uv

    return uv.find_uv_bin()
