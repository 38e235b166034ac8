"""`native` on Linux."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator

from doctor.remote.runtime.facts import TYPE_CHECKING, Any, Facts, list_folder, read_text

if TYPE_CHECKING:
    import subprocess
    from typing import IO

NAME = "Linux"
# Without O_NONBLOCK, a FIFO with a library's name would never open.
READ_FLAGS = os.O_RDONLY | os.O_NONBLOCK
SCRIPTS, EXECUTABLE = "bin", ""
PYTHONS = ("bin/python", "bin/python3")
# How a shared library's name ends.
LIBRARY = r"\.so(?:\.[0-9.]+)?"
# Each with how many folders deep an environment may lie in it.
USUAL_PLACES = (
    ("~/.virtualenvs", 1), ("~/.venvs", 1), ("~/.conda/envs", 1), ("~/.pyenv/versions", 1),
    ("~/.local/share/uv/tools", 1), ("~/.local/share/virtualenvs", 1), ("~/.local/share/pipx/venvs", 1),
    ("~/.local/pipx/venvs", 1), ("~/.local/share/mamba/envs", 1), ("~/.cache/pypoetry/virtualenvs", 1),
    (".", 2), ("~", 3), ("/opt", 2), ("/workspace", 2), ("/app", 2), ("/srv", 2), ("/venv", 1),
)  # fmt: skip
STOP_SIGNALS = ("SIGTERM", "SIGHUP", "SIGINT")
NVML, CUDA = "libnvidia-ml.so.1", "libcuda.so.1"

read_at = os.pread
user_id = os.geteuid


def slashed(path: str) -> str:
    return path


whole = shown = slashed


def lock(path: str) -> int | None:
    """The descriptor that holds the lock, or None if another process has it."""
    import fcntl

    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        # The holder before us removes the file as it leaves.
        if os.fstat(descriptor).st_nlink:
            return descriptor
        os.close(descriptor)


def unlock(path: str, descriptor: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.remove(path)
    os.close(descriptor)


def is_locked(path: str) -> bool:
    """Trying the lock could make a real doctor fail to get it."""
    try:
        inode = os.stat(path).st_ino
    except OSError:
        return False
    locks = (read_text("/proc/locks") or "").split("\n")
    return any("FLOCK" in line and f":{inode} " in line for line in locks)


def holders(paths: Iterable[str]) -> dict[str, str]:
    """A file can be replaced while it is in use."""
    return {}


def is_read_only(path: str) -> bool:
    return bool(os.statvfs(path).f_flag & os.ST_RDONLY)


def forbids_programs(folder: str) -> bool:
    try:
        return bool(os.statvfs(folder).f_flag & os.ST_NOEXEC)
    except OSError:
        return True


def give_to(path: str, user: int, group: int) -> None:
    """Only a member may give a file to a group, and only root to another user."""
    with contextlib.suppress(PermissionError):
        os.lchown(path, user, group)


def temporary_folders(is_large: bool) -> list[str]:
    """/tmp is often small and in memory."""
    usual = ["/var/tmp", "/tmp"] if is_large else ["/tmp", "/var/tmp", "/dev/shm"]
    return [*filter(None, [os.environ.get("TMPDIR")]), *usual]


def prefix_of(python: str) -> str:
    return os.path.dirname(os.path.dirname(python))


def root_of(site: str) -> str:
    return os.path.dirname(os.path.dirname(os.path.dirname(site)))


def sites_of(venv: str, base: str | None) -> list[str]:
    """The folders in which a venv, and the interpreter `base` if it counts, may keep packages."""
    prefixes = [venv] if venv else []
    if base:
        top = prefix_of(base)
        prefixes += [top, os.path.expanduser("~/.local"), *(["/usr/local"] if top == "/usr" else [])]
    version = re.match(r"python3\.\d+", os.path.basename(base or ""))
    return [
        os.path.join(prefix, library, name, kind)
        for prefix in prefixes
        for library in ("lib", "lib64")
        for name in list_folder(os.path.join(prefix, library))
        if name.startswith("python3") and (not version or name in ("python3", version[0], version[0] + "t"))
        for kind in ("site-packages", "dist-packages")
    ]


def known_pythons() -> Iterator[str]:
    """Those on PATH."""
    for folder in dict.fromkeys(filter(os.path.isabs, os.environ.get("PATH", "").split(":"))):
        # On WSL the Windows folders are on PATH, and slow.
        if not folder.startswith("/mnt/") and os.path.basename(folder) != "shims":
            for name in list_folder(folder):
                if name.startswith("python") and re.fullmatch(r"python(3(\.\d+t?)?)?", name):
                    yield os.path.join(folder, name)


class Group:
    """A program, and all that it starts."""

    def __init__(self, command: list[str], **options: Any) -> None:
        import subprocess

        self.process: subprocess.Popen[bytes] = subprocess.Popen(command, start_new_session=True, **options)

    def end(self) -> None:
        import signal

        with contextlib.suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)


class Input:
    """A program's standard input, written without waiting."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream, self.close = stream, stream.close
        os.set_blocking(stream.fileno(), False)

    @property
    def closed(self) -> bool:
        return self.stream.closed

    def write(self, data: memoryview) -> int:
        return os.write(self.stream.fileno(), data)


