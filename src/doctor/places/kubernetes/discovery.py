"""Finds the pods that a selection names, and gathers the facts of each."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from doctor.model.errors import TransportError, UsageError
from doctor.model.findings import Unknown
from doctor.model.options import Selection
from doctor.model.snapshot.container import Document
from doctor.model.snapshot.machine import Machine
from doctor.model.snapshot.pod import Pod
from doctor.model.structs import Struct
from doctor.model.text import listed, shortened
from doctor.places.kubernetes import output, specs
from doctor.places.kubernetes.kubectl import Kubectl, NotFoundError
from doctor.places.kubernetes.probing import Probed, probe_pod
from doctor.places.kubernetes.secrets import PodSecrets, SecretValues
from doctor.places.login import login_address, login_transport
from doctor.places.provider import OnMachine, add_log
from doctor.transport.fan_out import fan_out

_LABEL = r"[a-z0-9][a-z0-9.-]*"
_POD = rf"(?:(?P<namespace>{_LABEL})/)?(?P<name>{_LABEL})(?::(?P<container>{_LABEL}))?"
# Each is a kubectl of some 50 MB. sshd allows ten commands on a connection.
_AT_ONCE, _AT_ONCE_OVER_SSH = 16, 8


class _Found(Struct):
    machine: Machine
    document: Document
    container: Document
    pod: Pod

    @property
    def likeness(self) -> str:
        if not self.pod.is_running:
            return self.machine.id
        image = specs.status_of(self.document, self.pod.container).get("imageID")
        return repr((image, self.pod.namespace, self.machine.mounts))


class PodScan:
    def __init__(self, selection: Selection, on_machine: OnMachine) -> None:
        for kind, names in selection.inner.items():
            if names and kind != "container":
                raise UsageError(f"--{kind} cannot be looked for in a pod.")
        self._selection, self._on_machine = selection, on_machine
        self._login = login_address(selection)
        self._kubectl = Kubectl(login_transport(self._login), selection.seconds)
        self._secrets = SecretValues(self._kubectl)
        self._machines: dict[str, Machine] = {}

    def run(self) -> list[Machine]:
        groups: dict[str, list[_Found]] = defaultdict(list)
        for found in self._find():
            if found.machine.id not in self._machines:
                self._machines[found.machine.id] = found.machine
                groups[found.likeness].append(found)
        at_once = min(self._selection.fanout, _AT_ONCE_OVER_SSH if self._login.ssh else _AT_ONCE)
        firsts = fan_out(lambda group: self._gather(group[0], None), list(groups.values()), at_once)
        pairs = zip(groups.values(), firsts, strict=True)
        others = [(each, first) for group, first in pairs for each in group[1:]]
        fan_out(lambda other: self._gather(*other), others, at_once)
        return list(self._machines.values())

    def _find(self) -> Iterator[_Found]:
        flags = self._selection.host_flags
        names = (name.strip() for each in flags.get("pod", ()) for name in each.split(","))
        asked: list[tuple[Callable[[str, str], Iterable[_Found]], str]]
        asked = [(self._named, name.removeprefix("pod/")) for name in names]
        asked += [(self._selected, selector) for selector in flags.get("pods", ())]
        for find, typed in asked:
            try:
                for namespace in flags.get("namespace") or [""]:
                    yield from find(typed, namespace)
            except TransportError as error:
                if isinstance(error, NotFoundError) and len(asked) == 1:
                    raise UsageError(str(error)) from error
                address = self._login.inside("pod", typed)
                machine = Machine(typed, typed, "pod", None, address, unreachable=str(error))
                self._machines[machine.id] = machine
                self._on_machine(machine)

    def _named(self, typed: str, namespace: str) -> Iterator[_Found]:
        if not (parts := re.fullmatch(_POD, typed)):
            raise UsageError(f"{typed!r} is not a pod. Give NAME, NAMESPACE/NAME, or labels after --pods.")
        namespace = parts["namespace"] or namespace
        try:
            (document,) = self._kubectl.get("pod", parts["name"], namespace=namespace)
        except NotFoundError as error:
            raise NotFoundError(f"There is no pod {parts['name']} in {_where(namespace)}.") from error
        names = [parts["container"]] if parts["container"] else self._selection.named("container")
        for wanted in names or [""]:
            if (container := specs.container_of(document, wanted)) is None:
                held = listed(each["name"] for each in document["spec"]["containers"])
                raise NotFoundError(f"The pod {parts['name']} has no container {wanted}, only {held}.")
            yield self._found(document, container, bool(wanted), named=True)

    def _selected(self, selector: str, namespace: str) -> list[_Found]:
        try:
            documents = self._kubectl.get("pods", f"--selector={selector}", namespace=namespace)
        except TransportError as error:
            if "unable to parse requirement" in str(error):
                raise UsageError(f"{selector!r} is not a selector such as app=api. {error}") from error
            raise
        found = [
            self._found(document, container, bool(wanted), named=False)
            for document in documents
            if document["status"].get("phase") != "Succeeded"
            and not document["metadata"].get("deletionTimestamp")
            for wanted in self._selection.named("container") or [""]
            if (container := specs.container_of(document, wanted))
        ]
        if not found:
            where = _where(namespace)
            raise NotFoundError(f"No pod in {where} has the labels {selector}, or all of them have ended.")
        return found

    def _found(self, document: Document, container: Document, is_chosen: bool, named: bool) -> _Found:
        pod = specs.pod_of(document, container, named)
        name = f"{pod.name}:{pod.container}" if is_chosen else pod.name
        machine = Machine(f"{pod.namespace}/{name}", name, "pod", pod=pod)
        machine.address = self._login.inside("pod", machine.id)
        machine.platform.in_container = machine.platform.in_kubernetes = True
        machine.mounts = [mount["mountPath"] for mount in container.get("volumeMounts") or ()]
        return _Found(machine, document, container, pod)

    def _gather(self, found: _Found, like: Probed | None) -> Probed:
        pod, secrets = found.pod, PodSecrets(found.document, found.container, self._secrets)
        complaints = list(map(secrets.hide, output.complaints(self._kubectl, found.document, pod)))
        probed = self._probe(found, like) if pod.is_running else Probed(found.machine)
        machine = secrets.cleaned(probed.machine)
        if not pod.is_running:
            how = f"It is not running ({pod.state}{f'; last {pod.last_exit}' if pod.last_exit else ''})"
            why = shortened("".join(complaints[-1:]), 400)
            machine.unreachable = f"{how}, so its packages cannot be read. {why}".strip()
        elif machine.platform.shm_bytes:
            pod.shm_bytes = machine.platform.shm_bytes if pod.shm_bytes else None
        if not machine.driver.gpus and (pod.gpus or machine.environments or pod.has_crashed):
            pod.runtime_classes = self._runtime_classes
        if pod.has_claim:
            names = specs.claims_of(found.document, found.container)
            pod.has_claim = any(self._may_be_for_a_gpu(name, pod.namespace) for name in names)
        lacks_a_gpu = not (pod.gpus or machine.driver.gpus) and (machine.environments or pod.has_crashed)
        if lacks_a_gpu or (pod.gpus and pod.unschedulable):
            pod.offered_gpus = self._offered_gpus
        log = ""
        try:
            log = secrets.hide(output.log_of(self._kubectl, found.document, pod))
        except TransportError as error:
            machine.unknowns = [*machine.unknowns, Unknown("What its log shows", str(error), needed=False)]
            if machine.unreachable:
                machine.unreachable += f" Nor can its log be read. {error}"
        add_log(machine, machine, "\n".join([log, *complaints]))
        self._machines[machine.id] = machine
        self._on_machine(machine)
        return probed

    def _probe(self, found: _Found, like: Probed | None) -> Probed:
        try:
            return probe_pod(found.machine, self._selection, like if like and like.digest else None)
        except UsageError as error:
            if len(self._machines) == 1:
                raise UsageError(f"In {found.machine.name}, {error}") from error
            return Probed(replace(found.machine, unreachable=str(error)))

    def _may_be_for_a_gpu(self, claim: str, namespace: str) -> bool:
        with contextlib.suppress(TransportError):
            found = self._kubectl.get("resourceclaim", claim, namespace=namespace) if claim else []
            classes = re.findall(r'"deviceClassName": "([^"]+)"', json.dumps(found))
            return not classes or any(map(specs.names_a_gpu, classes))
        return True

    @cached_property
    def _runtime_classes(self) -> list[str] | None:
        with contextlib.suppress(TransportError):
            return [each["metadata"]["name"] for each in self._kubectl.get("runtimeclasses")]
        return None

    @cached_property
    def _offered_gpus(self) -> dict[str, int] | None:
        with contextlib.suppress(TransportError):
            most: dict[str, int] = {}
            for node in self._kubectl.get("nodes"):
                for name, count in specs.gpu_resources(node["status"].get("allocatable") or {}).items():
                    most[name] = max(count, most.get(name, 0))
            return most
        return None


def _where(namespace: str) -> str:
    return f"the namespace {namespace}" if namespace else "the namespace of kubectl's context"
