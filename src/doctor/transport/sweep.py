"""Asks many SSH hosts one question on ClusterShell's engine, with its fan-out and its timers.

Its own ssh client buffers a line without limit and sends input at once, so each host gets a client of doctor's.
"""

import os
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from ClusterShell.Engine.Engine import E_READ, E_WRITE
from ClusterShell.Event import EventHandler
from ClusterShell.Task import task_self, task_terminate
from ClusterShell.Worker.EngineClient import EngineClient
from ClusterShell.Worker.Worker import Worker

from doctor.model.errors import TransportError
from doctor.model.structs import Frozen
from doctor.remote.runtime.bootstrap import MARKER
from doctor.transport import payload, remote_shell
from doctor.transport.base import OUTPUT_LIMIT
from doctor.transport.fan_out import allow_open_files
from doctor.transport.ssh import ssh_transport
from doctor.transport.ssh_failures import Silence, too_slow

# Its ssh is the host's shared connection too, so it stays after the reply until its input ends.
_STAYING = '"$@" && exec cat >/dev/null'
_KEPT_ERRORS = 2**16
_FILES_PER_HOST = 8
_REPLY = f"\n{MARKER}".encode()
_making_task = threading.Lock()
# Hears a host's name, and its reply or the TransportError that stands for it.
OnReply = Callable[[str, Any], None]


class Question(Frozen):
    entry: str
    # Its `seconds` is each host's deadline, connecting included.
    request: dict[str, Any]
    connect_seconds: float
    fanout: int


def own_task() -> Any:
    """This thread's. While one thread imports ClusterShell's worker, another would take the half-loaded module."""
    with _making_task:
        return task_self()


def sweep(names: Sequence[str], question: Question, on_reply: OnReply) -> None:
    allow_open_files(_FILES_PER_HOST * len(names))
    task = own_task()
    try:
        task.set_info("fanout", question.fanout)
        task.schedule(_Hosts(names, question, on_reply))
        task.resume()
    finally:
        task_terminate()


class _Hosts(Worker):  # type: ignore[misc]
    def __init__(self, names: Sequence[str], question: Question, on_reply: OnReply) -> None:
        super().__init__(None)
        self._clients = [_Host(self, name, question, on_reply) for name in names]

    def _engine_clients(self) -> list["_Host"]:
        return self._clients


class _Host(EngineClient, EventHandler):  # type: ignore[misc]
    def __init__(self, worker: _Hosts, name: str, question: Question, on_reply: OnReply) -> None:
        EngineClient.__init__(self, worker, name, True, question.request["seconds"] + 2, False)
        self._transport, self._question, self._on_reply = ssh_transport(name), question, on_reply
        self._mark = remote_shell.new_mark()
        self._output, self._errors = bytearray(), bytearray()
        self._has_begun = False
        self._process: subprocess.Popen[bytes] | None = None
        # Holds the reply or the error, once there is one.
        self._outcome: list[Any] = []

    def _start(self) -> "_Host":
        self._started = time.monotonic()
        command = ["/bin/sh", "-c", _STAYING, "sh", *payload.command(self._transport)]
        line = remote_shell.command_line(command, self._mark)
        try:
            self._process = process = self._transport.connection.start(line, self._question.connect_seconds)
        except TransportError as error:
            self._outcome.append(error)
        else:
            for name in ("stdin", "stdout", "stderr"):
                stream = getattr(process, name)
                os.set_blocking(stream.fileno(), False)
                # The engine closes its own copies, and the connection keeps the others.
                events = E_WRITE if name == "stdin" else E_READ
                self.streams.set_stream(name, os.dup(stream.fileno()), events, retain=name != "stdin")
        seconds = self._question.connect_seconds if self._process else 0
        self._login_timer = self.worker.task.timer(seconds, self, autoclose=True)
        return self

    def ev_timer(self, _: object) -> None:
        if not (self._outcome or self._has_begun or self._output or self._transport.connection.is_open):
            self._outcome.append(too_slow(self.key, self._question.connect_seconds))
        if self._outcome:
            self.abort()

    def _handle_read(self, name: str) -> None:
        block = self._read(name, 2**20)
        if name == "stderr":
            self._errors = (self._errors + block)[-_KEPT_ERRORS:]
            return
        self._output += block
        if not self._has_begun:
            _, found, rest = self._output.partition(f"{self._mark}\n".encode())
            self._output = bytearray(b"\n") + rest if found else self._output[-_KEPT_ERRORS:]
            if not found:
                return
            self._has_begun, block = True, bytes(rest)
            self._send_question()
        if b"\n" in block and (start := self._output.find(_REPLY)) >= 0:
            line, is_whole, _ = self._output[start + 1 :].partition(b"\n")
            try:
                self._outcome += [payload.parse_reply(bytes(line))[1]] if is_whole else []
            except TransportError as error:
                self._outcome.append(error)
        if self._outcome or len(self._output) > OUTPUT_LIMIT:
            self.abort()

    def _send_question(self) -> None:
        """Only now, so that a shell that never runs the command does not take this for commands."""
        seconds = self._question.request["seconds"]
        left = max(seconds - int(time.monotonic() - self._started), min(seconds, 1))
        self._write("stdin", payload.pack(self._question.entry, {**self._question.request, "seconds": left}))

    def _close(self, abort: bool, timeout: bool) -> None:
        self.streams.clear()
        self.invalidate()
        self._login_timer.invalidate()
        is_flooded = len(self._output) > OUTPUT_LIMIT
        if not self._outcome and (timeout or is_flooded or not abort):
            since_mark = self._errors.rpartition(f"{self._mark}\n".encode())[2]
            said = since_mark if self._has_begun else self._output + self._errors
            status = None if timeout or is_flooded else self._status()
            silence = Silence(self._has_begun, status, said.decode(errors="replace"), is_flooded)
            self._outcome.append(TransportError(silence.why(self.key, self._question.request["seconds"])))
        self._output, self._errors = bytearray(), bytearray()
        has_reply = bool(self._outcome) and not isinstance(self._outcome[0], TransportError)
        if self._process:
            self._transport.connection.settle(self._process, keeps=has_reply)
        # Without an outcome, doctor itself was stopped.
        if self._outcome:
            self._on_reply(self.key, self._outcome.pop())

    def _status(self) -> int | None:
        assert self._process
        try:
            return self._process.wait(1)
        except subprocess.TimeoutExpired:
            return None