def ready(
    outputs: Collection[IO[bytes]], writer: Input | None, seconds: float
) -> tuple[list[IO[bytes]], bool]:
    """Waits for output or for room. Gives the outputs that can be read, and whether `writer` can be written."""
    import select

    poller = select.poll()
    for stream in outputs:
        poller.register(stream, select.POLLIN)
    if writer:
        poller.register(writer.stream, select.POLLOUT)
    found = dict(poller.poll(seconds * 1000))
    has_room = writer is not None and writer.stream.fileno() in found
    return [each for each in outputs if each.fileno() in found], has_room


def wait_until_unread(seconds: float) -> None:
    """Returns when nobody reads standard output any more, or after so long."""
    import select

    poller = select.poll()
    poller.register(1, select.POLLERR | select.POLLHUP)
    poller.poll(seconds * 1000)


def shell_command(line: str) -> list[str]:
    return ["/bin/sh", "-c", line]


def process_ids() -> list[int]:
    """Those that /proc describes."""
    return sorted(int(name) for name in list_folder("/proc") if name.isdigit())


def process_state(pid: int) -> Facts:
    name, _, rest = (read_text(f"/proc/{pid}/stat") or "").partition("(")[2].rpartition(") ")
    state, parent = [*rest.split(), "", "0"][:2] if rest else ("", "0")
    return {"name": name, "stopped": state == "T", "orphaned": parent == "1"}


def machine() -> str:
    return os.uname().machine


def platform(root: str) -> Facts:
    from doctor.remote.system import os_release

    return os_release.platform(root)


def hardware(kernel_release: str, root: str, run_tool: Any) -> Facts:
    """What the system itself knows of NVIDIA's cards and their driver."""
    from doctor.remote.system import kernel

    return kernel.collect(kernel_release, root, run_tool)


def load_library(name: str) -> tuple[Any, Facts]:
    """The library, or None, and what is known of its file."""
    import ctypes

    try:
        library = ctypes.CDLL(name)
    except OSError as error:
        is_absent = re.search(f"{re.escape(name)}: (?:cannot open shared object file: )?No such", str(error))
        return None, {"absent": bool(is_absent) or sys.platform != "linux", "message": str(error)}
    stem = re.escape(name.partition(".so")[0])
    mapped = re.search(rf"(?m) (/.*?/{stem}\.so[.\d]*)(?: \(deleted\))?$", read_text("/proc/self/maps") or "")
    path = mapped[1] if mapped else None
    version = re.search(r"\.so\.(\d{3,}\.[\d.]+)$", os.path.basename(path or ""))
    return library, {"path": path, "version": version[1] if version else None}
