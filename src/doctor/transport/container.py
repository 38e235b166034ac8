"""Containers and images, reached with the person's own `docker` or `podman` on the parent target."""

import atexit
import contextlib
import os
import re
import shlex
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from doctor.model.errors import TransportError
from doctor.remote.runtime.secrets import redact
from doctor.transport.base import Completed, Process, Transport
from doctor.transport.payload import call, script

# Marks the containers that doctor makes for itself, so that another scan passes over them.
OWN_LABEL = "gpu-stack-doctor.temporary"
TEMPORARY = "doctor-temporary-"
NO_PYTHON = "It has no Python 3.8 or later, so its packages cannot be read."

_FINDER = """for p in {}; do
    if command -v "$p" >/dev/null; then exec "$p" "$@"; fi
done; echo "doctor found no Python" >&2; exit 127"""
_USUAL_PYTHONS = (
    "python3 python python3.14 python3.13 python3.12 python3.11 python3.10 python3.9 python3.8 .venv/bin/python "
    "/opt/*/bin/python3 /venv/bin/python /*/.venv/bin/python /*/venv/bin/python /root/*conda*/bin/python"
)
_NO_PROGRAM = ("executable file not found", "no such file or directory", "not found in $path")


class PythonMissingError(TransportError):
    def __init__(self) -> None:
        super().__init__(NO_PYTHON)


class InnerTransport(Transport):
    def __init__(self, parent: Transport, program: str, name: str, pythons: Sequence[str] = ()) -> None:
        """`pythons` are interpreters or environments that are known to be in there."""
        self.parent = parent
        self.program = program
        self.name = name
        self._hints = [hint for path in pythons for hint in (f"{path}/bin/python", path)]
        self._python: list[str] | None = None

    def python(self) -> list[str]:
        if self._python is None:
            self._with_some_python(self._start_python)
        assert self._python
        return self._python

    def ask(self, entry: str, request: dict[str, Any], seconds: float) -> Any:
        """`payload.call`, where its Python may not have been found yet."""
        return self._with_some_python(lambda: call(self, entry, request, seconds))

    def _with_some_python(self, work: Callable[[], object]) -> Any:
        """Does the work with each way of starting a Python until one exists, which spares asking first."""
        for python in self._ways_to_python():
            self._python = python
            try:
                return work()
            except TransportError as error:
                if "doctor found no Python" in str(error):
                    break
                # The engine may miss a file of its own, such as its configuration.
                is_of_program = re.search(rf"exec|(?<!\w){re.escape(python[0])}\b", str(error))
                if not (is_of_program and any(sign in str(error).lower() for sign in _NO_PROGRAM)):
                    raise
        self._python = None
        raise PythonMissingError

    def explain_failure(self, completed: Completed) -> str:
        return engine_message(completed)

    def _ways_to_python(self) -> Iterator[list[str]]:
        hints = [hint for hint in self._hints if "python" in os.path.basename(hint)]
        yield ["sh", "-c", _FINDER.format(f"{shlex.join(hints)} {_USUAL_PYTHONS}"), "sh"]
        # An image without a shell.
        yield from ([python] for python in (*hints, "python3", "python"))

    def _start_python(self) -> None:
        completed = self.run([*self.python(), "-I", "-S", "-c", ""])
        if completed.status:
            raise TransportError(self.explain_failure(completed))


class ContainerTransport(InnerTransport):
    """A running container. Commands get its variables and, unless another is given, its user."""

    def __init__(
        self, parent: Transport, program: str, name: str, pythons: Sequence[str] = (), user: str | None = None
    ) -> None:
        super().__init__(parent, program, name, pythons)
        self._flags = ["--user", user] if user else []

    def as_root(self) -> "ContainerTransport":
        transport = ContainerTransport(self.parent, self.program, self.name, user="0")
        transport._python = self.python()
        return transport

    def wrap(self, command: Sequence[str]) -> list[str]:
        start = [self.program, "exec", "--interactive", *self._flags]
        return self.parent.wrap([*start, "--", self.name, *command])


class ImageTransport(InnerTransport):
    """Each command gets a throw-away container with no network, which never runs the image's entry point."""

    def __init__(
        self,
        parent: Transport,
        program: str,
        image: str,
        pythons: Sequence[str] = (),
        flags: Sequence[str] = (),
        name: str | None = None,
    ) -> None:
        super().__init__(parent, program, name or image, pythons)
        self.image = image
        self.flags = list(flags)

    def wrap(self, command: Sequence[str]) -> list[str]:
        return self._wrap(command, temporary_name())

    def start(self, command: Sequence[str], on_wait: Callable[[], None] = lambda: None) -> "_ThrowAway":
        container = temporary_name()
        return _ThrowAway(self, container, self._wrap(command, container), on_wait)

    @contextlib.contextmanager
    def kept_open(self, user: str | None = None) -> Iterator[ContainerTransport]:
        """One throw-away container for several commands. It ends with its input, so also when doctor is killed."""
        with (process := self.start([*self.python(), *script("wait")])):
            if process.read_line(120) is None:
                raise TransportError(self.explain_failure(process.finish(seconds=5)))
            transport = ContainerTransport(self.parent, self.program, process.container, user=user)
            transport._python = self._python
            yield transport

    def _wrap(self, command: Sequence[str], container: str) -> list[str]:
        start = [self.program, "run", "--rm", "--interactive", "--pull", "never", "--name", container]
        start += ["--label", OWN_LABEL, "--network", "none", "--no-healthcheck", "--log-driver", "none"]
        start += [*self.flags, "--entrypoint", command[0]]
        return self.parent.wrap([*start, "--", self.image, *command[1:]])


class _ThrowAway(Process):
    def __init__(
        self, transport: ImageTransport, container: str, command: list[str], on_wait: Callable[[], None]
    ) -> None:
        if not threading.main_thread().is_alive():
            raise TransportError("doctor is ending.")
        super().__init__(transport.name, command, on_wait=on_wait)
        self.container = container
        self._image = transport
        # A thread that is still probing when doctor ends never leaves its `with` block.
        atexit.register(self._remove)

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        # A client that ended well has waited for the removal. Any other may have left the container behind.
        if self._process.returncode != 0:
            self._remove()
        atexit.unregister(self._remove)

    def _remove(self) -> None:
        self._process.kill()
        with contextlib.suppress(TransportError):
            self._image.parent.run([self._image.program, "rm", "--force", "--volumes", self.container])


def temporary_name() -> str:
    return TEMPORARY + os.urandom(6).hex()


def engine_message(completed: Completed) -> str:
    """What went wrong, without the engine's wrapping. `exec` prints its own failures on standard output."""
    text = completed.errors.strip() or redact(completed.output[-(2**16) :].decode(errors="replace"))[-2000:]
    lines = [line.strip() for line in text.splitlines() if line.strip() and "--help'" not in line]
    # `start` ends with a list of the containers that failed, after the reason.
    lines = [line for line in lines if "failed to start containers" not in line] or lines
    message = lines[-1] if lines else f"The command exited with {completed.status}."
    return message.removeprefix("docker: ").removeprefix("Error response from daemon: ")
