"""Runs a program as the person's shell would, and copies what it prints into a transcript."""

import contextlib
import fcntl
import os
import select
import signal
import stat
import subprocess
import sys
import termios
import threading
import time
import tty
from collections.abc import Sequence

from doctor.model.errors import UsageError
from doctor.model.runs import ProcessExit, Transcript
from doctor.transport.streams import why_only_once

_STOPPING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_PASSED_ON = {*_STOPPING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH}
_BLOCK = 2**16
# Waking doctor for each tiny write would slow an unbuffered program by a fifth.
_SMALL_BLOCK = 2**11
_GATHERING_SECONDS = 0.003
# A worker may still be printing its traceback when the program ends.
_LAST_OUTPUT_SECONDS = 1.0


class Foreground:
    """It stays in doctor's process group and keeps the terminal as its input, so Ctrl+C and Ctrl+Z reach it."""

    def __init__(self, words: Sequence[str], output_to_errors: bool) -> None:
        self._words = list(words)
        self._outputs = (2 if output_to_errors else 1, 2)
        self._input = _Input()

    def run(self, transcript: Transcript) -> ProcessExit:
        one_file = os.path.sameopenfile(*self._outputs)
        channels = [_Channel(each) for each in self._outputs[one_file:]]
        began = time.monotonic()
        try:
            # A crash in compiled code then prints the traceback that names its package.
            process = subprocess.Popen(
                self._words,
                stdin=self._input.descriptor,
                stdout=channels[0].inner,
                stderr=channels[-1].inner,
                env={"PYTHONFAULTHANDLER": "1", **os.environ},
                close_fds=False,
            )
        except OSError as error:
            raise UsageError(f"Cannot run {self._words[0]}: {error.strerror}.") from error
        finally:
            for channel in channels:
                os.close(channel.inner)
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
        try:
            self._input.start()
            ended, end = os.pipe()
            copying = threading.Thread(target=_copy, args=(channels, transcript, ended), daemon=True)
            copying.start()
            stopped_by = _pass_signals_on(process, channels)
            os.close(end)
            copying.join()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        if any(channel.is_refused for channel in channels) and process.returncode:
            stopped_by = stopped_by or signal.SIGPIPE
        has_written = any(channel.was_used and channel.target == 1 for channel in channels)
        once = why_only_once(self._words, self._input.was_read, has_written)
        return ProcessExit(process.returncode, transcript, time.monotonic() - began, once, stopped_by)


class _Channel:
    """Between the program and one of doctor's outputs. It is a terminal where that is one."""

    def __init__(self, target: int) -> None:
        self.target, self.is_refused, self.was_used = target, False, False
        self.outer, self.inner = os.openpty() if os.isatty(target) else os.pipe()
        if os.isatty(target):
            # The real terminal turns newlines into line ends, and once is enough.
            tty.setraw(self.inner)
            self.resize()

    def resize(self) -> None:
        with contextlib.suppress(termios.error):
            termios.tcsetwinsize(self.outer, termios.tcgetwinsize(self.target))

    def pass_on(self) -> bytes:
        """Empty at the end, or when nobody reads any more."""
        try:
            block = os.read(self.outer, _BLOCK)
        except OSError:
            return b""
        self.was_used |= bool(block)
        unsent = memoryview(block)
        while unsent:
            try:
                unsent = unsent[os.write(self.target, unsent) :]
            except BlockingIOError:
                select.select([], [self.target], [])
            except OSError:
                self.is_refused = True
                return b""
        return block


class _Input:
    """Standard input. A pipe is relayed, which shows whether the program took any of it."""

    def __init__(self) -> None:
        mode = os.fstat(0).st_mode if sys.stdin else 0
        self._position = os.lseek(0, 0, os.SEEK_CUR) if stat.S_ISREG(mode) else None
        is_pipe = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
        ends: tuple[int | None, int | None] = os.pipe() if is_pipe else (None, None)
        self.descriptor, self._relay = ends
        self._sent, self._lock = 0, threading.Lock()
        self._thread = threading.Thread(target=self._feed, daemon=True)

    def start(self) -> None:
        if self._relay is not None and self._thread.ident is None:
            self._thread.start()

    @property
    def was_read(self) -> bool:
        if self.descriptor is None:
            return self._position is not None and os.lseek(0, 0, os.SEEK_CUR) != self._position
        with self._lock:
            unread = fcntl.ioctl(self.descriptor, termios.FIONREAD, bytes(4))
            return self._sent > int.from_bytes(unread, sys.byteorder)

    def _feed(self) -> None:
        assert self._relay is not None
        os.set_blocking(self._relay, False)
        with contextlib.suppress(OSError):
            while select.select([0], [], []) and (unsent := memoryview(os.read(0, _BLOCK))):
                while unsent:
                    select.select([], [self._relay], [])
                    with self._lock:
                        written = os.write(self._relay, unsent)
                        self._sent += written
                    unsent = unsent[written:]
        os.close(self._relay)


def _pass_signals_on(process: "subprocess.Popen[bytes]", channels: list[_Channel]) -> int:
    """Until it ends. Gives the signal that told it to stop, or 0."""
    stopped_by = 0
    while True:
        has_ended = process.poll() is not None
        sent = signal.sigtimedwait({*_PASSED_ON, signal.SIGCHLD}, 0 if has_ended else 0.5)
        if sent is None and has_ended:
            return stopped_by
        if not sent or sent.si_signo == signal.SIGCHLD or signal.getsignal(sent.si_signo) == signal.SIG_IGN:
            continue
        stopped_by = sent.si_signo if sent.si_signo in _STOPPING else stopped_by
        if sent.si_signo == signal.SIGWINCH:
            for channel in channels:
                channel.resize()
        # The terminal signals the whole group, and a second Ctrl+C means "at once" to many servers.
        if sent.si_pid or sent.si_signo in (signal.SIGWINCH, signal.SIGHUP):
            process.send_signal(sent.si_signo)


def _copy(channels: list[_Channel], transcript: Transcript, ended: int) -> None:
    open_ones = {channel.outer: channel for channel in channels}
    deadline = None
    while open_ones:
        seconds = None if deadline is None else deadline - time.monotonic()
        watched = [*open_ones, *([ended] if deadline is None else [])]
        ready = select.select(watched, [], [], seconds)[0] if seconds is None or seconds > 0 else []
        if not ready:
            break
        for descriptor in ready:
            began = time.monotonic()
            if descriptor == ended:
                deadline = began + _LAST_OUTPUT_SECONDS
            elif block := open_ones[descriptor].pass_on():
                transcript.add(block)
                if len(block) < _SMALL_BLOCK:
                    time.sleep(_GATHERING_SECONDS)
                # A slow reader, such as a pager, must not lose the end.
                deadline = deadline and deadline + time.monotonic() - began
            else:
                os.close(open_ones.pop(descriptor).outer)
    for descriptor in (*open_ones, ended):
        os.close(descriptor)
