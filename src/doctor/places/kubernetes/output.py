"""Reads what a pod has printed, and what the cluster has said about it."""

import contextlib

from doctor.model.errors import TransportError
from doctor.model.snapshot.container import Document
from doctor.model.snapshot.pod import Pod
from doctor.places.kubernetes.kubectl import Kubectl
from doctor.places.kubernetes.specs import status_of

# A server that stays up after its engine has failed buries that under its requests, so all is read.
# A kubelet keeps 10 MiB unless it is set to keep more.
_FIRST_BYTES = 2**24
_LAST_LINES = 4000


def log_of(kubectl: Kubectl, document: Document, pod: Pod) -> str:
    """Of the run that crashed, else of this one."""
    status = status_of(document, pod.container)
    state = status.get("state") or {}
    if not (pod.has_crashed or state.keys() & {"running", "terminated"}):
        return ""

    def read(*flags: str) -> str:
        words = ["logs", pod.name, f"--container={pod.container}", *flags]
        last = kubectl.text(*words, f"--tail={_LAST_LINES}", namespace=pod.namespace)
        # The kubelet gives this as the log, where the run's container has been removed.
        if last.startswith("unable to retrieve container logs"):
            raise TransportError("The kubelet no longer has it.")
        if last.count("\n") < _LAST_LINES:
            return last
        first = kubectl.text(*words, f"--limit-bytes={_FIRST_BYTES}", namespace=pod.namespace)
        return first if len(first.encode()) < _FIRST_BYTES else f"{first}\n{last}"

    if pod.has_crashed and "terminated" not in state:
        # It may have been restarted since its status was read.
        with contextlib.suppress(TransportError):
            return read("--previous")
    return read()


def complaints(kubectl: Kubectl, document: Document, pod: Pod) -> list[str]:
    """The oldest first. A container that could not be started has its reason here, and no log."""
    status = status_of(document, pod.container)
    said = []
    if not pod.is_running:
        with contextlib.suppress(TransportError):
            selector = f"--field-selector=involvedObject.uid={document['metadata']['uid']},type=Warning"
            events = kubectl.get("events", selector, namespace=pod.namespace)
            events.sort(key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "")
            said += [event.get("message", "") for event in events]
        said += [(document.get("status") or {}).get("message", ""), pod.unschedulable]
    states = (status.get("lastState") if pod.has_crashed else None, status.get("state"))
    said += [each.get("message", "") for state in states for each in (state or {}).values()]
    lines = dict.fromkeys(map(str.strip, said))
    return [line for line in lines if line and not line.lower().startswith("back-off")]
