"""Asks hosts through ClusterShell's gateways, in its tree mode."""

import json
import math
import os
import shlex
from collections.abc import Sequence
from typing import Any

from ClusterShell.Event import EventHandler
from ClusterShell.NodeSet import NodeSet
from ClusterShell.Propagation import RouteResolvingError
from ClusterShell.Task import TimeoutError as TaskTimeoutError
from ClusterShell.Task import task_terminate
from ClusterShell.Topology import TopologyError
from ClusterShell.Worker.Tree import TreeWorker

from doctor.model.codec import decode
from doctor.model.errors import TransportError
from doctor.model.text import listed, shortened
from doctor.remote.runtime.bootstrap import MARKER
from doctor.transport import payload, remote_shell
from doctor.transport.base import OUTPUT_LIMIT
from doctor.transport.replies import Pieces
from doctor.transport.ssh import ssh_transport
from doctor.transport.ssh_connection import OPTIONS, unshared_command
from doctor.transport.ssh_failures import Silence
from doctor.transport.sweep import OnReply, Question, own_task
from doctor.transport.topology import route_to, topology

_PYTHON = "CLUSTERSHELL_GW_PYTHON_EXECUTABLE"


def sweep_behind(names: Sequence[str], question: Question, on_reply: OnReply) -> None:
    """The hosts have the same first gateways, and the same user. One that gives no reply is heard of too."""
    user, at, _ = names[0].rpartition("@")
    # ClusterShell would ask for the name that this Python has, which in a virtual environment is `python`.
    python = os.environ.setdefault(_PYTHON, "python3")
    mark, seconds = remote_shell.new_mark(), question.request["seconds"]
    line = remote_shell.command_line(payload.command(ssh_transport(names[0])), mark)
    settings = json.dumps({"mark": mark, "marker": MARKER, "seconds": seconds + 2, "limit": OUTPUT_LIMIT})
    ssh = unshared_command(f"{user}{at}{mark}-host", line, question.connect_seconds)
    # The last gateway runs this for each host. It keeps doctor's limits there, where ClusterShell has none.
    relay = f"exec {python} {shlex.join([*payload.script('relay'), settings, *ssh])}"
    command = relay.replace("%", "%%").replace(f"{mark}-host", "%h")
    task = own_task()
    hosts = _Hosts(names, payload.pack(question.entry, question.request), seconds, on_reply)
    try:
        task.topology = topology()
        options = shlex.join([*(f"-o{option}" for option in OPTIONS), "-oLogLevel=ERROR"])
        task.set_info("fanout", question.fanout)
        task.set_info("connect_timeout", math.ceil(question.connect_seconds))
        task.set_info("ssh_options", options)
        task.set_info("grooming_delay", 0)
        for name in ("stdout_msgtree", "stderr_msgtree"):
            task.set_default(name, False)
        nodes = NodeSet.fromlist(hosts.waiting)
        hosts.worker = TreeWorker(nodes, hosts, None, command=command, stderr=True, remote=False)
        task.schedule(hosts.worker)
        hosts.worker.write(hosts.data)
        hops, rounds = route_to(names[0]), math.ceil(len(names) / question.fanout)
        task.resume(rounds * (seconds + 4) + sum(map(len, hops)) * question.connect_seconds)
    except (RouteResolvingError, TopologyError, OSError) as error:
        hosts.last_complaint = hosts.last_complaint or str(error)
    except TaskTimeoutError:
        hosts.last_complaint = hosts.last_complaint or "It did not answer in time."
    finally:
        task_terminate()
    for node in list(hosts.waiting):
        hosts.ev_hup(None, node, None)


class _Hosts(EventHandler):  # type: ignore[misc]
    def __init__(self, names: Sequence[str], data: bytes, seconds: float, on_reply: OnReply) -> None:
        self.waiting = {name.rpartition("@")[2]: name for name in names}
        self.data, self._seconds, self._on_reply = data, seconds, on_reply
        self._pieces = {node: Pieces(name) for node, name in self.waiting.items()}
        self._silences: dict[str, Silence] = {}
        self.last_complaint = ""
        self.worker: Any = None

    def ev_read(self, worker: Any, node: str, sname: str, msg: bytes) -> None:
        if sname == "stdout" and node in self.waiting:
            self._pieces[node].add(msg)
        elif msg.startswith(MARKER.encode()):
            self._silences[node] = decode(Silence, json.loads(msg[len(MARKER) :]))
        elif msg.strip():
            self.last_complaint = shortened(msg.decode(errors="replace"), 300)

    def ev_hup(self, worker: Any, node: str, rc: int | None) -> None:
        if (name := self.waiting.pop(node, None)) is None:
            return
        if node in self._silences:
            why = self._silences[node].why(name, self._seconds)
        else:
            gateways = listed((each for hop in route_to(name) for each in hop), "or")
            why = f"The gateway {gateways} failed. {self.last_complaint}".strip()
        try:
            reply = self._pieces.pop(node).first_reply(why)
        except TransportError as error:
            reply = error
        self._on_reply(name, reply)

    def _ev_routing(self, worker: Any, arg: object) -> None:
        """A gateway has failed, and another takes its hosts. ClusterShell does not send their input again."""
        worker.task.timer(0.01, self, autoclose=True)

    def ev_timer(self, timer: object) -> None:
        self.worker.write(self.data)
