"""Talks to the person's own `docker` or `podman` on a host."""

import json
import re
import shutil
from collections.abc import Sequence
from functools import cached_property

from doctor.model.errors import DoctorError, TransportError
from doctor.model.snapshot.container import Document, Engine
from doctor.transport.base import Completed, Transport

_NOT_INSTALLED = 127
_LISTING_SECONDS = 20
# One round trip, and on a host without an engine nothing but a shell.
_LIST = """for p in docker podman; do
    if command -v $p >/dev/null; then echo $p; exec $p ps --all --quiet --no-trunc; fi
done; exit 127"""
_DESCRIBE = """"$0" info --format '{{json .}}'
PATH=$PATH:/usr/bin:/usr/local/nvidia/toolkit
for p in nvidia-container-runtime-hook nvidia-container-toolkit; do command -v $p >/dev/null && echo hook; done
grep -qs nvidia.com/gpu /etc/cdi/* /var/run/cdi/* && echo cdi
nvidia-ctk --version 2>/dev/null
grep -s '^ *mode *=' /etc/nvidia-container-runtime/config.toml
echo "on $(uname -n)\""""
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


class EngineMissingError(TransportError):
    pass


class Client:
    def __init__(self, host: Transport, program: str) -> None:
        self.host = host
        self.program = program

    def attempt(self, *arguments: str, seconds: float = 60) -> Completed:
        return self.host.run([self.program, *arguments], seconds=seconds)

    def run(self, *arguments: str, seconds: float = 60) -> str:
        return self._output(self.attempt(*arguments, seconds=seconds), arguments[0])

    def script(self, script: str, *arguments: str, seconds: float = 60, verb: str = "cp") -> str:
        """For pipes and redirections, which keep large data on the host. `$0` is the engine's program."""
        return self._output(self.host.run(["sh", "-c", script, self.program, *arguments], seconds), verb)

    def inspect(self, kind: str, names: Sequence[str]) -> list[Document]:
        """Those of the containers or images that exist."""
        if not names:
            return []
        completed = self.attempt(kind, "inspect", "--", *names)
        try:
            documents = json.loads(completed.output)
        except ValueError:
            documents = None
        if not isinstance(documents, list):
            raise TransportError(_why_unusable(self.program, completed))
        return documents

    def image(self, name: str) -> Document | None:
        return next(iter(self.inspect("image", [name])), None)

    @cached_property
    def engine(self) -> Engine:
        plain = [self.program, "info", "--format", "{{json .}}"]
        completed = self.host.run(["sh", "-c", _DESCRIBE, self.program] if self.host.is_posix else plain)
        first, *marks = completed.output.decode(errors="replace").splitlines() or [""]
        try:
            info = dict(json.loads(first))
        except (ValueError, TypeError):
            return Engine(self.program)
        return engine_of(self.program, info, marks)

    def _output(self, completed: Completed, verb: str) -> str:
        if completed.status:
            from doctor.transport.container import engine_message

            raise DoctorError(f"`{self.program} {verb}` failed: {engine_message(completed)}")
        return completed.output.decode(errors="replace")


def connect(host: Transport) -> tuple[Client, list[str]]:
    """The host's engine, and the ids of all its containers."""
    completed = host.run(["sh", "-c", _LIST], _LISTING_SECONDS) if host.is_posix else _listed_here(host)
    words = completed.output.decode(errors="replace").split()
    program = next((word for word in words if word in ("docker", "podman")), None)
    if program is None and completed.status == _NOT_INSTALLED:
        raise EngineMissingError(f"Neither docker nor podman is installed on {host.name}.")
    if program is None:
        raise TransportError(host.explain_failure(completed))
    if completed.status:
        raise TransportError(_why_unusable(program, completed))
    return Client(host, program), words[words.index(program) + 1 :]


def _listed_here(host: Transport) -> Completed:
    """What `_LIST` would give."""
    if (program := next(filter(shutil.which, ("docker", "podman")), None)) is None:
        return Completed(_NOT_INSTALLED, b"", "")
    completed = host.run([program, "ps", "--all", "--quiet", "--no-trunc"], seconds=_LISTING_SECONDS)
    return completed._replace(output=f"{program}\n".encode() + completed.output)


def engine_of(program: str, info: Document, marks: Sequence[str]) -> Engine:
    podman = info.get("host") or {}
    desktop = "Docker Desktop" in info.get("OperatingSystem", "")
    # Not so with a remote context, or with the host's socket mounted into a container.
    is_here = not desktop and f"on {info.get('Name') or podman.get('hostname')}" in marks
    listed = any("nvidia.com/gpu" in str(device) for device in info.get("DiscoveredDevices") or ())
    said = "\n".join(marks) if is_here else ""
    toolkit = re.search(r"Toolkit CLI version (\d[\d.]*)", said)
    mode = re.search(r'mode *= *"([\w-]+)"', said)
    return Engine(
        program,
        version=info.get("ServerVersion") or (info.get("version") or {}).get("Version", ""),
        machine=machine_of(info.get("Architecture") or podman.get("arch", "")),
        runtimes=sorted(info.get("Runtimes") or ()),
        default_runtime=info.get("DefaultRuntime", ""),
        cgroup_driver=info.get("CgroupDriver") or podman.get("cgroupManager", ""),
        desktop=desktop,
        has_hook="hook" in marks if is_here else None,
        has_cdi=(listed or "cdi" in marks) if is_here else None,
        toolkit=toolkit[1] if toolkit else None,
        toolkit_mode=mode[1] if mode else None,
    )


def machine_of(architecture: str) -> str:
    return _MACHINES.get(architecture, architecture)


def _why_unusable(program: str, completed: Completed) -> str:
    said = " ".join(completed.errors.split())
    if "WSL" in said and "could not be found" in said:
        return "Docker Desktop is not running, or its WSL integration is off for this distribution."
    if "//./pipe/" in said:
        return "Docker Desktop is not running, or this user is not in the group docker-users."
    if "permission denied" in said.lower():
        return "This user may not use Docker's socket. Use sudo, or `sudo usermod -aG docker $USER` and log in again."
    if "daemon running" in said or "daemon is running" in said or "connection refused" in said:
        return "The Docker daemon is not running. Start it with `sudo systemctl start docker`, or open Docker Desktop."
    return f"{program} does not answer: {completed.last_error or f'it exited with {completed.status}'}"
