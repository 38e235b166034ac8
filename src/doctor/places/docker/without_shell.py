"""What a shell does around `docker` on other hosts, for Docker Desktop on Windows. That host is always this one."""

import re
import subprocess
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from doctor.model.errors import DoctorError, TransportError

_KEPT_LINES = _LONGEST_LINE = 4000
_KEPT_KINDS = 8000


@contextmanager
def _output_of(
    command: list[str], seconds: float, errors: int
) -> Iterator[tuple[IO[bytes], "subprocess.Popen[bytes]"]]:
    nothing, pipe = subprocess.DEVNULL, subprocess.PIPE
    with subprocess.Popen(command, stdin=nothing, stdout=pipe, stderr=errors) as process:
        deadline = threading.Timer(seconds, process.kill)
        deadline.start()
        try:
            assert process.stdout
            yield process.stdout, process
        finally:
            deadline.cancel()
            process.kill()


def without_repeats(command: list[str], seconds: float) -> str:
    """What the script in log.py keeps of all that the command prints."""
    first: list[bytes] = []
    middle: dict[bytes, bytes] = {}
    last: deque[bytes] = deque(maxlen=_KEPT_LINES)
    with _output_of(command, seconds, subprocess.STDOUT) as (output, process):
        for line in output:
            if len(last) == _KEPT_LINES and len(middle) <= _KEPT_KINDS:
                kind = re.sub(rb"[0-9a-f]+", lambda word: word[0] if word[0].isalpha() else b"", last[0])
                middle.setdefault(kind, last[0] if len(middle) < _KEPT_KINDS else b"@@cut@@\n")
            (first if len(first) < _KEPT_LINES else last).append(line[:_LONGEST_LINE].rstrip(b"\n") + b"\n")
        text = b"".join([*first, *middle.values(), *last]).decode(errors="replace")
        if process.wait():
            raise TransportError(text.strip().rpartition("\n")[2] or f"{command[0]} did not answer.")
    return text


def prints_anything(command: list[str]) -> bool:
    with _output_of(command, 60, subprocess.DEVNULL) as (output, _):
        return bool(output.read(1))


def pipe(source: list[str], destination: list[str], seconds: float) -> None:
    with _output_of(source, seconds, subprocess.DEVNULL) as (output, process):
        taken = subprocess.run(destination, stdin=output, capture_output=True)
        if taken.returncode or process.wait():
            said = taken.stderr.decode(errors="replace").strip() or f"{source[-2]} could not be read"
            raise DoctorError(f"`{source[0]} {source[1]}` failed: {said}")
