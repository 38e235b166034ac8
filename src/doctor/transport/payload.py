"""Carries doctor's own code to a target's Python, where it is imported from memory."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

from doctor.model.errors import TransportError
from doctor.remote.runtime import bootstrap
from doctor.transport.base import Process, Transport

_SOURCE_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_MARKER = bootstrap.MARKER.encode()
_PROBE_PACKAGES = [
    f"doctor.remote.{name}" for name in ("runtime", "system", "formats", "linking", "journal", "probe")
]
_begun: dict[str, "Conversation"] = {}


def command(transport: Transport) -> list[str]:
    # Isolated and without site: only an environment's own probe runs that environment's start-up hooks.
    return [*transport.python(), "-I", "-S", "-B", "-c", _source(bootstrap.__file__)]


def script(name: str) -> list[str]:
    """Python's arguments for a program of remote/scripts."""
    path = os.path.join(_SOURCE_ROOT, "doctor", "remote", "scripts", f"{name}.py")
    return ["-I", "-S", "-c", _source(path)]


def pack(entry: str, request: dict[str, Any], is_local: bool = False) -> bytes:
    """The probe, and the package that holds `entry` (`module:function`)."""
    package = entry.partition(":")[0].rpartition(".")[0]
    return _bundle(package, is_local).pack(entry, request)


def call(transport: Transport, entry: str, request: dict[str, Any], seconds: float) -> Any:
    begun = _begun.pop(json.dumps([entry, request]), None) if _begun and transport.is_local else None
    with begun or Conversation(transport, entry, request, seconds) as conversation:
        return conversation.receive(seconds)


@contextmanager
def begun_early(transport: Transport, entry: str, request: dict[str, Any]) -> Iterator[None]:
    """Starts a call on this machine. The first such `call` within the block takes its reply."""
    key = json.dumps([entry, request])
    with Conversation(transport, entry, request) as _begun[key]:
        try:
            yield
        finally:
            _begun.pop(key, None)


def parse_reply(line: bytes) -> tuple[bool, Any]:
    """Whether the line is a reply, and its value. Login scripts and start-up hooks print things too."""
    if not line.startswith(_MARKER):
        return False, None
    try:
        return True, json.loads(line[len(_MARKER) :])
    except (ValueError, RecursionError) as error:
        raise TransportError("The reply was not valid JSON.") from error


class Conversation:
    """A function of ours running in a target, which may reply and be written to many times."""

    def __init__(
        self,
        transport: Transport,
        entry: str,
        request: dict[str, Any],
        seconds: float = 60,
        on_wait: Callable[[], None] = lambda: None,
    ) -> None:
        self._transport, self._name = transport, transport.name
        self._process: Process = transport.start(command(transport), on_wait)
        try:
            self.send(pack(entry, request, transport.is_local), seconds)
        except BaseException:
            self._process.__exit__()
            raise

    def __enter__(self) -> "Conversation":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.__exit__()

    def wait_for_end(self, seconds: float) -> None:
        """Closes its input, and lets it finish what it is doing."""
        self._process.finish(seconds=seconds)

    def send(self, data: bytes, seconds: float) -> None:
        self._process.send(data, seconds)

    def send_folder(self, folder: str, seconds: float) -> None:
        """For `archives.unpack`."""
        import tarfile
        from types import SimpleNamespace

        def ownerless(member: tarfile.TarInfo) -> tarfile.TarInfo:
            member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
            member.mode |= 0o055 if member.isdir() else 0
            return member

        def write(block: bytes) -> None:
            if block:
                self.send(len(block).to_bytes(4, "big") + block, seconds)

        with tarfile.open(fileobj=SimpleNamespace(write=write), mode="w|", bufsize=2**20) as archive:
            archive.add(folder, ".", filter=ownerless)
        self.send(bytes(4), seconds)

    def receive(self, seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        while (line := self._process.read_line(round(deadline - time.monotonic(), 1))) is not None:
            is_reply, value = parse_reply(line)
            if is_reply:
                return value
            if time.monotonic() > deadline:
                raise TransportError(f"{self._name} did not answer within {seconds:g} s.")
        completed = self._process.finish(seconds=5)
        if completed.status == bootstrap.OUT_OF_TIME:
            raise TransportError(f"{self._name} did not answer in time. --timeout SECONDS allows more.")
        raise TransportError(self._transport.explain_failure(completed))


@cache
def _bundle(package: str, is_local: bool) -> bootstrap.Bundle:
    modules: dict[str, tuple[bool, str, str]] = {}
    files: dict[str, str] = {}
    for name in dict.fromkeys((*_PROBE_PACKAGES, package)):
        parts = name.split(".")
        modules.update((".".join(parts[:length]), (True, "", "")) for length in range(1, len(parts) + 1))
        files.update(_files(name))
    if package in _PROBE_PACKAGES and (pynvml := find_spec("pynvml")) and pynvml.origin:
        files["pynvml"] = pynvml.origin
    modules.update((name, (False, _source(path), path if is_local else "")) for name, path in files.items())
    return bootstrap.Bundle(modules, keeps_bytecode=not sys.dont_write_bytecode)


def _files(package: str) -> Iterator[tuple[str, str]]:
    folder = os.path.join(_SOURCE_ROOT, *package.split("."))
    for name in sorted(os.listdir(folder)):
        # Windows is reached only from itself.
        is_usable = os.name == "nt" or not name.startswith("windows_")
        if name.endswith(".py") and name != "__init__.py" and is_usable:
            yield f"{package}.{name[:-3]}", os.path.join(folder, name)


def _source(path: str) -> str:
    with open(path, encoding="utf-8") as file:
        return file.read()
