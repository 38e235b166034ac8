"""A distribution of WSL, reached with Windows' own wsl.exe."""

from collections.abc import Sequence

from doctor.model.errors import TransportError
from doctor.transport import remote_shell
from doctor.transport.base import Marked, Transport

_LISTING_SECONDS = 20
# These only hold another program's engine.
_NOT_THE_PERSONS = ("docker-desktop", "rancher-desktop", "podman-machine")


class WslTransport(Transport):
    def __init__(self, parent: Transport, name: str, pythons: Sequence[str] = ()) -> None:
        self.parent, self.name, self._pythons = parent, name, pythons

    def wrap(self, command: Sequence[str]) -> list[str]:
        """`--exec` starts no login shell, so the command asks one for its variables, as over SSH."""
        mark = remote_shell.new_mark()
        inside = ["/bin/sh", "-c", remote_shell.command_line(command, mark)]
        start = ["wsl.exe", "--distribution", self.name, "--cd", "~", "--exec"]
        return Marked(self.parent.wrap([*start, *inside]), mark)

    def python(self) -> list[str]:
        return remote_shell.some_python(self._pythons)


def installed() -> list[str]:
    """From the registry. Without WSL, wsl.exe would offer to install it, and wait for a key."""
    from doctor.remote.system.windows_pythons import registry_values

    return registry_values("Software\\Microsoft\\Windows\\CurrentVersion\\Lxss", "DistributionName")


def running(parent: Transport) -> list[str]:
    """The person's own. One that is stopped is left alone, since any command would start it."""
    names = [name for name in installed() if not name.startswith(_NOT_THE_PERSONS)]
    if not names:
        return []
    try:
        completed = parent.run(["wsl.exe", "--list", "--running", "--quiet"], seconds=_LISTING_SECONDS)
    except TransportError:
        return []
    # It writes UTF-16 unless WSL_UTF8 is set, and the names are ASCII.
    listed = completed.output.replace(b"\0", b"").decode("ascii", "ignore").split()
    return [name for name in names if name in listed]
