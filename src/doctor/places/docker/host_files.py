"""Reads and writes files on a container's host, which may be at the other end of an SSH connection."""

import contextlib
from collections.abc import Iterator
from typing import Any

from doctor.model.errors import DoctorError
from doctor.transport import payload
from doctor.transport.base import Transport

_ENTRY = "doctor.remote.agent.host_files:main"
_ABSENT = 44


def read(host: Transport, path: str) -> str | None:
    """None when there is no such file."""
    completed = host.run(["sh", "-c", f'[ -e "$0" ] || exit {_ABSENT}; exec cat -- "$0"', path])
    if completed.status == _ABSENT:
        return None
    if completed.status:
        raise DoctorError(f"Cannot read {path}: {completed.last_error.rpartition(': ')[2]}.")
    try:
        return completed.output.decode()
    except UnicodeDecodeError as error:
        raise DoctorError(f"{path} is not UTF-8 text.") from error


def passes(host: Transport, test: str, path: str) -> bool:
    """`test` is a flag of that command, such as `-d`."""
    return not host.run(["test", test, path]).status


def call(host: Transport, function: str, **arguments: Any) -> Any:
    """Calls a function of remote/agent/host_files.py there."""
    return _value(payload.call(host, _ENTRY, {"call": function, "arguments": arguments}, 600))


@contextlib.contextmanager
def locked(host: Transport, folder: str, top: str) -> Iterator[None]:
    request = {"call": "hold", "arguments": {"folder": folder, "top": top}}
    with payload.Conversation(host, _ENTRY, request) as conversation:
        _value(conversation.receive(60))
        try:
            yield
        finally:
            conversation.wait_for_end(60)


def _value(reply: Any) -> Any:
    if "error" in reply:
        raise DoctorError(f"{reply['error']}.")
    return reply["value"]
