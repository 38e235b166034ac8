"""A host that is reached with the person's own `ssh`."""

import threading
from collections.abc import Sequence

from doctor.model.errors import TransportError
from doctor.transport import remote_shell
from doctor.transport.base import Completed, Marked, Transport
from doctor.transport.ssh_connection import CONNECT_SECONDS, Connection, unshared_command
from doctor.transport.ssh_failures import SSH_FAILED
from doctor.transport.topology import route_to

_transports: dict[str, "SshTransport"] = {}
_registering = threading.Lock()


class SshTransport(Transport):
    def __init__(self, name: str) -> None:
        self.name = name
        self.connection = Connection(name)
        # Interpreters and environments that the person named, for a host that has no other Python.
        self.pythons: list[str] = []
        # Whether it is reached through the gateways of ClusterShell's topology.
        self.is_behind_gateway = False

    def open(self, seconds: float = CONNECT_SECONDS) -> "SshTransport | None":
        """Connects directly if it can, and else to a gateway, which is then returned."""
        failure = None
        if not self.is_behind_gateway:
            try:
                self.connection.open(seconds)
                return None
            except TransportError:
                if not route_to(self.name):
                    raise
        for gateway in map(ssh_transport, route_to(self.name)[-1]):
            try:
                gateway.open(seconds)
            except TransportError as error:
                failure = TransportError(f"The gateway {gateway.name} failed. {error}")
            else:
                self.is_behind_gateway = True
                return gateway
        assert failure
        raise failure

    def wrap(self, command: Sequence[str]) -> list[str]:
        gateway, mark = self.open(), remote_shell.new_mark()
        line = remote_shell.command_line(command, mark)
        if gateway:
            return Marked(gateway.wrap(unshared_command(self.name, line)), mark)
        return Marked(self.connection.command(line), mark)

    def python(self) -> list[str]:
        return remote_shell.some_python(self.pythons)

    def explain_failure(self, completed: Completed) -> str:
        if completed.status == SSH_FAILED:
            return f"The connection to {self.name} was lost. {completed.last_error}".strip()
        return super().explain_failure(completed)


def ssh_transport(name: str) -> SshTransport:
    """The same one each time, so that all commands share a connection."""
    with _registering:
        if name not in _transports:
            _transports[name] = SshTransport(name)
        return _transports[name]
