"""Runs commands as steps of a job: on one node, or on several at once."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from doctor.model.errors import TransportError
from doctor.places.slurm.jobs import Job
from doctor.transport import payload, remote_shell
from doctor.transport.base import Completed, Process, Transport
from doctor.transport.replies import Pieces

_ON_NODE = "doctor-node"
_SAYING_WHERE = f'echo; echo {_ON_NODE} "$SLURMD_NODENAME"; exec "$@"'
# For Slurm to start a step, beyond what the work in it may take.
_LAUNCH_SECONDS = 10


class StepTransport(Transport):
    """One task on each of these nodes. It shares the job's CPUs, memory and GPUs with what runs there already."""

    def __init__(self, job: Job, nodes: Sequence[str], pythons: Sequence[str] = ()) -> None:
        self.job, self.nodes, self._pythons = job, list(nodes), pythons
        self.name = nodes[0] if len(nodes) == 1 else f"job {job.id}"

    def python(self) -> list[str]:
        return remote_shell.some_python(self._pythons)

    def explain_failure(self, completed: Completed) -> str:
        own = [line for line in completed.errors.splitlines() if not line.startswith(("srun:", "slurmstepd"))]
        return self.job.why_ended() or (own[-1] if own else self.job.client.why_failed("srun", completed))

    def call_all(
        self, entry: str, request: dict[str, Any], seconds: float, on_wait: Callable[[], None] = lambda: None
    ) -> dict[str, Any]:
        """Each node's first reply, or the TransportError that stands for it."""
        pieces, node_of_task = {node: Pieces(node) for node in self.nodes}, dict[bytes, str]()

        def take(line: bytes) -> None:
            task, _, text = line.lstrip().partition(b": ")
            if task in node_of_task:
                pieces[node_of_task[task]].add(text)
            elif (name := text.decode(errors="replace").removeprefix(f"{_ON_NODE} ")) in pieces:
                node_of_task[task] = name

        last_words, why = dict[str, str](), ""
        try:
            command = self.wrap(["/bin/sh", "-c", _SAYING_WHERE, "sh", *payload.command(self)], "--label")
            with Process(self.name, command, on_wait=on_wait) as step:
                completed = step.finish(payload.pack(entry, request), seconds + _LAUNCH_SECONDS, take)
            for task, text in re.findall(r"(?m)^ *(\d+): (.+)", completed.errors):
                last_words[node_of_task.get(task.encode(), "")] = text
            if completed.status:
                why = self.job.why_ended()
                last_words = {} if why else last_words
                why = why or self.job.client.why_failed("srun", completed)
        except TransportError as error:
            why = str(error)
        replies: dict[str, Any] = {}
        for node in self.nodes:
            try:
                replies[node] = pieces[node].first_reply(last_words.get(node) or why or "It gave no reply.")
            except TransportError as error:
                replies[node] = error
        return replies

    def wrap(self, command: Sequence[str], *more: str) -> list[str]:
        count, client = len(self.nodes), self.job.client
        srun = ["srun", f"--jobid={self.job.running_id()}", "--overlap", "--job-name=doctor", "--quiet"]
        srun += [f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1"]
        srun += [f"--nodelist={','.join(self.nodes)}", "--mpi=none", "--cpu-bind=none", "--export=ALL", *more]
        # One node that fails or is slow must not end the others.
        srun += ["--kill-on-bad-exit=0", "--wait=0"]
        return client.login.wrap(client.command(*srun, *self.job.gpu_options(self.nodes), *command))
