"""Starts programs inside the target: with a deadline, with no more rights than is safe, and leaving none behind."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping

from doctor.remote.runtime import bootstrap
from doctor.remote.runtime.facts import TYPE_CHECKING, Any, Facts
from doctor.remote.runtime.secrets import redact
from doctor.remote.system import native, rights

if TYPE_CHECKING:
    Pending = Callable[[], Any]

_KEPT_OUTPUT = 32 * 2**20
_SMALL_BLOCK = 2**12
_FIRST_WINDOWS_CRASH = 0xC0000000
_running: set[native.Group] = set()


class Outcome:
    def __init__(self, status: int | None, output: str, seconds: float) -> None:
        # None when it ran out of time.
        self.status = status
        self.output = output
        self.seconds = seconds

    @property
    def replies(self) -> list[Any]:
        replies = []
        for line in self.output.split("\n"):
            if line.startswith(bootstrap.MARKER):
                with contextlib.suppress(ValueError):
                    replies.append(json.loads(line[len(bootstrap.MARKER) :]))
        return replies

    @property
    def text(self) -> str:
        lines = self.output.split("\n")
        return "\n".join(line for line in lines if not line.startswith(bootstrap.MARKER)).strip()

    @property
    def failure(self) -> str:
        """What happened, as the end of a sentence about the program."""
        if self.status is None:
            return f"did not answer within {self.seconds:g} s"
        if self.status < 0:
            return f"crashed ({signal.strsignal(-self.status) or -self.status})"
        if self.status >= _FIRST_WINDOWS_CRASH:
            return f"crashed (0x{self.status:08X})"
        last_line = redact(self.text.rpartition("\n")[2][:4000])[:300]
        return f"exited with {self.status}" + (f": {last_line}" if last_line else "")


def run(
    command: list[str],
    seconds: float,
    variables: Mapping[str, str] | None = None,
    data: bytes = b"",
    user: int | None = None,
    watch: Callable[[bytes], None] | None = None,
    silence: float | None = None,
    errors: int = subprocess.STDOUT,
) -> Outcome:
    """Raises OSError when the program cannot be started. Without `errors`, its two output streams come back as one.

    `watch` sees each block of output. Once it has printed something, a `silence` of so many seconds ends it.
    """
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
    group = native.Group(command, env=variables, **streams, **rights.popen_arguments(user))
    process = group.process
    _running.add(group)
    limit = time.monotonic() + seconds
    try:
        output, deadline = _exchange(process, data, limit, watch, silence)
        try:
            status: int | None = process.wait(max(0.0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            status = None
    finally:
        # No waiting after this: a process stuck in the driver does not die when told to.
        _end_group(group)
    text = output.decode("utf-8", "replace").replace(os.linesep, "\n")
    return Outcome(status, text, silence if silence and deadline < limit else seconds)


def run_tool(command: list[str], seconds: float = 10) -> Outcome:
    """Runs a program that the scan found, as whoever could have changed it."""
    return run(command, seconds, user=rights.user_for([command[0]]))


def try_tool(command: list[str], seconds: float = 10) -> Outcome:
    """The same, where one that cannot be started has only failed."""
    try:
        return run_tool(command, seconds)
    except OSError:
        return Outcome(1, "", seconds)


def call(
    python: list[str],
    entry: str,
    request: Facts,
    seconds: float,
    variables: Mapping[str, str] | None = None,
    user: int | None = None,
    silence: float | None = None,
) -> Outcome:
    """Calls a function of the bundle that this module came in, in another Python process."""
    bundle: Any = bootstrap.__spec__.loader
    command = [*python, "-B", "-c", bundle.get_source(bootstrap.__name__)]
    # pynvml is two fifths of the bundle, and only one entry imports it.
    modules = {name: each for name, each in bundle.modules.items() if name != "pynvml" or ".nvml:" in entry}
    data = bootstrap.Bundle(modules, bundle.keeps_bytecode).pack(entry, request)
    return run(command, seconds, variables, data, user, silence=silence)


def in_background(function: Callable[..., Any], *arguments: Any) -> Pending:
    """Starts a call. The result waits for it, and returns what it returned or raises what it raised."""
    import threading

    ended: list[tuple[Any, Exception | None]] = []

    def work() -> None:
        try:
            ended.append((function(*arguments), None))
        except Exception as error:
            ended.append((None, error))

    def result() -> Any:
        thread.join()
        value, error = ended[0]
        if error:
            raise error
        return value

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return result


def end_with_caller(seconds: float, clean_up: Callable[[], None] = lambda: None) -> None:
    """Ends this process and its children at a deadline, on a signal, or when nobody reads its output any more."""

    def end(*_: object) -> None:
        for group in list(_running):
            _end_group(group)
        clean_up()
        os._exit(bootstrap.OUT_OF_TIME)

    def watch() -> None:
        native.wait_until_unread(seconds)
        end()

    for name in native.STOP_SIGNALS:
        signal.signal(getattr(signal, name), end)
    in_background(watch)


def _end_group(group: native.Group) -> None:
    group.end()
    _running.discard(group)


def _exchange(
    process: subprocess.Popen[bytes],
    data: bytes,
    limit: float,
    watch: Callable[[bytes], None] | None,
    silence: float | None,
) -> tuple[bytes, float]:
    """The output, and the deadline that was last in force."""
    deadline = limit
    assert process.stdin and process.stdout
    output = bytearray()
    unsent = memoryview(data)
    writer = native.Input(process.stdin)
    with contextlib.closing(writer), process.stdout:
        while time.monotonic() < deadline:
            if not unsent:
                writer.close()
            exited = process.poll() is not None
            wait = 0 if exited else 0.2
            readable, writable = native.ready([process.stdout], writer if unsent else None, wait)
            if writable:
                try:
                    unsent = unsent[writer.write(unsent) :]
                except BrokenPipeError:
                    unsent = unsent[:0]
            if readable:
                block = os.read(process.stdout.fileno(), 2**16)
                if not block:
                    break
                output += block
                del output[:-_KEPT_OUTPUT]
                deadline = min(limit, time.monotonic() + silence) if silence else limit
                if watch:
                    watch(block)
                if len(block) < _SMALL_BLOCK:
                    # ptxas prints its help in 13,000 writes. Waking for each would hold up the other threads.
                    time.sleep(0.003)
            elif exited:
                # Something that it started still holds the pipe.
                break
    return bytes(output), deadline
