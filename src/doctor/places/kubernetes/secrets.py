"""Keeps a pod's secrets out of everything that is shown or saved."""

import base64
import re
import threading
from dataclasses import replace

from doctor.model.errors import TransportError
from doctor.model.snapshot.container import Document
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.machine import Machine
from doctor.places.kubernetes.kubectl import Kubectl
from doctor.places.kubernetes.specs import part, variables_of
from doctor.places.secrets import Secrets
from doctor.remote.runtime.secrets import REDACTED, redact

_SHORTEST_VALUE = 6
# What a key or a password looks like, and a version, a path or a GPU's target does not.
_KEY_LIKE = r"(?<![\w/.+-])(?=[\w+=-]*\d)(?=[\w+=-]*[A-Za-z])[\w+=-]{12,}(?![\w/+=-]|\.\w)"


class SecretValues:
    """Reads each Secret once. Their values are used for nothing but taking them out of text."""

    def __init__(self, kubectl: Kubectl) -> None:
        self._kubectl = kubectl
        self._read: dict[tuple[str, ...], list[str] | None] = {}
        self._lock = threading.Lock()

    def of(self, namespace: str, names: list[str]) -> list[str] | None:
        """None where they may not be read."""
        with self._lock:
            if (key := (namespace, *names)) not in self._read:
                self._read[key] = self._fetch(namespace, names) if names else []
            return self._read[key]

    def _fetch(self, namespace: str, names: list[str]) -> list[str] | None:
        try:
            found = self._kubectl.get("secrets", *names, "--ignore-not-found", namespace=namespace)
        except TransportError:
            return None
        values = (base64.b64decode(each) for secret in found for each in part(secret, "data").values())
        return [line.strip() for each in values for line in each.decode(errors="replace").splitlines()]


class PodSecrets:
    def __init__(self, document: Document, container: Document, store: SecretValues) -> None:
        command = [*(container.get("command") or ()), *(container.get("args") or ())]
        self._of_spec = Secrets(variables_of(container), {}, command)
        self._names = {e["name"] for e in container.get("env") or () if part(e, "valueFrom", "secretKeyRef")}
        whole = (each for each in container.get("envFrom") or () if "secretRef" in each)
        self._prefixes = tuple(each.get("prefix", "") for each in whole)
        values = store.of(document["metadata"]["namespace"], sorted(_referred_to(document, container)))
        self._are_known = values is not None
        self._values = dict.fromkeys(values or (), REDACTED)

    def hide(self, text: str) -> str:
        text = self._of_spec.hide(redact(text, self._values, _SHORTEST_VALUE))
        return text if self._are_known else re.sub(_KEY_LIKE, REDACTED, text)

    def cleaned(self, machine: Machine) -> Machine:
        """The probe goes by a variable's name, and cannot know that it came from a Secret."""

        def value_of(name: str, value: str) -> str:
            if self._are_known or not name.startswith(self._prefixes):
                return redact(value, self._values, _SHORTEST_VALUE)
            return value if "VISIBLE_DEVICES" in name else re.sub(_KEY_LIKE, REDACTED, value)

        def variables(given: dict[str, str]) -> dict[str, str]:
            return {name: value_of(name, value) for name, value in given.items() if name not in self._names}

        def cleaned(environment: Environment) -> Environment:
            return replace(
                environment,
                variables=variables(environment.variables),
                replaced_variables=variables(environment.replaced_variables),
                unreadable=environment.unreadable and self.hide(environment.unreadable),
            )

        return replace(
            machine,
            variables=variables(machine.variables),
            environments=list(map(cleaned, machine.environments)),
            programs=list(map(cleaned, machine.programs)),
        )


def _referred_to(document: Document, container: Document) -> set[str]:
    mounted = {mount["name"] for mount in container.get("volumeMounts") or ()}
    references = [part(entry, "valueFrom", "secretKeyRef") for entry in container.get("env") or ()]
    references += [part(entry, "secretRef") for entry in container.get("envFrom") or ()]
    for volume in document["spec"].get("volumes") or ():
        if volume["name"] in mounted:
            sources = part(volume, "projected").get("sources") or ()
            references += [part(each, "secret") for each in (volume, *sources)]
    return set(filter(None, (each.get("name") or each.get("secretName") for each in references)))
