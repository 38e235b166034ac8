"""Programs and their pipes on Windows, which has no process groups, and no `select` for pipes."""

# mypy: disable-error-code="attr-defined"

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import time

from doctor.remote.runtime.facts import TYPE_CHECKING
from doctor.remote.system.windows_api import Handle, dll, handle_of

if TYPE_CHECKING:
    from typing import IO, Any, Collection

# JOBOBJECT_EXTENDED_LIMIT_INFORMATION: its class and size, and where its LimitFlags are.
_EXTENDED_LIMITS, _LIMITS_SIZE, _FLAGS_AT = 9, 144 if sys.maxsize > 2**32 else 112, 16
_KILL_ON_JOB_CLOSE = 0x2000
# PROCESS_SET_QUOTA and PROCESS_TERMINATE.
_TO_ASSIGN = 0x0101
# FilePipeLocalInformation is ten numbers. The ninth is the pipe's state.
_PIPE_INFORMATION, _PIPE_CLOSING = 24, 4
_LARGEST_WRITE = 2**20
# SEM_FAILCRITICALERRORS and SEM_NOGPFAULTERRORBOX.
_NO_DIALOGS = 0x0003


class Group:
    """A program, and all that it starts, in a job. They end when it is ended, or when this process does."""

    def __init__(self, command: list[str], env: Any = None, **options: Any) -> None:
        import shutil
        import subprocess

        kernel = dll("kernel32")
        # Inherited. A missing DLL or a crash would otherwise wait for a click.
        kernel.SetErrorMode(_NO_DIALOGS)
        # Python would write to a pipe in the legacy code page.
        variables = {"PYTHONIOENCODING": "utf-8", **(os.environ if env is None else env)}
        # Windows would look beside this Python first, and then on this process's PATH.
        folders = variables.get("PATH", "").split(";")
        found = (shutil.which(os.path.join(folder, command[0])) for folder in folders if folder)
        program = command[0] if os.path.dirname(command[0]) else next(filter(None, found), command[0])
        self.process = subprocess.Popen([program, *command[1:]], env=variables, **options)
        self._job = kernel.CreateJobObjectW(None, None)
        limits = ctypes.create_string_buffer(_LIMITS_SIZE)
        ctypes.c_uint32.from_buffer(limits, _FLAGS_AT).value = _KILL_ON_JOB_CLOSE
        kernel.SetInformationJobObject(self._job, _EXTENDED_LIMITS, limits, _LIMITS_SIZE)
        process = kernel.OpenProcess(_TO_ASSIGN, False, self.process.pid)
        kernel.AssignProcessToJobObject(self._job, process)
        kernel.CloseHandle(process)

    def end(self) -> None:
        job, self._job = self._job, None
        if job:
            dll("kernel32").TerminateJobObject(job, 1)
            dll("kernel32").CloseHandle(job)


class Input:
    """A program's standard input. A thread writes it, since a write waits until the program reads."""

    def __init__(self, stream: IO[bytes]) -> None:
        import queue
        import threading

        self.closed = self._is_broken = False
        self._stream = stream
        self._blocks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._pass_on, daemon=True).start()

    @property
    def has_room(self) -> bool:
        return self._is_broken or self._blocks.qsize() < 4

    def write(self, data: memoryview) -> int:
        if self._is_broken:
            raise BrokenPipeError
        self._blocks.put(bytes(data[:_LARGEST_WRITE]))
        return min(len(data), _LARGEST_WRITE)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._blocks.put(b"")

    def _pass_on(self) -> None:
        with contextlib.suppress(OSError), self._stream:
            for block in iter(self._blocks.get, b""):
                unsent = memoryview(block)
                while unsent:
                    unsent = unsent[os.write(self._stream.fileno(), unsent) :]
        self._is_broken = True


def ready(
    outputs: Collection[IO[bytes]], writer: Input | None, seconds: float
) -> tuple[list[IO[bytes]], bool]:
    began = time.perf_counter()
    while True:
        readable = [stream for stream in outputs if unread_bytes(stream.fileno()) != 0]
        has_room, waited = bool(writer and writer.has_room), time.perf_counter() - began
        if readable or has_room or waited >= seconds:
            return readable, has_room
        # A pipe holds only 4 KiB, so a long reply must not wait for each part. A silent one is asked less and less.
        time.sleep(min(waited / 2, 0.04))


def unread_bytes(descriptor: int) -> int | None:
    """None once the pipe is empty and its other end is closed."""
    count = ctypes.c_uint32()
    is_open = dll("kernel32").PeekNamedPipe(handle_of(descriptor), None, 0, None, ctypes.byref(count), None)
    return count.value if is_open else None


def wait_until_unread(seconds: float) -> None:
    deadline = time.perf_counter() + seconds
    output, status, numbers = handle_of(1), (Handle * 2)(), (ctypes.c_uint32 * 10)()
    query = dll("ntdll").NtQueryInformationFile
    while time.perf_counter() < deadline and numbers[8] != _PIPE_CLOSING:
        time.sleep(0.2)
        query(output, status, numbers, ctypes.sizeof(numbers), _PIPE_INFORMATION)
