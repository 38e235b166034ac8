"""What every target can do: run a command, with input, a deadline and streamed output."""

import os
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from doctor.model.errors import TransportError
from doctor.model.text import byte_size, shortened
from doctor.remote.system import native

OUTPUT_LIMIT = 64 * 2**20
_KEPT_ERRORS = 2**16


class Completed(NamedTuple):
    status: int
    output: bytes
    errors: str

    @property
    def last_error(self) -> str:
        return self.errors.strip().rpartition("\n")[2].strip()


class Marked(list[str]):
    """A command that prints a mark on both streams before its work begins, after whatever a login script prints.

    Its input is held back until then, so that a shell that never runs the command does not take that for commands.
    """

    def __init__(self, command: Sequence[str], mark: str) -> None:
        super().__init__(command)
        self.mark = f"{mark}\n".encode()


class Transport(ABC):
    # For messages, and the start of every id in a report.
    name: str
    # Whether its files are this machine's files.
    is_local = False
    # Whether `sh` and the usual tools are there. Only Windows lacks them.
    is_posix = True

    @abstractmethod
    def wrap(self, command: Sequence[str]) -> list[str]:
        """The command to run on this machine so that `command` runs in the target."""

    @abstractmethod
    def python(self) -> list[str]:
        """A command that starts some Python 3.8 or later in the target, and takes Python's flags after it."""

    def explain_failure(self, completed: Completed) -> str:
        """Why a command that should have answered did not."""
        return completed.last_error or f"The command exited with {completed.status}."

    def start(self, command: Sequence[str], on_wait: Callable[[], None] = lambda: None) -> "Process":
        return Process(self.name, self.wrap(command), on_wait=on_wait)

    def run(self, command: Sequence[str], seconds: float = 60) -> Completed:
        with self.start(command) as process:
            return process.finish(seconds=seconds)


class Process:
    """A running command. Leaving the `with` block ends it."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        variables: dict[str, str] | None = None,
        on_error_line: Callable[[str], None] | None = None,
        on_wait: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_wait` is called several times a second, and may raise to give up."""
        self._name = name
        self._on_error_line = on_error_line
        self._on_wait = on_wait
        self._output = bytearray()
        self._errors = bytearray()
        self._mark = command.mark if isinstance(command, Marked) else b""
        self._has_begun = not self._mark
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, env=variables, bufsize=0
            )
        except OSError as error:
            raise TransportError(f"Cannot run {command[0]}: {error.strerror}.") from error
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._input = native.Input(self._process.stdin)
        self._streams = {self._process.stdout: self._output, self._process.stderr: self._errors}

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        # Code of ours in the target takes closed pipes as the sign to stop, wherever it runs.
        self._input.close()
        for stream in self._streams:
            stream.close()
        for stop in (self._process.poll, self._process.terminate, self._process.kill):
            stop()
            try:
                self._process.wait(0.5)
                return
            except subprocess.TimeoutExpired:
                continue

    def send(self, data: bytes, seconds: float) -> None:
        unsent = memoryview(data)
        deadline = time.monotonic() + seconds
        while unsent and not self._input.closed:
            if not self._has_begun and not self._streams:
                self._input.close()
            elif self._wait(deadline, seconds, writing=self._has_begun):
                try:
                    unsent = unsent[self._input.write(unsent) :]
                except BrokenPipeError:
                    self._input.close()

    def read_line(self, seconds: float) -> bytes | None:
        """None at the end of its output."""
        deadline = time.monotonic() + seconds
        searched = 0
        while not self._has_begun or (end := self._output.find(b"\n", searched)) < 0:
            if not self._streams:
                return None
            searched = len(self._output) if self._has_begun else 0
            self._wait(deadline, seconds)
        line = bytes(self._output[:end])
        del self._output[: end + 1]
        return line

    def finish(
        self, data: bytes = b"", seconds: float = 60, on_line: Callable[[bytes], None] | None = None
    ) -> Completed:
        """Lines given to `on_line` are not kept."""
        deadline = time.monotonic() + seconds
        self.send(data, seconds)
        self._input.close()
        while True:
            while on_line and self._has_begun and (end := self._output.find(b"\n")) >= 0:
                on_line(bytes(self._output[:end]))
                del self._output[: end + 1]
            if not self._streams:
                break
            self._wait(deadline, seconds)
        try:
            status = self._process.wait(max(deadline - time.monotonic(), 1))
        except subprocess.TimeoutExpired:
            raise self._timed_out(seconds) from None
        if not self._has_begun:
            said = shortened((self._output + self._errors).decode(errors="replace"), 300)
            raise TransportError(f"{self._name} ran no command: {said or f'its shell exited with {status}.'}")
        errors = self._errors.rpartition(self._mark)[2] if self._mark else self._errors
        return Completed(status, bytes(self._output), errors.decode(errors="replace"))

    def _wait(self, deadline: float, seconds: float, writing: bool = False) -> bool:
        """Takes in what output there is. True when there is room for more input."""
        if time.monotonic() > deadline:
            raise self._timed_out(seconds)
        self._on_wait()
        exited = self._process.poll() is not None
        ready, has_room = native.ready(self._streams, self._input if writing else None, 0 if exited else 0.2)
        for stream, buffer in list(self._streams.items()):
            # After an exit, a pipe that stays open belongs to something left in the background.
            block = os.read(stream.fileno(), 2**20) if stream in ready else b"" if exited else None
            if block == b"":
                stream.close()
                del self._streams[stream]
            if block and buffer is self._errors and self._on_error_line:
                for line in (buffer.rpartition(b"\n")[2] + block).split(b"\n")[:-1]:
                    self._on_error_line(line.decode(errors="replace"))
            buffer += block or b""
        del self._errors[:-_KEPT_ERRORS]
        if not self._has_begun:
            _, found, rest = self._output.partition(self._mark)
            self._has_begun = bool(found)
            self._output[:] = rest if found else self._output[-_KEPT_ERRORS:]
        if len(self._output) > OUTPUT_LIMIT:
            raise TransportError(f"{self._name} sent more than {byte_size(OUTPUT_LIMIT)}.")
        return has_room

    def _timed_out(self, seconds: float) -> TransportError:
        why = "" if self._has_begun else " Its shell did not get as far as running a command."
        return TransportError(f"{self._name} did not answer within {seconds:g} s.{why}")
