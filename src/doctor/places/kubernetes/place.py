"""An environment in a running pod."""

from collections.abc import Callable
from functools import cached_property

from doctor.diagnose.diagnosis import Report
from doctor.model.results import StageResult
from doctor.model.snapshot.machine import Snapshot
from doctor.places.environment import UnchangedEnvironment
from doctor.places.kubernetes.kubectl import Kubectl
from doctor.places.kubernetes.secrets import PodSecrets, SecretValues
from doctor.places.kubernetes.specs import container_of
from doctor.places.login import login_transport
from doctor.places.secrets import RedactedProgress, without_secrets
from doctor.progress import Progress


class PodPlace(UnchangedEnvironment):
    why_unchanged = "doctor changes no workload by itself."

    def scan(self) -> Snapshot:
        return Snapshot([self._secrets.cleaned(machine) for machine in super().scan().machines])

    def smoke(self, report: Report, command: str | None, progress: Progress) -> list[StageResult]:
        hide = self.redactor()
        stages = super().smoke(report, command, RedactedProgress(progress, hide))
        return [without_secrets(stage, hide) for stage in stages]

    def redactor(self) -> Callable[[str], str]:
        return self._secrets.hide

    @cached_property
    def _secrets(self) -> PodSecrets:
        machine = self.context.machine
        assert machine.pod
        kubectl = Kubectl(login_transport(machine.address), self.seconds)
        (document,) = kubectl.get("pod", machine.pod.name, namespace=machine.pod.namespace)
        container = container_of(document, machine.pod.container) or {}
        return PodSecrets(document, container, SecretValues(kubectl))
