"""One `ssh` connection to a host, which every command shares. It ends with doctor, however doctor ends."""

import atexit
import contextlib
import math
import os
import re
import select
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from functools import cache

from doctor.model.errors import TransportError, UsageError
from doctor.model.text import printable
from doctor.transport.ssh_failures import could_be_answered, login_command, too_slow, why_not_connected

CONNECT_SECONDS = 15.0
# Host keys, identities and jump hosts are left to the person's config. A host gets no way back to this machine.
OPTIONS = (
    "ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes", "PermitLocalCommand=no", "RemoteCommand=none",
    "RequestTTY=no", "ServerAliveInterval=15", "ServerAliveCountMax=4",
)  # fmt: skip
_AS_A_GUEST = ("-oControlMaster=no", "-oBatchMode=yes", "-oLogLevel=ERROR")
# Comes before ssh: a shell that ends it when doctor's end of the pipe $1 closes. $0 is the control socket.
# ssh can sleep through a signal that comes just as it goes to wait, so one that keeps its socket gets another.
_TIED_TO_PIPE = """(
    trap '' INT HUP
    read line <"/dev/fd/$1"
    kill $$
    [ -S "$0" ] && sleep 1 && [ -S "$0" ] && kill $$
    rm -f "$0"; rmdir "${0%/*}"
) >/dev/null 2>&1 &
"""
# A socket's path may have 104 bytes on macOS, and ssh adds 17 to it while it binds.
_LONGEST_FOLDER = 55
_KEPT_ERRORS = 2**14
_DESTINATION = (
    r"(?:(?P<user>\w[\w.@+-]*)@)?"
    r"(?:(?P<host>\w[\w.+%-]*)(?::(?P<port>[0-9]{1,5}))?|(?P<ipv6>[\w.%]*:[\w.%]*:[\w:.%]*))"
)


def destination(name: str) -> list[str]:
    """ssh's arguments for `[user@]host[:port]`. A ProxyCommand gives the name to a shell, so little may pass."""
    if name.startswith("-") or "@-" in name:
        raise UsageError(f"{name!r} is not a host: a name cannot start with `-`.")
    parts = re.fullmatch(_DESTINATION, name)
    if not parts or not 0 < int(parts["port"] or 22) < 2**16:
        raise UsageError(f"{name!r} is not a host. Give one such as box, user@box, box:2222 or gpu[01-16].")
    user = f"{parts['user']}@" if parts["user"] else ""
    return [*(["-p", parts["port"]] if parts["port"] else []), "--", user + (parts["host"] or parts["ipv6"])]


def unshared_command(name: str, line: str, seconds: float = CONNECT_SECONDS) -> list[str]:
    """For a gateway, where doctor keeps no connection."""
    flags = [f"-oConnectTimeout={math.ceil(seconds)}", *_AS_A_GUEST, *(f"-o{option}" for option in OPTIONS)]
    return ["ssh", *flags, *destination(name), line]


