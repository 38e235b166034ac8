"""Runs `kubectl`. doctor only reads with it, and starts commands in a pod."""

import json
import re
from collections.abc import Sequence
from typing import Any

from doctor.model.errors import TransportError
from doctor.model.snapshot.container import Document
from doctor.model.snapshot.machine import Machine
from doctor.model.structs import Frozen
from doctor.model.text import shortened
from doctor.places.login import login_transport
from doctor.transport.base import Completed, Transport
from doctor.transport.container import InnerTransport
from doctor.transport.payload import call


class NotFoundError(TransportError):
    pass


class Kubectl(Frozen):
    login: Transport
    seconds: float

    def text(self, *arguments: str, namespace: str = "") -> str:
        words = ["kubectl", *arguments, *([f"--namespace={namespace}"] if namespace else [])]
        completed = self.login.run(words, seconds=self.seconds)
        if completed.status:
            kind = NotFoundError if "(NotFound)" in completed.errors else TransportError
            raise kind(why_failed(completed))
        return completed.output.decode(errors="replace")

    def get(self, *arguments: str, namespace: str = "") -> list[Document]:
        text = self.text("get", *arguments, "--output=json", namespace=namespace)
        try:
            document = json.loads(text or '{"items":[]}')
            found: list[Document] = document.get("items", [document])
        except (ValueError, AttributeError) as error:
            raise TransportError("kubectl's answer is not the JSON that was asked for.") from error
        return found


class PodTransport(InnerTransport):
    def __init__(self, machine: Machine, pythons: Sequence[str] = ()) -> None:
        if machine.pod is None:
            raise TransportError(machine.unreachable or f"{machine.name} is not a pod.")
        known = [environment.python for environment in machine.environments]
        super().__init__(login_transport(machine.address), "kubectl", machine.name, [*pythons, *known])
        self._pod = machine.pod

    def wrap(self, command: Sequence[str]) -> list[str]:
        pod = self._pod
        where = [f"--namespace={pod.namespace}", f"--container={pod.container}", pod.name]
        return self.parent.wrap(["kubectl", "exec", "--stdin", *where, "--", *command])

    def ask(self, entry: str, request: dict[str, Any], seconds: float) -> Any:
        # `kubectl exec` hangs when its program cannot start while much input waits, so Python is found first.
        self.python()
        return call(self, entry, request, seconds)

    def explain_failure(self, completed: Completed) -> str:
        if "(Forbidden)" in completed.errors and "pods/exec" in completed.errors:
            return f"You may not exec in it: that takes `create` on pods/exec in the namespace {self._pod.namespace}."
        if "terminated with exit code 137" in completed.errors:
            return "What doctor ran in it was killed: the container has ended, or is out of memory."
        return why_failed(completed)


def why_failed(completed: Completed) -> str:
    # kubectl's own log lines begin like `E0101 12:00:00`.
    lines = [line for line in completed.errors.splitlines() if not re.match(r"[EWI]\d{4} |\s*$", line)]
    telling = [line for line in lines if not line.startswith("command terminated with")] or lines
    said = re.sub(r"^(error: |Error from server( \(\w+\))?: )", "", telling[-1]) if telling else ""
    reason = shortened(said, 500) or f"it exited with {completed.status}"
    return f"kubectl: {reason}{'' if reason.endswith(('.', '?')) else '.'}"
