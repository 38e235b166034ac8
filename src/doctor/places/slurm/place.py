"""An environment as the nodes that share it see it: changed once, and verified on all of them."""

from dataclasses import replace
from functools import cached_property

from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.knowledge.cuda import numbers
from doctor.model.errors import DoctorError, TransportError, UsageError
from doctor.model.findings import Finding, Offer
from doctor.model.results import PastRun, StageResult
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.machine import Snapshot
from doctor.model.text import listed
from doctor.places.environment import EnvironmentPlace
from doctor.places.slurm import nodes
from doctor.places.slurm.users import Users, users_of
from doctor.progress import Progress
from doctor.repair.change import Change, NotApplicableError
from doctor.repair.place import Plan
from doctor.smoke.run import run_smoke
from doctor.stack.context import CheckContext
from doctor.transport.base import Transport
from doctor.transport.host_ranges import fold
from doctor.transport.probe_request import request_for


class SharedEnvironment(EnvironmentPlace):
    def __init__(
        self, transport: Transport, context: CheckContext, environment: Environment, seconds: float
    ) -> None:
        super().__init__(transport, context, environment, seconds)
        self._node = nodes.node_of(context.machine)
        others = nodes.sharing(self._node, environment)
        # The same from every node, so that it is one place.
        self.id = others[0].machine.id_of(environment)
        others.sort(key=lambda node: node is not self._node)
        self._nodes = {node.machine.id_of(environment): node for node in others}

    def own_targets(self, report: Report) -> list[Diagnosis]:
        found = {target.id: target for target in report.targets if target.id in self._nodes}
        return [found[key] for key in self._nodes if key in found]

    def scan(self) -> Snapshot:
        request = request_for([self.environment.python], self.seconds)
        machines = []
        for node, probed in nodes.probe_all(list(self._nodes.values()), request).items():
            if isinstance(probed, UsageError):
                raise TransportError(f"{node.name}: {probed}")
            if probed.unreachable:
                raise TransportError(f"{node.name}: {probed.unreachable}")
            machines.append(probed)
        return Snapshot(machines)

    def smoke(self, report: Report, command: str | None, progress: Progress) -> list[StageResult]:
        """On one node for each kind of GPU and driver."""
        kinds: dict[object, Diagnosis] = {}
        for target in self.own_targets(report):
            assert target.context
            kinds.setdefault((*target.context.gpus, target.context.driver_version), target)
        stages: list[StageResult] = []
        for target in kinds.values():
            assert target.context and target.environment
            node = self._nodes[target.id]
            suffix = f" ({node.name})" if stages else ""
            results = run_smoke(node.transport, target.context, target.environment, command, progress)
            stages += [replace(result, stage=result.stage + suffix) for result in results]
        return stages

    def plan(self, target: Diagnosis, finding: Finding, offer: Offer, progress: Progress) -> Plan:
        if self._users.refusal:
            raise NotApplicableError(self._users.refusal)
        assert target.context
        context = self._with_all_gpus(target.context)
        try:
            plan = super().plan(replace(target, context=context), finding, offer, progress)
        except NotApplicableError as error:
            if len(context.gpus) <= len(target.context.gpus):
                raise
            gpus = listed(f"the {gpu.name}" for gpu in context.gpus)
            raise NotApplicableError(f"{error} The nodes that share it have {gpus}.", error.notes) from error
        names = list(dict.fromkeys(node.name for node in self._nodes.values()))
        if len(names) > 1:
            note = f"{fold(names)} share this environment, so it is changed once."
            plan.changes.append(Change([], notes=[note]))
        if missed := nodes.missed_beside(self._node):
            why = f"{','.join(missed)} could not be scanned, and may share this environment with another GPU."
            plan.changes.append(Change([], disruptive=why))
        if self._users.doubt:
            plan.changes.append(Change([], disruptive=self._users.doubt))
        return plan

    def undo(self, run: str | None) -> PastRun | None:
        if self.environment.has_runs_to_undo and self._users.refusal:
            raise DoctorError(self._users.refusal)
        return super().undo(run)

    @cached_property
    def _users(self) -> Users:
        return users_of(self.environment, self._node.job)

    def _with_all_gpus(self, context: CheckContext) -> CheckContext:
        """As if one node had every kind of GPU, with the oldest driver, so that a build is chosen for them all."""
        others = [
            CheckContext(node.machine, node.machine).for_environment(environment)
            for node in self._nodes.values()
            for environment in node.machine.environments
            if environment.name == self.environment.name
        ]
        gpus = {gpu.name: gpu for each in (context, *others) for gpu in each.devices}
        drivers = [each.machine.driver for each in others if each.machine.driver.version]
        if len(others) < 2 or not drivers:
            return context
        oldest = min(drivers, key=lambda driver: numbers(driver.version or ""))
        driver = replace(oldest, nvml=replace(oldest.nvml, gpus=list(gpus.values())))
        machine = replace(context.machine, driver=driver)
        return replace(context, machine=machine, host=machine, visible_devices=None)