class Connection:
    def __init__(self, name: str) -> None:
        self._name = name
        self._destination = destination(name)
        self._lock = threading.Lock()
        self._master: subprocess.Popen[bytes] | None = None
        # None while the person's own ControlMaster serves.
        self._socket: str | None = None
        self._lifeline = -1
        self._is_borrowed = False
        self._refusal: TransportError | None = None
        # Whether the last attempt failed for want of something that `open_on_terminal` could ask for.
        self.wants_prompt = False
        atexit.register(self.close)

    def command(self, line: str) -> list[str]:
        """The local command that gives `line` to the host's shell."""
        shared = ["-S", self._socket] if self._socket else []
        return [*self._ssh(*shared, *_AS_A_GUEST), line]

    @property
    def is_open(self) -> bool:
        is_running = self._master is not None and self._master.poll() is None
        return self._is_borrowed or (is_running and os.path.exists(self._socket or ""))

    def start(self, line: str, seconds: float) -> "subprocess.Popen[bytes]":
        """Logs in and gives `line` to the host's shell in one ssh, without waiting. `settle` must follow."""
        pipe = subprocess.PIPE
        with self._lock:
            try:
                if self.is_open:
                    return subprocess.Popen(self.command(line), stdin=pipe, stdout=pipe, stderr=pipe)
                self.close()
                self._start_master(seconds, False, line)
            except OSError as error:
                raise TransportError(f"Cannot run ssh: {error.strerror}.") from error
        assert self._master
        return self._master

    def settle(self, process: "subprocess.Popen[bytes]", keeps: bool) -> None:
        """What `start` gave may stay as the connection, for as long as its command runs."""
        if process is not self._master:
            _close_pipes(process)
            process.terminate()
        elif not (keeps and self.is_open):
            self.close()

    def open(self, seconds: float = CONNECT_SECONDS) -> None:
        """Connects unless it is connected, and never prompts. Raises TransportError with the reason."""
        with self._lock:
            refusal, self._refusal = self._refusal, None
            if refusal:
                raise refusal
            self._connect(seconds, prompts=False)

    def open_on_terminal(self, seconds: float = CONNECT_SECONDS) -> None:
        """Lets ssh ask for a password, a code or a host key. The next `open` tells of a failure."""
        with self._lock:
            try:
                self._refusal = None
                self._connect(seconds, prompts=True)
            except TransportError as error:
                self._refusal = error

    def close(self) -> None:
        master, self._master, self._is_borrowed = self._master, None, False
        if master:
            os.close(self._lifeline)
            _close_pipes(master)

    def _ssh(self, *flags: str) -> list[str]:
        return ["ssh", *flags, *(f"-o{option}" for option in OPTIONS), *self._destination]

    def _connect(self, seconds: float, prompts: bool) -> None:
        if self._is_borrowed or (self._master and self._master.poll() is None):
            return
        self.close()
        self._socket, self.wants_prompt = None, False
        try:
            self._is_borrowed = self._has_own_master(seconds)
            if not self._is_borrowed:
                self._start_master(seconds, prompts)
                self._wait_for_master(seconds, prompts)
        except OSError as error:
            self.close()
            raise TransportError(f"Cannot run ssh: {error.strerror}.") from error
        except BaseException:
            self.close()
            raise

    def _has_own_master(self, seconds: float) -> bool:
        """Where a second factor is needed, people log in once and keep that connection open."""
        nothing = subprocess.DEVNULL
        with contextlib.suppress(subprocess.TimeoutExpired):
            check = self._ssh("-O", "check")
            return not subprocess.call(check, stdin=nothing, stdout=nothing, stderr=nothing, timeout=seconds)
        return False

    def _start_master(self, seconds: float, prompts: bool, line: str | None = None) -> None:
        folder = tempfile.mkdtemp(prefix="doctor-ssh-", dir=_socket_home())
        self._socket = os.path.join(folder, "socket")
        flags = ["-S", self._socket, "-oControlMaster=yes", "-oControlPersist=no"]
        flags += [f"-oConnectTimeout={math.ceil(seconds)}"]
        flags += ["-oLogLevel=INFO"] if prompts else ["-oLogLevel=ERROR", "-oBatchMode=yes"]
        if line is None:
            script, streams = f"exec {shlex.join(self._ssh('-N', *flags))}", subprocess.DEVNULL
        else:
            check, borrowing = shlex.join(self._ssh("-O", "check")), shlex.join(self._ssh(*_AS_A_GUEST))
            script = f'{check} </dev/null >/dev/null 2>&1 && exec {borrowing} "$2"\n'
            script, streams = f'{script}exec {shlex.join(self._ssh(*flags))} "$2"', subprocess.PIPE
        watched, self._lifeline = os.pipe()
        try:
            self._master = subprocess.Popen(
                ["/bin/sh", "-c", _TIED_TO_PIPE + script, self._socket, str(watched), line or ""],
                stdin=streams,
                stdout=streams,
                stderr=subprocess.PIPE,
                pass_fds=[watched],
                # BatchMode does not reach a jump host's ssh. With no terminal and no dialog, that cannot prompt.
                start_new_session=not prompts,
                env=None if prompts else {**os.environ, "SSH_ASKPASS_REQUIRE": "never"},
            )
        finally:
            os.close(watched)

    def _wait_for_master(self, seconds: float, prompts: bool) -> None:
        """ssh makes the socket once it has logged in. A person at a prompt may take as long as they like."""
        assert self._master and self._master.stderr and self._socket
        errors, said, deadline = self._master.stderr.fileno(), b"", time.monotonic() + seconds
        poller = select.poll()
        poller.register(errors, select.POLLIN)
        while not os.path.exists(self._socket):
            has_ended = self._master.poll() is not None
            block = os.read(errors, 2**16) if poller.poll(0 if has_ended else 20) else None
            if block and prompts:
                # A banner, or the instructions for a second factor.
                lines = block.decode(errors="replace").splitlines()
                print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)
            said = (said + (block or b""))[-_KEPT_ERRORS:]
            if block == b"" or (has_ended and not block):
                text = said.decode(errors="replace")
                self.wants_prompt = not prompts and could_be_answered(text)
                raise TransportError(why_not_connected(text, login_command(self._name), prompts))
            if not prompts and time.monotonic() > deadline:
                raise too_slow(self._name, seconds)


def _close_pipes(process: "subprocess.Popen[bytes]") -> None:
    for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
        stream.close()


@cache
def _socket_home() -> str:
    for folder in (os.environ.get("TMPDIR"), "/tmp", os.environ.get("XDG_RUNTIME_DIR"), "/dev/shm"):
        # ssh expands % and $ in the path.
        is_plain = folder and len(folder) <= _LONGEST_FOLDER and re.fullmatch(r"/[\w./-]*", folder, re.ASCII)
        if folder and is_plain and os.access(folder, os.W_OK):
            return folder
    raise TransportError("ssh's control socket needs a writable folder. Set TMPDIR to a short path.")
